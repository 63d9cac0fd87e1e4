"""The recipes on a pretrained encoder, with a tiny random one. Nothing here uses the network."""

import json
import re
import shutil
import socket
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.torch
import torch
from transformers import AutoModel, AutoTokenizer, pipeline

from elver.recipes.corpus import Corpus
from elver.recipes.counts import score
from elver.recipes.errors import BadWeights, RecipeError
from elver.recipes.extension import carried, extended
from elver.recipes.finding import find_recipe
from elver.recipes.hf.classifier import Classifier
from elver.recipes.hf.parser import EncoderParser, load_parser
from elver.recipes.hf.rows import MAX_TEXT_CHARACTERS
from elver.recipes.hf.texts import Text
from elver.recipes.hf.windows import PADDING
from elver.recipes.parser.annotate import annotate
from elver.recipes.parser.generated import generate_treebank
from elver.recipes.parser.reader import Tree
from elver.recipes.scoring import count_examples
from elver.recipes.spec import Spec
from elver.recipes.state import State
from elver.recipes.training import Step, train
from support.in_process import call, refusal
from support.small_parser import SIZES, generated_trees
from support.tiny_encoder import WINDOW, generate_texts, tiny_encoder

PROJECT = Path(__file__).resolve().parents[1]
LONG_TEXT = "the cat is here and " * 20 + "my soup was very red " * 9


@pytest.fixture(autouse=True)
def connections(monkeypatch):
    """The Hub's clients fall back quietly, so attempts are counted as well as refused."""
    attempts = []

    def refuse(host, *_, **__):
        attempts.append(host)
        raise OSError("no network in tests")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield attempts
    assert not attempts


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


def texts_of(count, seed, **options):
    return [Text(*row.split(",")) for row in generate_texts(count, seed, **options).splitlines()[1:]]


def sealed(recipe, examples, **sizes):
    return Spec.seal(recipe, recipe.design(examples) | sizes, 0)


def trained(spec, examples, steps, state=None, boost=1):
    corpus, random = Corpus.encode(spec, examples), np.random.default_rng(0)
    rate = boost * spec.recipe.rate
    batches = [Step(corpus.collate(random.choice(len(corpus), 16)), rate) for _ in range(steps)]
    return train(spec, state or State.starting_from(spec.initial()), batches, seed=0).state


def scores(spec, weights, examples):
    counts = count_examples(spec.bind(weights), Corpus.encode(spec, examples))
    return {name: score(counts, 100, column) for column, name in enumerate(spec.recipe.counted)}


def predictor(spec, weights):
    return spec.recipe.predictor(spec.bind(weights), spec.blueprint)


def exported(spec, weights, folder):
    folder.mkdir()
    spec.recipe.export(spec.bind(weights), spec.blueprint, folder)
    return folder


@pytest.fixture(scope="module")
def classifier(encoder):
    texts = texts_of(200, 0)
    spec = sealed(Classifier(str(encoder)), texts)
    return spec, trained(spec, texts, 80).parameters


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    return generated_trees(tmp_path_factory.mktemp("trees"), 200, 0)


@pytest.fixture(scope="module")
def parser(encoder, trees):
    spec = sealed(EncoderParser(str(encoder)), trees, **SIZES)
    return spec, trained(spec, trees[:160], 40, boost=4).parameters


def test_the_classifier_learns_and_stores_no_word_embeddings(classifier):
    spec, weights = classifier
    assert scores(spec, spec.initial(), texts_of(90, 1))["accuracy"] < 40
    assert scores(spec, weights, texts_of(90, 1))["accuracy"] > 90
    assert not any("word_embeddings" in name for name in weights)


def test_a_label_that_the_model_lacks_counts_as_wrong(classifier):
    known = texts_of(30, 1)
    both = scores(*classifier, known + [text._replace(label="other") for text in known])
    assert both["accuracy"] == scores(*classifier, known)["accuracy"] / 2
    assert both["unknown_labels"] == 50


def test_a_new_label_extends_the_spec_and_keeps_what_was_learned(classifier):
    old, weights = classifier
    texts = texts_of(200, 2, topics=("animal", "tool", "colour", "food"))
    texts = [text._replace(label=text.label.replace("tool", "a tool")) for text in texts]
    new, news = extended(Spec(old.text, old.recipe), texts)
    assert news == "labels a tool" and extended(new, texts) == (new, None)
    state = carried(State.starting_from(weights), old, new)
    asked = [text.text for text in texts_of(30, 1)]
    before, after = predictor(old, weights)(asked), predictor(new, state.parameters)(asked)
    assert [one.label for one in before] == [one.label for one in after]
    assert scores(new, trained(new, texts, 80, state).parameters, texts)["accuracy"] > 90


def test_one_label_is_refused(encoder):
    with pytest.raises(RecipeError, match="a classifier needs two"):
        Classifier(str(encoder)).design([Text("a", "x"), Text("b", "x")])


@pytest.mark.parametrize("words", [0, 1, WINDOW - 2, WINDOW - 1, 2 * WINDOW - 10, 2 * WINDOW - 9, 500])
def test_windows_hold_every_token_of_a_text(classifier, encoder, words):
    spec, tokenizer = classifier[0], AutoTokenizer.from_pretrained(encoder)
    text = " ".join(np.random.default_rng(0).choice(list("abcdefghij"), words))
    windows, _ = spec.recipe.encoder(spec.blueprint)(Text(text, "food"))
    rows = [row[row != PADDING].tolist() for row in windows]
    assert max(map(len, rows)) <= WINDOW and (len(rows) == 1) == (words <= WINDOW - 2)
    assert {(row[0], row[-1]) for row in rows} == {(tokenizer.cls_token_id, tokenizer.sep_token_id)}
    joined = rows[0][1:-1] + [token for row in rows[1:] for token in row[1 + WINDOW // 8 : -1]]
    assert joined == tokenizer(text, add_special_tokens=False).input_ids


def test_the_end_of_a_long_text_counts_and_neighbours_do_not(classifier):
    predict, texts = predictor(*classifier), [LONG_TEXT, "a plum", LONG_TEXT + "owl", "", "my very pink"]
    together = predict(texts)
    assert together[0].probability != pytest.approx(together[2].probability, abs=1e-5)
    for text, found in zip(texts, together, strict=True):
        assert predict([text]) == [(found.label, pytest.approx(found.probability, abs=1e-5))]
    assert predict([]) == []
    for bad, cause in (("a plum", "a list"), (["a" * (MAX_TEXT_CHARACTERS + 1)], "limit")):
        with pytest.raises(RecipeError, match=cause):
            predict(bad)


def assert_pipeline_agrees(spec, weights, folder):
    texts = [text.text for text in texts_of(12, 1)]
    theirs = pipeline("text-classification", str(exported(spec, weights, folder)), device="cpu")(texts)
    expected = [(one["label"], pytest.approx(one["score"], abs=1e-4)) for one in theirs]
    assert predictor(spec, weights)(texts) == expected
    assert len({one["label"] for one in theirs}) > 1


def test_an_exported_classifier_predicts_the_same_in_a_pipeline(classifier, tmp_path):
    assert_pipeline_agrees(*classifier, tmp_path / "export")


def test_the_manuals_code_for_long_texts_predicts_the_same(classifier, tmp_path, monkeypatch):
    exported(*classifier, tmp_path / "exported")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/huggingface.md").read_text(), re.DOTALL)
    names = {"text": LONG_TEXT}
    exec(next(block for block in blocks if "return_overflowing_tokens" in block), names)
    (ours,) = predictor(*classifier)([LONG_TEXT])
    assert len(names["windows"].input_ids) > 2
    assert ours == (names["label"], pytest.approx(names["logits"].softmax(0).max().item(), abs=1e-4))


def test_an_export_can_be_the_encoder_for_other_labels(classifier, tmp_path):
    folder = exported(*classifier, tmp_path / "export")
    spec = sealed(Classifier(str(folder)), [Text("a", "x"), Text("b", "y")])
    query = "bert.encoder.layer.0.attention.self.query.weight"
    assert torch.equal(spec.initial()[query], classifier[1][query])
    assert predictor(spec, spec.initial())(["a cat"]) == [("x", 0.5)]


def test_lora_stores_adapters_and_head_and_exports_them_merged(encoder, tmp_path):
    recipe = find_recipe(f"{PROJECT}/examples/lora.py:LoraClassifier", {"encoder": str(encoder)})
    texts = texts_of(200, 0)
    spec = sealed(recipe, texts)
    weights = trained(spec, texts, 80).parameters
    assert {"lora_" in name or name.split(".")[0] for name in weights} == {True, "classifier"}
    assert scores(spec, weights, texts_of(90, 1))["accuracy"] > 80
    assert_pipeline_agrees(spec, weights, tmp_path / "export")
    assert not (tmp_path / "export" / "adapter_config.json").exists()


def test_the_encoder_parser_learns_and_its_loss_reaches_every_stored_tensor(parser, trees):
    spec, weights = parser
    assert scores(spec, weights, trees[160:])["las"] > scores(spec, spec.initial(), trees[160:])["las"] + 30
    network = spec.bind(weights).train()
    spec.recipe.loss(network, Corpus.encode(spec, trees).collate(range(8))).backward()
    assert all(network.get_parameter(name).grad is not None for name in weights)


def unlabelled(forms):
    return Tree(forms, *[["_"] * len(forms)] * 2, [0] * len(forms), ["_"] * len(forms))


def test_each_word_is_read_from_its_own_tokens_in_every_window(parser, encoder):
    spec, tokenizer = parser[0], AutoTokenizer.from_pretrained(encoder)
    sentences = [["dog", "\u200b", "bakomi"], ["cat", "bako", "\xad", "owl"] * 30, ["bako" * 20 + "zu"]]
    rows, _, tokens, owners, _ = Corpus.encode(spec, list(map(unlabelled, sentences))).collate(range(3))
    assert len(tokens) > 4

    def read(sentence, position):
        return tokenizer.convert_ids_to_tokens(tokens[owners == sentence * rows.shape[1] + position].tolist())

    assert [read(0, position) for position in range(4)] == [
        ["[CLS]", "[SEP]"],
        ["dog"],
        [],
        ["ba", "##ko", "##mi"],
    ]
    for position, form in enumerate(sentences[1], 1):
        assert set(read(1, position)) == set(tokenizer.tokenize(form))
    assert len(read(2, 1)) == 12 and read(2, 1)[-1] == "##zu"


def test_long_sentences_and_words_without_tokens_get_trees_whatever_their_neighbours(parser, trees):
    parse = predictor(*parser)
    long = [form for tree in trees[:30] for form in tree.forms]
    sentences = [trees[0].forms, long, ["\u200b"], [], ["\xad", *trees[1].forms]]
    found = parse(sentences)
    assert len(long) > 3 * WINDOW and list(map(len, found)) == list(map(len, sentences))
    assert all([word.head for word in words].count(0) == 1 for words in found if words)
    assert found == [parse([forms])[0] for forms in sentences]


def test_parse_writes_what_eval_scores(parser, tmp_path):
    spec, (gold, found) = parser[0], (tmp_path / "gold", tmp_path / "found")
    gold.write_text(generate_treebank(30, 1))
    found.write_text("".join(annotate(*parser, gold)))
    heads = [np.concatenate([tree.heads for tree in spec.recipe.read(path)]) for path in (gold, found)]
    assert scores(*parser, list(spec.recipe.read(gold)))["uas"] == pytest.approx(
        100 * np.equal(*heads).mean()
    )


def test_an_exported_parser_parses_the_same_and_its_encoder_opens_alone(parser, trees, tmp_path):
    folder = exported(*parser, tmp_path / "export").rename(tmp_path / "moved")
    sentences = [tree.forms for tree in trees[160:]]
    assert load_parser(folder)(sentences) == predictor(*parser)(sentences)
    model, report = AutoModel.from_pretrained(folder, output_loading_info=True)
    query = "encoder.layer.0.attention.self.query.weight"
    assert not any(report.values()) and torch.equal(model.state_dict()[query], parser[1][f"encoder.{query}"])
    assert len(AutoTokenizer.from_pretrained(folder)) == model.config.vocab_size
    with pytest.raises(BadWeights, match="not an exported parser"):
        load_parser(tmp_path)


def test_both_train_and_score_in_bfloat16(encoder, trees):
    for kind, examples, sizes in ((Classifier, texts_of(20, 0), {}), (EncoderParser, trees[:20], SIZES)):
        spec = sealed(kind(str(encoder), precision="bfloat16"), examples, **sizes)
        weights = trained(spec, examples, 2).parameters
        assert {tensor.dtype for tensor in weights.values()} == {torch.float32}
        assert list(scores(spec, weights, examples).values())[1] > 0


def reopened(spec, name):
    """As another process would meet the spec."""
    return Spec(spec.text, Classifier(str(name)))


@pytest.fixture
def own_encoder(encoder, tmp_path):
    return shutil.copytree(encoder, tmp_path / "encoder")


def test_a_relative_folder_works_from_anywhere_and_quietly(own_encoder, tmp_path, monkeypatch, capfd):
    for name, seed in (("train.csv", 0), ("dev.csv", 1)):
        (tmp_path / name).write_text(generate_texts(30, seed))
    monkeypatch.chdir(tmp_path)
    files = ("--train", "train.csv", "--dev", "dev.csv", "--device", "cpu")
    assert call("init", "run", *files, "--recipe", "classifier", "--option", "encoder=encoder").stderr == ""
    monkeypatch.chdir("/")
    result = call("eval", tmp_path / "run", tmp_path / "dev.csv", "--json")
    assert json.loads(result.stdout)["examples"] == 30 and result.stderr == capfd.readouterr().err == ""
    assert "only the parser recipes" in refusal("parse", tmp_path / "run", tmp_path / "dev.csv")


def test_a_moved_folder_is_named_and_found_through_the_option(own_encoder, tmp_path):
    spec = sealed(Classifier(str(own_encoder)), texts_of(9, 0))
    moved = own_encoder.rename(tmp_path / "moved")
    with pytest.raises(RecipeError, match="is gone"):
        reopened(spec, own_encoder).template()
    assert reopened(spec, moved).initial().keys() >= {"classifier.weight"}


def test_other_token_ids_or_embeddings_are_refused(own_encoder, tmp_path):
    spec = sealed(Classifier(str(own_encoder)), texts_of(9, 0))
    with pytest.raises(BadWeights, match="frozen parameters"):
        reopened(spec, tiny_encoder(tmp_path / "other", seed=1)).template()
    path = own_encoder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    ids = tokenizer["model"]["vocab"]
    ids["cat"], ids["soup"] = ids["soup"], ids["cat"]
    path.write_text(json.dumps(tokenizer))
    with pytest.raises(RecipeError, match=r"tokenizer\.json is not the file"):
        reopened(spec, own_encoder).template()


def test_a_hub_model_stays_at_its_commit_and_builds_without_the_network(encoder, tmp_path, monkeypatch):
    repo, first, second = tmp_path / "models--someone--tiny", "a" * 40, "b" * 40
    shutil.copytree(encoder, repo / "snapshots" / first)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(first)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with monkeypatch.context() as offline:
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        spec = sealed(Classifier("someone/tiny"), texts_of(9, 0))
        with pytest.raises(RecipeError, match="cannot load the encoder someone/absent"):
            sealed(Classifier("someone/absent"), texts_of(9, 0))
    assert spec.blueprint["encoder"]["revision"] == first
    initial = spec.initial()
    tiny_encoder(repo / "snapshots" / second, seed=1)
    (repo / "refs" / "main").write_text(second)
    torch.testing.assert_close(reopened(spec, "someone/tiny").initial(), initial, rtol=0, atol=0)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_own_code(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})


def without_a_layer(folder):
    path = folder / "model.safetensors"
    kept = {
        name: tensor.clone()
        for name, tensor in safetensors.torch.load_file(path).items()
        if "query" not in name
    }
    safetensors.torch.save_file(kept, path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (with_own_code, "never runs"),
        (without_a_layer, "do not fit its config"),
        (shutil.rmtree, "not a folder with a config.json"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "cannot load the encoder"),
        (lambda folder: edit_config(folder, pad_token_id=None), "choose an encoder"),
    ],
)
def test_an_unusable_encoder_is_refused_with_its_cause(own_encoder, spoil, cause):
    spoil(own_encoder)
    with pytest.raises(RecipeError, match=cause):
        sealed(Classifier(str(own_encoder)), texts_of(9, 0))
    assert not (own_encoder / "ran").exists()


@pytest.mark.parametrize("recipe", ["classifier", "encoder-parser"])
@pytest.mark.parametrize(
    "option", [{"rate": 0}, {"rate": "fast"}, {"batch_tokens": 1.5}, {"precision": ["half"]}, {"encoder": ""}]
)
def test_a_bad_option_is_named(recipe, option):
    with pytest.raises(RecipeError, match=f"the option {next(iter(option))} must"):
        find_recipe(recipe, option)


def test_the_encoders_rate_follows_its_width_unless_it_is_given(encoder, classifier):
    def rates(recipe):
        names = ("bert.pooler.dense.weight", "classifier.weight")
        return [recipe.rate * recipe.rate_share(name) for name in names]

    given = sealed(Classifier(str(encoder), rate=1e-5), texts_of(9, 0)).recipe
    assert rates(given) == pytest.approx([1e-5, Classifier.head_rate])
    assert rates(classifier[0].recipe) == pytest.approx([Classifier.rate * 384 / 32, Classifier.head_rate])

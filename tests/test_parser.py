"""The parser reads only forms, keeps what it does not predict, and scores as the official scorer does."""

import json
import multiprocessing

import numpy as np
import pytest
import torch
from udtools import udeval

from elver.recipes.corpus import Corpus
from elver.recipes.errors import BadData, BadWeights
from elver.recipes.files import pack_weights
from elver.recipes.leaks import ScoredSets
from elver.recipes.parser import annotate as annotate_module
from elver.recipes.parser.annotate import annotate
from elver.recipes.parser.conllu import DEPREL, FORM, HEAD, ID, UPOS, XPOS
from elver.recipes.parser.generated import generate_treebank
from elver.recipes.parser.reader import Tree
from elver.recipes.scoring import count_examples
from elver.recipes.selection import Selection
from support.in_process import call
from support.real import SHARED_DATA
from support.small_parser import RECIPE, briefly_trained, generated_trees, small_spec

PREDICTED = (UPOS, XPOS, HEAD, DEPREL)
ODD = (
    "# a block of comments alone\n\n"
    "# text = don't\n"
    "1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\tSpaceAfter=No\n"
    "1\tdo\tdo\t_\t_\tMood=Ind\t_\t_\t0:root\t_\n"
    "2\tn't\tnot\t_\t_\t_\t_\t_\t_\tGloss=a b\n"
    "2.1\tgo\tgo\tVERB\t_\t_\t_\t_\t1:conj\t_\n\n"
    "1\t10  000\u2028😀\t_\t_\t_\t_\t_\t_\t_\t_\n\n"
)


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    return generated_trees(tmp_path_factory.mktemp("trees"), 200, 0)


@pytest.fixture(scope="module")
def model(trees):
    return briefly_trained(trees)


def parsed(model, folder, text):
    (folder / "input.conllu").write_text(text)
    return "".join(annotate(*model, folder / "input.conllu"))


def blanked(text, columns):
    rows = [line.split("\t") for line in text.split("\n")]
    return "\n".join(
        "\t".join("_" if row[ID].isdigit() and index in columns else cell for index, cell in enumerate(row))
        for row in rows
    )


def test_parse_keeps_everything_that_it_does_not_predict(model, tmp_path, monkeypatch):
    monkeypatch.setattr(annotate_module, "CHUNK_LINES", 100)
    text = ODD + generate_treebank(30, 1) + ODD
    output = parsed(model, tmp_path, text)
    assert blanked(output, PREDICTED) == blanked(text, PREDICTED)
    words = [row for line in output.split("\n") if (row := line.split("\t"))[ID].isdigit()]
    assert all(row[column] != "_" for row in words for column in PREDICTED)


@pytest.fixture
def in_two_processes(monkeypatch):
    monkeypatch.setattr(annotate_module, "CHUNK_LINES", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)


def test_several_processes_parse_as_one_does(model, tmp_path, request):
    text = generate_treebank(60, 1)
    alone = parsed(model, tmp_path, text)
    request.getfixturevalue("in_two_processes")
    sentences = annotate(*model, tmp_path / "input.conllu")
    first = next(sentences)
    assert len(multiprocessing.active_children()) == 2
    assert first + "".join(sentences) == alone


def test_faults_among_several_processes_are_plain_messages(model, tmp_path, in_two_processes):
    text, (spec, weights) = generate_treebank(90, 1), model
    with pytest.raises(BadData, match=rf"^\S+input.conllu:{text.count(chr(10)) + 1}: expected 10 columns"):
        parsed(model, tmp_path, text + "1\tword\n")
    huge = {name: 1e30 * tensor for name, tensor in weights.items()}
    with pytest.raises(BadWeights, match=r"^the weights give scores that are not finite$"):
        parsed((spec, huge), tmp_path, text)


@pytest.mark.parametrize("text", ["", "# only a comment\n\n"])
def test_a_file_without_words_comes_back_as_it_is(model, tmp_path, text):
    assert parsed(model, tmp_path, text) == text


def test_forms_are_the_only_input(model, tmp_path):
    text, others = generate_treebank(30, 1), set(range(10)) - {ID, FORM}
    with_gold = blanked(parsed(model, tmp_path, text), others - set(PREDICTED))
    assert parsed(model, tmp_path, blanked(text, others)) == with_gold


def test_even_untrained_weights_give_single_rooted_trees(trees, tmp_path):
    spec, path = small_spec(trees), tmp_path / "output.conllu"
    path.write_text(parsed((spec, spec.initial()), tmp_path, ODD + generate_treebank(60, 1)))
    found = list(RECIPE.read(path))  # which refuses cycles and second roots
    assert len(found) == 62
    for tree in found:
        assert [head == 0 for head in tree.heads] == [name == "root" for name in tree.relations]


def test_padding_and_neighbours_do_not_change_a_sentences_scores(model, trees):
    network, corpus = model[0].bind(model[1]), Corpus.encode(model[0], trees[:20])
    assert corpus.units.min() < corpus.units.max()
    with torch.inference_mode():
        together = network(*corpus.collate(np.arange(20))[:2])
        for index, size in enumerate(corpus.units):
            for alone, batched in zip(network(*corpus.collate([index])[:2]), together, strict=True):
                torch.testing.assert_close(
                    alone[0], batched[index, :size, : alone.shape[2]], rtol=0, atol=1e-3
                )


def test_scoring_gives_counts_for_each_sentence_in_the_files_order(model, tmp_path):
    text = generate_treebank(40, 1)
    (tmp_path / "gold").write_text(text)
    (tmp_path / "found").write_text(parsed(model, tmp_path, text))
    gold, found = list(RECIPE.read(tmp_path / "gold")), RECIPE.read(tmp_path / "found")
    counts = count_examples(model[0].bind(model[1]), Corpus.encode(model[0], gold))
    for row, one, other in zip(counts, gold, found, strict=True):
        _, upos, xpos, heads, relations = (
            np.array(a) == np.array(b) for a, b in zip(one[:5], other[:5], strict=True)
        )
        bases = [
            a.split(":")[0] == b.split(":")[0] for a, b in zip(one.relations, other.relations, strict=True)
        ]
        right = {"las": heads & bases, "uas": heads, "las_with_subtypes": heads & relations}
        expected = {name: sum(words) for name, words in (right | {"upos": upos, "xpos": xpos}).items()}
        assert dict(zip(RECIPE.counted, row, strict=True)) == expected | {"words": len(one.forms)}


def assert_eval_agrees_with_udeval(run, model, gold):
    (run / "model" / "model.safetensors").write_bytes(pack_weights(*model))
    (run / "parsed.conllu").write_text(call("parse", run, gold).stdout)
    with gold.open() as one, (run / "parsed.conllu").open() as other:
        official = udeval.evaluate(*(udeval.load_conllu(file, file.name, {}) for file in (one, other)))
    ours = json.loads(call("eval", run, gold, "--json").stdout)
    assert 10 < ours["score"] < ours["uas"] < 100
    assert ours["words"] == official["Words"].gold_total
    for key, name in {"score": "LAS", "uas": "UAS", "upos": "UPOS", "xpos": "XPOS"}.items():
        assert ours[key] == pytest.approx(100 * official[name].f1, abs=0.01)
    return ours


def test_eval_agrees_with_udeval_on_the_output_of_parse(tiny_run, model):
    gold = tiny_run / "gold.conllu"
    # With a subtype, a relation and a tag that the model has never seen.
    unseen = generate_treebank(40, 2).replace("\troot\t", "\troot:new\t").replace("\tdet\t", "\tclf\t")
    gold.write_text(generate_treebank(40, 1) + unseen.replace("\tNOUN\t", "\tNEW\t"))
    ours = assert_eval_agrees_with_udeval(tiny_run, model, gold)
    assert ours["las_with_subtypes"] < ours["score"]


@pytest.mark.skipif(not (SHARED_DATA / "ewt").is_dir(), reason="needs the English Web Treebank")
def test_eval_agrees_with_udeval_on_a_slice_of_ewt(tiny_run):
    for split in ("dev", "test"):
        sentences = (SHARED_DATA / "ewt" / f"en_ewt-ud-{split}.conllu").read_text().split("\n\n")
        (tiny_run / f"ewt-{split}").write_text("\n\n".join(sentences[:-1:5]) + "\n\n")
    model = briefly_trained(list(RECIPE.read(tiny_run / "ewt-dev")))
    assert_eval_agrees_with_udeval(tiny_run, model, tiny_run / "ewt-test")


def test_training_leaves_out_and_counts_scored_and_overlong_sentences():
    def tree(text, tag="X"):
        size = len(text.split())
        return Tree(text.split(), [tag] * size, [tag] * size, list(range(size)), ["dep"] * size)

    leaks = [tree("we can not go"), tree("we can not go", "NOUN"), tree("We cannot go"), tree("cafe\u0301")]
    kept = [tree("we can not go home"), tree("w " * 299)]
    scored = [tree("we can not go"), tree("café")]
    selection = Selection(RECIPE, ScoredSets(RECIPE, [scored]))
    selection.take([*leaks, *kept, tree("w " * 300)], set())
    assert (selection.examples, selection.left_out, selection.too_long) == (kept, 4, 1)

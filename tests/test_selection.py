"""What is trained on: no scored example, the highest authority for each input, and news among replay."""

import numpy as np
import pytest

from elver.recipes.errors import BadData
from elver.recipes.leaks import ScoredSets
from elver.recipes.parser.reader import Tree, TreeReader
from elver.recipes.reader import digest
from elver.recipes.sampling import EXTRA_VISITS_FOR_NEWS, EXTRA_VISITS_FOR_URGENT, Position
from elver.trainer.data import ExportedFile
from elver.trainer.files import disk
from elver.trainer.worker.examples import training_examples
from elver.trainer.worker.messages import MANIFEST_FILE, Dataset, Manifest, RecipeName, Source
from support.real import SHARED_DATA

READER = TreeReader()
TEXT = "the evening train to the coast leaves from the second platform"
EDITED = TEXT.replace("leaves", "leavs")


def tree(text, name=None):
    size = len(text.split())
    return Tree(text.split(), ["X"] * size, ["_"] * size, list(range(size)), ["dep"] * size, name)


def unrelated(pattern, count, salt):
    return [tree(f"{digest(f'{salt}{number}'):x}", pattern.format(number)) for number in range(1, count + 1)]


def leaks(train, *scored):
    return ScoredSets(READER, scored).leaks(train, list(map(READER.input_key, train)))


@pytest.mark.parametrize("pattern", ["{}", "{:04}", "s{}", "sent_{}", "Sentence {}", "doc1-s{}", "1.{}"])
@pytest.mark.parametrize("count", [1, 3, 50])
def test_counters_that_collide_are_no_match(pattern, count):
    assert not any(leaks(unrelated(pattern, count, "train"), unrelated(pattern, 30, "dev")))


@pytest.mark.parametrize("pattern", ["dev-{}", "{:04}.test", "text-s{}"])
def test_a_numbered_name_matches_unless_a_whole_series_collides(pattern):
    scored = [*unrelated(pattern, 30, "dev"), tree(TEXT, pattern.format(31))]
    assert leaks(unrelated(pattern, 2, "train"), scored) == [True, True]
    series = [*unrelated(pattern, 30, "train"), tree(EDITED, pattern.format(31))]
    assert leaks(series, scored) == [False] * 30 + [True]


@pytest.mark.parametrize("pattern", ["reviews-001325-{:04}", "n0100{:04}", "9f2c41d7-{}e", "7301550{}"])
def test_a_distinctive_id_matches_whatever_became_of_the_text(pattern):
    assert all(leaks(unrelated(pattern, 30, "train"), [tree(TEXT)], unrelated(pattern, 30, "heldout")))


def test_a_counter_matches_where_the_text_was_only_edited():
    train = [tree(EDITED, "7"), tree("quite another sentence", "7"), tree(EDITED, "8")]
    assert leaks(train, [tree(TEXT, "7")]) == [True, False, False]


def test_an_id_that_a_scored_set_repeats_names_nothing():
    assert leaks([tree("one", "none"), tree("two", "none")], unrelated("none", 2, "dev")) == [False, False]


@pytest.mark.skipif(not (SHARED_DATA / "ewt").is_dir(), reason="needs the English Web Treebank")
def test_ewts_own_overlap_is_found_and_numbering_it_anew_adds_nothing():
    paths = [SHARED_DATA / "ewt" / f"en_ewt-ud-{split}.conllu" for split in ("train", "dev", "test")]
    splits = train, *scored = [list(READER.read(path)) for path in paths]
    found = leaks(train, *scored)
    forms = {tuple(one.forms) for trees in scored for one in trees}
    verbatim = [tuple(one.forms) in forms for one in train]
    assert all(leak for leak, same in zip(found, verbatim, strict=True) if same)
    assert 100 < sum(verbatim) < sum(found) < 2 * sum(verbatim)
    numbered = [[one._replace(id=str(number)) for number, one in enumerate(trees)] for trees in splits]
    assert leaks(*numbered) == found


def conllu(**relations):
    """Sentences of two words, from the first word and its relation."""
    return "".join(
        f"1\t{form}\t_\tX\t_\t_\t2\t{relation}\t_\t_\n2\tgo\t_\tX\t_\t_\t0\troot\t_\t_\n\n"
        for form, relation in relations.items()
    )


@pytest.fixture
def select(tmp_path):
    def source(name, text):
        (path := tmp_path / name).write_text(text)
        return Source(path=path, origin=path, sha256=disk.sha256(path))

    def selection(train, files, witnesses=("a", "b"), **texts):
        hashes = {name: source(name, text).sha256 for name, text in texts.items()}
        manifest = Manifest(files=tuple(files), withdrawn=(), hashes=hashes).model_dump_json()
        dataset = Dataset(
            recipe=RecipeName(reference="parser", options={}, sources={}),
            root=tmp_path,
            dev=(source("dev", conllu(scored="dep")),),
            heldout=None,
            train=(source("train", train),),
            export=source(MANIFEST_FILE, manifest),
            witnesses=witnesses,
        )
        return training_examples(READER, dataset)

    return selection


def taught(selection):
    return sorted((one.forms[0], one.relations[0]) for one in selection.examples)


SILVER = ExportedFile(name="teacher", witnesses={"a": "a", "b": "b"})


def test_an_urgent_case_overrides_gold_and_gold_overrides_silver(select):
    files = [
        SILVER,
        ExportedFile(name="gold"),
        ExportedFile(name="empty"),
        ExportedFile(name="case", urgent=True),
    ]
    silver = conllu(i="silver", we="silver", you="silver", they="silver", scored="silver")
    selection = select(
        conllu(i="train", we="train", you="train"),
        files,
        **dict.fromkeys(("teacher", "a", "b"), silver),
        gold=conllu(i="gold", we="gold"),
        case=conllu(i="case"),
        empty="",
    )
    assert taught(selection) == [("i", "case"), ("they", "silver"), ("we", "gold"), ("you", "train")]
    assert [selection.examples[position].relations[0] for position in selection.urgent] == ["case"]
    assert selection.left_out == 1


def test_the_generation_follows_corrected_supervision_and_the_configured_witnesses(select):
    train, parses = conllu(i="nsubj"), dict.fromkeys("ab", conllu(we="nsubj"))
    corrected = select(train, [SILVER], teacher=conllu(we="obj", you="obj"), **parses)
    assert (corrected.silver_words_corrected, corrected.silver_refused) == (1, 1)
    assert corrected.generation_sha256 == select(conllu(we="nsubj", i="nsubj"), []).generation_sha256
    for witnesses in (("a", "b", "c"), ()):
        assert taught(select(train, [SILVER], witnesses, teacher=conllu(we="obj"), **parses)) == [
            ("i", "nsubj")
        ]


def test_comments_and_the_way_of_saving_are_no_new_data(select):
    text = conllu(café="rel:à")
    saved = "\ufeff# sent_id = 9\r\n" + text.replace("\n", "\r\n").replace("é", "e\u0301").replace(
        "à", "a\u0300"
    )
    plain, other = select(text, []), select(saved, [])
    assert (
        plain.generation_sha256 == other.generation_sha256 != select(conllu(café="rel"), []).generation_sha256
    )
    assert other.examples[0].relations == plain.examples[0].relations


def test_a_change_of_data_reads_only_the_files_that_changed(select, monkeypatch):
    files, names = [ExportedFile(name="gold")], []
    select(conllu(i="nsubj"), files, gold=conllu(we="nsubj"))
    monkeypatch.setattr(READER, "read", lambda path: names.append(path.name) or TreeReader().read(path))
    assert taught(select(conllu(i="nsubj"), files, gold=conllu(we="obj"))) == [("i", "nsubj"), ("we", "obj")]
    assert names == ["dev", "gold"]


def test_data_that_leaves_nothing_says_why(select):
    with pytest.raises(BadData, match="nothing is left to train on: 1 examples also occur"):
        select(conllu(scored="nsubj"), [])


def samples(position, count, fraction=0.15):
    random = np.random.default_rng(0)
    for _ in range(count):
        sample = position.sample(fraction, random)
        assert len(set(sample)) == len(sample) > 0
        position.visit(sample)
        yield sample


def test_a_little_news_is_in_each_sample_until_it_has_had_its_visits():
    position = Position.start(1000).moved(np.arange(1000), np.arange(1010))
    taken = [int((sample >= 1000).sum()) for sample in samples(position, EXTRA_VISITS_FOR_NEWS + 1)]
    assert taken == [10] * EXTRA_VISITS_FOR_NEWS + [0]


def test_much_news_leaves_half_of_each_sample_to_replay():
    position = Position.after(np.arange(1000), np.arange(2000))
    news = [int((sample >= 1000).sum()) for sample in samples(position, 20)]
    assert set(news[:13]) == {150} and max(news) < 200
    assert position.owed.sum() < 100 and position.visits[:1000].min() >= 2


def test_news_fills_the_sample_in_turn_where_there_is_little_to_replay():
    position = Position.after(np.arange(5), np.arange(1000))
    assert all((sample < 5).sum() == 5 for sample in samples(position, 7))
    assert position.visits.min() == 1


def test_an_urgent_example_is_in_each_sample_and_in_its_first_batch():
    position = Position.after(np.arange(1000), np.arange(2000))
    position.owed[7] = EXTRA_VISITS_FOR_URGENT
    for sample in samples(position, 10):
        assert 7 in position.owed_first(np.array_split(np.sort(sample)[::-1], 10))[0]


@pytest.mark.parametrize("size", [1, 2, 3, 7])
@pytest.mark.parametrize("fraction", [0.01, 1])
def test_a_tiny_corpus_is_covered_even_if_all_of_it_is_news(size, fraction):
    position = Position.after(np.array([-1]), np.arange(size))
    assert {int(index) for sample in samples(position, 4, fraction) for index in sample} == set(range(size))


def test_a_position_survives_reordering_but_not_the_loss_of_what_was_learned():
    position = Position(np.array([2, 0, 1]), np.array([0, 5, 0]))
    moved = position.moved(np.array([10, 20, 30]), np.array([30, 40, 20, 10]))
    assert (list(moved.visits), list(moved.owed)) == ([1, 0, 0, 2], [0, EXTRA_VISITS_FOR_NEWS, 5, 0])
    assert position.moved(np.array([10, 20, 30]), np.array([10, 30]))
    assert position.moved(np.array([10, 20, 30]), np.array([10, 20])) is None


def test_the_same_raw_text_leaks_although_its_words_differ_but_a_placeholder_does_not():
    def with_text(words, text):
        return tree(words)._replace(text=text)

    scored = [with_text("vamos a el mar", "Vamos al mar"), with_text("uno", "_"), with_text("dos", "_")]
    assert leaks([with_text("vamos al mar", "vamos al mar"), with_text("tres", "_")], scored) == [True, False]

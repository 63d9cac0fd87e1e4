"""CoNLL-U as people save it is read and kept; anything else gets a message with its line."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elver.recipes.errors import BadData
from elver.recipes.leaks import ScoredSets
from elver.recipes.parser import conllu
from elver.recipes.parser.conllu import DEPREL, FORM, HEAD, UPOS, XPOS, read_sentences, read_trees
from elver.recipes.parser.reader import TreeReader
from elver.recipes.selection import Selection
from support.in_process import call

SAMPLE = (
    "# newdoc id = a\n"
    "# text = I can't\tgo\u2028now\n"
    "1\tI\tI\tPRON\tPRP\tCase=Nom\t4\tnsubj\t4:nsubj\t_\n"
    "2-3\tcan't\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "2\tca\tcan\tAUX\tMD\t_\t4\taux\t4:aux\t_\n"
    "3\tn't\tnot\tPART\tRB\t_\t4\tadvmod\t4:advmod\t_\n"
    "4\tgo\u2028now\tgo\tVERB\tVB\t_\t0\troot\t0:root\tSpaceAfter=No\n"
    "4.1\twent\tgo\tVERB\t_\t_\t_\t_\t4:conj\t_\n"
    "\n"
    "1\tHà  Nội\t_\tPROPN\t_\t_\t0\troot\t_\t_\n"
    "2\t#\t_\tSYM\t_\t_\t1\tpunct\t_\t_\n"
    "3\t_\t_\tSYM\t_\t_\t1\tnmod:poss\t_\t_\n"
    "\n"
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("conllu") / "sample.conllu"

    def save(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def word(index, head, form="w", relation="dep", upos="X"):
    return f"{index}\t{form}\t_\t{upos}\t_\t_\t{head}\t{relation}\t_\t_\n"


def written_again(path):
    return "".join(
        sentence.with_analysis(
            [(row[UPOS], row[XPOS], int(row[HEAD]), row[DEPREL]) for row in sentence.words]
        )
        for sentence in read_trees(path)
    )


SAVED_AS = {
    "as it is": SAMPLE,
    "CRLF": SAMPLE.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + SAMPLE,
    "joined files with marks": "\ufeff" + SAMPLE.replace("\n\n", "\n\n\ufeff", 1),
    "no final blank line": SAMPLE[:-1],
    "no final newline": SAMPLE[:-2],
    "more blank lines": "\n" + SAMPLE.replace("\n\n", "\n \n\t\n\n"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_comments_ranges_empty_nodes_and_odd_forms_are_kept_however_the_file_was_saved(saved, way):
    path = saved(SAVED_AS[way])
    forms = [sentence.column(FORM) for sentence in read_trees(path)]
    assert forms == [["I", "ca", "n't", "go\u2028now"], ["Hà  Nội", "#", "_"]]
    assert written_again(path) == SAMPLE


def test_words_without_heads_can_be_parsed_but_not_trained_on(saved):
    path = saved("# comment\n" + word(1, "_", relation="_"))
    assert [sentence.column(FORM) for sentence in read_sentences(path)] == [["w"]]
    with pytest.raises(BadData, match=r"sample\.conllu:2: HEAD must be"):
        list(read_trees(path))


ROOT = word(1, 0)
FAULTS = {
    "nine columns": (ROOT + word(2, 1)[:-3], 2, "found 9"),
    "spaces for tabs": (ROOT.replace("\t", " "), 1, "separated by tabs"),
    "empty form": (word(1, 0, form=""), 1, "FORM is empty"),
    "skipped word": (ROOT + word(3, 1), 2, "expected word 2"),
    "no blank line": (ROOT + ROOT, 2, "blank line missing"),
    "head too large": (ROOT + word(2, 3), 2, "from 0 to 2"),
    "negative head": (word(1, -1), 1, "from 0 to 1"),
    "endless head": (word(1, "9" * 5000), 1, "from 0 to 1"),
    "two roots": (ROOT + word("2-3", "_") + word(2, 1) + word(3, 0), 4, "second root"),
    "own head": (ROOT + word(2, 2), 2, "cycle"),
    "no root": (word(1, 2) + word(2, 1), 1, "cycle"),
    "no relation": (word(1, 0, relation="_"), 1, "DEPREL is missing"),
    "padded tag": (word(1, 0, upos="X "), 1, "spaces around"),
    "latin-1": (((ROOT + "\n") * 900 + word(1, 0, form="é")).encode("latin-1"), 1801, "UTF-8"),
    "utf-16": (ROOT.encode("utf-16"), 1, "UTF-8"),
    "long line": (word(1, 0, form="w" * conllu.MAX_LINE_CHARACTERS), 1, "100,000 characters"),
    "long blank line": (" " * 150_000 + "\n" + ROOT, 1, "100,000 characters"),
    "many words": ("".join(word(n + 1, n) for n in range(5000)), 4001, "4,000 words"),
    "many comments": ("#\n" * 20_000, 16_001, "16,000 lines"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_briefly_with_its_file_and_line(saved, fault):
    text, line, problem = FAULTS[fault]
    with pytest.raises(BadData, match=rf"sample\.conllu:{line}: .*{problem}") as caught:
        list(read_trees(saved(text)))
    assert len(caught.value.problem) < 200


def test_an_endless_line_is_refused_without_reading_to_its_end():
    with pytest.raises(BadData, match=":1: the line is longer"):
        list(read_sentences(Path("/dev/zero")))


def test_the_longest_and_deepest_sentence_is_accepted(saved):
    size = conllu.MAX_WORDS
    (sentence,) = read_trees(saved("".join(word(n, (n + 1) % (size + 1)) for n in range(1, size + 1))))
    assert len(sentence.words) == size


FIELD = st.text(st.characters(codec="utf-8", exclude_characters="\t\n\r"), min_size=1, max_size=6)


@st.composite
def sentences(draw):
    order = draw(st.permutations(range(1, draw(st.integers(2, 6)))))
    heads = {node: draw(st.sampled_from(order[:rank] or [0])) for rank, node in enumerate(order)}
    text = "".join(f"#{comment}\n" for comment in draw(st.lists(FIELD, max_size=2)))
    for node, head in sorted(heads.items()):
        text += word(f"{node}-{node + 1}", "_") * draw(st.booleans())
        text += word(node, head, draw(FIELD)).replace("_\n", draw(FIELD) + "\n")
        text += word(f"{node}.1", "_") * draw(st.booleans())
    return text + "\n"


@settings(max_examples=50)
@given(st.lists(sentences(), max_size=3).map("".join), st.sampled_from(["\n", "\r\n"]))
def test_any_treebank_is_written_as_it_was_read(saved, text, line_end):
    assert written_again(saved(text.replace("\n", line_end))) == text


PATCH = st.binary(max_size=3) | st.sampled_from([b"\t", b"\n", b"\r", b"0", b"2", b"-", "²".encode()])


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 3), PATCH), min_size=1, max_size=3))
def test_a_damaged_file_gives_whole_trees_or_a_message(saved, edits):
    data = bytearray(SAMPLE.encode())
    for start, length, patch in edits:
        data[start : start + length] = patch
    with suppress(BadData):
        for tree in TreeReader().read(saved(bytes(data))):
            assert tree.heads.count(0) == 1 and max(tree.heads) <= len(tree.forms)


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    for path, reason in ((tmp_path / "absent", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(BadData, match=f"{path}: cannot be read: {reason}"):
            list(read_trees(path))


def test_an_overlong_sentence_is_not_trained_on_but_is_parsed_and_scored(tiny_run, tmp_path):
    path = tmp_path / "long.conllu"
    path.write_text("".join(word(n + 1, n) for n in range(300)))
    reader = TreeReader()
    selection = Selection(reader, ScoredSets(reader, []))
    selection.take(list(reader.read(path)))
    assert (selection.examples, selection.too_long) == ([], 1)
    assert json.loads(call("eval", tiny_run, path, "--json").stdout)["words"] == 300
    path.write_text(call("parse", tiny_run, path).stdout)
    assert [len(tree.heads) for tree in reader.read(path)] == [300]


def test_a_sentence_needs_no_id_text_or_tags(saved):
    text = "# sent_id=a = b\n" + ROOT + "\n# sent_id =\n# text\n" + word(1, 0, "10 000", upos="_")
    first, second = TreeReader().read(saved(text))
    assert (first.id, second) == ("a = b", (["10 000"], ["_"], ["_"], [0], ["dep"], None, None))

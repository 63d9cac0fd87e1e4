"""A teacher's trees are admitted and corrected only by independent witnesses."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elver.recipes.errors import BadData
from elver.recipes.parser.conllu import tree_fault
from elver.recipes.parser.generated import generate_treebank
from elver.recipes.parser.reader import TreeReader

GOLD = "2:nsubj 0:root 2:obj 3:nmod"
WRONG_HEAD = "2:nsubj 0:root 2:obj 2:nmod"
OTHER_HEAD = "2:nsubj 0:root 2:obj 1:nmod"
WRONG_RELATION = "2:nsubj 0:root 2:iobj 3:nmod"


def sentence(arcs, forms="we saw cafés there", name="s1", text="we saw cafés there"):
    comments = f"# sent_id = {name}\n" * bool(name) + f"# text = {text}\n" * bool(text)
    words = (
        f"{number}\t{form}\t_\tX\t_\t_\t{arc.replace(':', chr(9), 1)}\t_\t_\n"
        for number, (form, arc) in enumerate(zip(forms.split(), arcs.split(), strict=False), 1)
    )
    return comments + "".join(words) + "\n"


def arcs_of(silver):
    return [" ".join(map("{}:{}".format, tree.heads, tree.relations)) for tree in silver.examples]


@pytest.fixture(scope="module")
def agree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")

    def read(teacher, *witnesses, needed=None):
        paths = {name: folder / name for name in "abcd"[: len(witnesses)]}
        for path, text in zip((folder / "teacher", *paths.values()), (teacher, *witnesses), strict=True):
            path.write_text(text)
        return TreeReader().read_silver(folder / "teacher", paths, list(paths) if needed is None else needed)

    return read


VOTES = {
    "all agree": (GOLD, [GOLD, GOLD], GOLD),
    "two against a head": (WRONG_HEAD, [GOLD, GOLD], GOLD),
    "two against a relation": (WRONG_RELATION, [GOLD, GOLD], GOLD),
    "one against": (WRONG_HEAD, [GOLD, WRONG_HEAD], WRONG_HEAD),
    "two against, but not alike": (WRONG_HEAD, [GOLD, OTHER_HEAD], WRONG_HEAD),
    "two against two": (WRONG_HEAD, [GOLD, GOLD, WRONG_HEAD], WRONG_HEAD),
    "two of five": (WRONG_HEAD, [GOLD, GOLD, OTHER_HEAD, WRONG_HEAD], WRONG_HEAD),
    "three of five": (WRONG_HEAD, [GOLD, GOLD, GOLD, WRONG_HEAD], GOLD),
    "a head, though not its relation": (WRONG_HEAD, [GOLD, GOLD.replace("nmod", "obl")], GOLD),
    "the root moves": ("0:root 1:acl 2:obj 3:nmod", [GOLD, GOLD], GOLD),
}


@pytest.mark.parametrize("case", VOTES)
def test_a_word_is_corrected_by_two_witnesses_and_a_majority(agree, case):
    teacher, witnesses, expected = VOTES[case]
    silver = agree(sentence(teacher), *map(sentence, witnesses))
    assert arcs_of(silver) == [expected] and not silver.refusals
    changed = [one != other for one, other in zip(teacher.split(), expected.split(), strict=True)]
    assert len(silver.edits) == sum(changed)


def test_an_edit_names_its_place_and_keeps_the_teachers_tags(agree):
    teacher = sentence("2:nsubj 0:root 1:iobj 3:nmod").replace("\tX\t", "\tOWN\t")
    silver = agree("\n" + teacher, sentence(GOLD), sentence(GOLD))
    assert silver.edits == ["line 2 ('s1'): word 3 'cafés': head 1 -> 2, relation 'iobj' -> 'obj'"]
    assert silver.examples[0].upos == ["OWN"] * 4


@pytest.mark.parametrize(
    ("teacher", "witnesses", "reason"),
    [
        ("0:root 3:x 1:x 1:x", ["0:root 3:x 4:x 1:x", "0:root 1:x 4:x 2:x", "0:root 3:x 4:x 1:x"], None),
        ("0:root 3:x 1:x 2:x", ["0:root 3:x 4:x 1:x", "0:root 1:x 4:x 2:x"], "cycle"),
        ("0:root 1:x 1:x 1:x", ["2:x 0:root 2:x 2:x", "3:x 0:root 2:x 2:x"], "second root"),
        ("0:root 1:x 1:x 1:x", ["2:y 0:root 2:x 2:x", "2:z 0:root 2:x 2:x"], "word 1: no relation"),
    ],
)
def test_corrections_that_leave_no_tree_refuse_the_sentence(agree, teacher, witnesses, reason):
    silver = agree(sentence(teacher), *map(sentence, witnesses))
    if reason:
        assert not silver.examples and not silver.edits and reason in silver.refusals[0]
    else:
        assert arcs_of(silver) == ["0:root 3:x 4:x 1:x"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": "s2"}, "another sent_id"),
        ({"text": "we saw cafés here"}, "another text"),
        ({"forms": "we saw bars there"}, "other words"),
        ({"forms": "We saw cafés there"}, "other words"),
        ({"forms": "we saw bars there", "name": "s2"}, "no parse by b"),
    ],
)
def test_a_parse_of_another_sentence_is_no_witness(agree, change, reason):
    silver = agree(sentence(WRONG_HEAD), sentence(GOLD), sentence(GOLD, **change))
    (refusal,) = silver.refusals
    assert not silver.examples and refusal.startswith("line 1 ('s1'): ") and reason in refusal


@pytest.mark.parametrize(
    "change",
    [{"name": None}, {"text": None}, {"text": "we  saw cafésthere"}, {"forms": "we saw cafe\u0301s there"}],
)
def test_alignment_goes_by_what_both_files_have(agree, change):
    assert arcs_of(agree(sentence(WRONG_HEAD), sentence(GOLD), sentence(GOLD, **change))) == [GOLD]
    assert arcs_of(agree(sentence(WRONG_HEAD, **change), sentence(GOLD), sentence(GOLD))) == [GOLD]


def test_order_does_not_matter_and_a_parse_vouches_for_one_sentence(agree):
    first, second = sentence(GOLD, name="first"), sentence(OTHER_HEAD, name="second")
    teacher = sentence(WRONG_HEAD, name="first") + sentence(WRONG_HEAD, name="second")
    assert arcs_of(agree(teacher, first + second, second + first)) == [GOLD, OTHER_HEAD]

    bare = sentence(GOLD, name=None, text=None)
    silver = agree(sentence(WRONG_HEAD, name=None, text=None) * 2, bare * 2, bare)
    assert (arcs_of(silver), silver.refusals) == ([GOLD], ["line 6: no parse by b"])


def test_only_the_configured_witnesses_count_and_all_are_needed(agree):
    texts = [sentence(arcs) for arcs in (WRONG_HEAD, GOLD, GOLD, WRONG_HEAD)]
    assert arcs_of(agree(*texts, needed=["a", "b"])) == [GOLD]
    for needed, reason in ((["a", "b", "z"], "no parse by z"), ([], "no witnesses are configured")):
        silver = agree(*texts, needed=needed)
        assert (silver.examples, silver.refusals) == ([], [f"line 1 ('s1'): {reason}"])


def test_one_file_cannot_speak_twice(tmp_path):
    teacher, own, link = (tmp_path / name for name in ("teacher", "own", "link"))
    teacher.write_text(sentence(WRONG_HEAD))
    own.write_text(sentence(GOLD))
    link.symlink_to(own)
    for second, speaker in ((teacher, "the teacher"), (link, "the witness a")):
        with pytest.raises(BadData, match=f"the witness b has the same file as {speaker}"):
            TreeReader().read_silver(teacher, {"a": own, "b": second}, ["a", "b"])


def test_a_large_copy_is_no_witness_even_in_disguise(agree):
    teacher = generate_treebank(100, 0)
    one, other = (teacher.replace("\tdet\t_\t_\n", f"\t{name}\t_\t_\n", 1) for name in ("amod", "nmod"))
    assert len(agree(teacher, one, other).examples) == 100

    def disguised(text):
        return "\n\n".join(reversed(text.replace("\tNOUN\t", "\tX\t").split("\n\n")[5:]))

    with pytest.raises(BadData, match="b repeats the teacher on all"):
        agree(teacher, one, disguised(teacher))
    with pytest.raises(BadData, match="b repeats the witness a on all"):
        agree(teacher.replace("\tdet\t", "\tclf\t"), one, disguised(one))


def test_agreeing_on_one_sentence_many_times_is_no_copy(agree):
    assert len(agree(*[sentence(GOLD) * 200] * 3).examples) == 200


def test_a_damaged_witness_is_named_with_its_line(agree):
    with pytest.raises(BadData, match=r"/b:4: a second root"):
        agree(sentence(GOLD), sentence(GOLD), sentence("0:root 0:root 2:obj 3:nmod"))


@st.composite
def trees(draw):
    order = draw(st.permutations(range(1, 5)))
    heads = {node: draw(st.sampled_from(order[:rank] or [0])) for rank, node in enumerate(order)}
    return " ".join(
        f"{head}:{draw(st.sampled_from('xyz')) if head else 'root'}" for _, head in sorted(heads.items())
    )


@settings(max_examples=100)
@given(trees(), st.lists(trees(), min_size=2, max_size=4))
def test_whatever_the_votes_a_sentence_is_a_tree_or_is_refused(agree, teacher, witnesses):
    silver = agree(sentence(teacher), *map(sentence, witnesses))
    assert len(silver.examples) + len(silver.refusals) == 1
    for tree, arcs in zip(silver.examples, arcs_of(silver), strict=True):
        assert not tree_fault(tree.heads)
        assert [head == 0 for head in tree.heads] == [name == "root" for name in tree.relations]
        rows = [text.replace(":", " ").split() for text in (arcs, teacher, *witnesses)]
        for result, taught, *votes in zip(*rows, strict=True):
            assert result == taught or votes.count(result) >= max(2, len(votes) // 2 + 1)

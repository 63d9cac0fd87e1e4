"""Admits and corrects a teacher's trees by the parses of independent witnesses. Loads without torch."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from reprlib import Repr
from typing import NamedTuple, TypeVar

from ..errors import BadData
from ..reader import Silver
from .conllu import Tree, read_trees, tree_fault

# Two parsers may agree on a few sentences, but on this many words only if one repeats the other.
COPIED_WORDS = 500

Vote = TypeVar("Vote", int, str)

_brief = Repr()
_brief.maxstring = 100


class Parse(NamedTuple):
    tree: Tree
    words: str
    text: str | None
    line: int

    @property
    def place(self) -> str:
        return f"line {self.line}" + (f" ({_brief.repr(self.tree.id)})" if self.tree.id else "")


def agree(teacher: Path, witnesses: Mapping[str, Path], needed: Sequence[str]) -> Silver[Tree]:
    """Only the `needed` witnesses vote, and a sentence must have them all."""
    parses = list(_read(teacher))
    if missing := [name for name in needed if name not in witnesses]:
        return _all_refused(parses, f"no parse by {', '.join(missing)}")
    if not needed:
        return _all_refused(parses, "no witnesses are configured")
    aligned = {name: _aligned(parses, witnesses[name], name) for name in needed}
    _require_independent(
        [
            _Voter("the teacher", teacher, parses),
            *(_Voter(f"the witness {name}", witnesses[name], aligned[name]) for name in needed),
        ]
    )
    silver = Silver[Tree]([], [], [])
    for parse, *found in zip(parses, *aligned.values(), strict=True):
        reasons = [reason for reason in found if isinstance(reason, str)]
        trees = [other.tree for other in found if isinstance(other, Parse)]
        result = "; ".join(reasons) or _corrected(parse.tree, trees)
        if isinstance(result, str):
            silver.refusals.append(f"{parse.place}: {result}")
        else:
            silver.examples.append(result)
            silver.edits.extend(_edits(parse, result))
    return silver


def _all_refused(parses: Sequence[Parse], reason: str) -> Silver[Tree]:
    return Silver([], [f"{parse.place}: {reason}" for parse in parses], [])


def _read(path: Path) -> Iterator[Parse]:
    for sentence in read_trees(path):
        tree, text = Tree.of(sentence), sentence.comment("text")
        words = unicodedata.normalize("NFC", "\t".join(tree.forms))
        # A parser that is given words often writes a text of its own, with other spacing.
        text = text and "".join(unicodedata.normalize("NFC", text).split())
        yield Parse(tree, words, text, sentence.first_line)


def _aligned(parses: Sequence[Parse], path: Path, name: str) -> list[Parse | str]:
    """For each of the teacher's sentences, the witness's parse, or why there is none."""
    others = list(_read(path))
    unused: dict[tuple[str, str | None], list[Parse]] = defaultdict(list)
    for other in reversed(others):
        unused[other.words, other.tree.id].append(other)
    found = [_take(unused[parse.words, parse.tree.id], parse) for parse in parses]

    # What is left matches where one side has no id.
    spare: dict[tuple[str, bool], list[Parse]] = defaultdict(list)
    for other in sorted((other for left in unused.values() for other in left), key=lambda left: -left.line):
        spare[other.words, other.tree.id is None].append(other)
    found = [
        match or _take(spare[parse.words, parse.tree.id is not None], parse)
        for parse, match in zip(parses, found, strict=True)
    ]

    by_id = {other.tree.id: other for other in others if other.tree.id}
    by_words = {other.words: other for other in others}
    return [
        match or _mismatch(parse, by_id.get(parse.tree.id or "") or by_words.get(parse.words), name)
        for parse, match in zip(parses, found, strict=True)
    ]


def _take(candidates: list[Parse], parse: Parse) -> Parse | None:
    """A parse vouches for one sentence, so it is taken off the list, whose first sentence stands last."""
    for index in reversed(range(len(candidates))):
        if _compatible(candidates[index].text, parse.text):
            return candidates.pop(index)
    return None


def _compatible(one: str | None, other: str | None) -> bool:
    return one is None or other is None or one == other


def _mismatch(parse: Parse, nearest: Parse | None, name: str) -> str:
    if nearest:
        for difference, same in (
            ("other words", nearest.words == parse.words),
            ("another sent_id", _compatible(nearest.tree.id, parse.tree.id)),
            ("another text", _compatible(nearest.text, parse.text)),
        ):
            if not same:
                return f"the parse by {name}, at its line {nearest.line}, has {difference}"
    return f"no parse by {name}"


class _Voter(NamedTuple):
    name: str
    path: Path
    parses: Sequence[Parse | str]


def _require_independent(voters: Sequence[_Voter]) -> None:
    for one, other in combinations(voters, 2):
        if one.path.samefile(other.path):
            problem = f"{other.name} has the same file as {one.name}"
        elif (words := _repeated_words(one, other)) >= COPIED_WORDS:
            problem = f"{other.name} repeats {one.name} on all {words:,} words, so it is a copy"
        else:
            continue
        raise BadData(other.path, None, f"{problem}; each witness must be the output of another parser")


def _repeated_words(one: _Voter, other: _Voter) -> int:
    """The words in the distinct sentences that both parsed, or 0 if they differ anywhere."""
    sizes: dict[str, int] = {}
    for first, second in zip(one.parses, other.parses, strict=True):
        if isinstance(first, Parse) and isinstance(second, Parse):
            if (first.tree.heads, first.tree.relations) != (second.tree.heads, second.tree.relations):
                return 0
            sizes[first.words] = len(first.tree.forms)
    return sum(sizes.values())


def _corrected(teacher: Tree, witnesses: Sequence[Tree]) -> Tree | str:
    """The edits are made together, since a root can move only by two at once."""
    trees = (teacher, *witnesses)
    heads = list(map(_majority, zip(*(tree.heads for tree in trees), strict=True)))
    relations = list(map(_majority, zip(*(tree.relations for tree in trees), strict=True)))
    if (heads, relations) == (teacher.heads, teacher.relations):
        return teacher
    if fault := tree_fault(heads):
        return f"the corrections give no tree, at word {fault[0] + 1}: {fault[1]}"
    for index, (head, relation) in enumerate(zip(heads, relations, strict=True)):
        # A word that is the root no longer must not keep the root's relation.
        if not any(
            (tree.heads[index] == 0, tree.relations[index]) == (head == 0, relation) for tree in trees
        ):
            return (
                f"the corrections give no tree, at word {index + 1}: no relation has a majority for its head"
            )
    return teacher._replace(heads=heads, relations=relations)


def _majority(votes: tuple[Vote, ...]) -> Vote:
    """The teacher's vote, the first, unless more than half agree on another: so two witnesses at least."""
    return next((vote for vote in votes if 2 * votes.count(vote) > len(votes)), votes[0])


def _edits(parse: Parse, corrected: Tree) -> Iterator[str]:
    before, after = (zip(tree.heads, tree.relations, strict=True) for tree in (parse.tree, corrected))
    for number, (form, old, new) in enumerate(zip(corrected.forms, before, after, strict=True), 1):
        if old != new:
            changes = (
                f"{part} {_brief.repr(was)} -> {_brief.repr(now)}"
                for part, was, now in zip(("head", "relation"), old, new, strict=True)
                if was != now
            )
            yield f"{parse.place}: word {number} {_brief.repr(form)}: {', '.join(changes)}"

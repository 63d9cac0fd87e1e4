"""Reads and writes CoNLL-U, keeping every line as it came.

The `conllu` package splits forms at double spaces and names no lines in its errors, hence this reader.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path
from reprlib import repr as brief
from typing import NamedTuple

from ..errors import BadData

MAX_WORDS = 4000
MAX_LINES = 4 * MAX_WORDS
MAX_LINE_CHARACTERS = 100_000

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)
_NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_NUMBERS = {str(number): number for number in range(MAX_WORDS + 1)}


@dataclass
class Sentence:
    first_line: int
    lines: list[str] = field(default_factory=list[str])
    word_positions: list[int] = field(default_factory=list[int])
    words: list[list[str]] = field(default_factory=list[list[str]])

    def column(self, index: int) -> list[str]:
        return [word[index] for word in self.words]

    def comment(self, key: str) -> str | None:
        """The value of a line `# key = value`."""
        for line in takewhile(lambda line: line[0] == "#", self.lines):
            name, equals, value = line[1:].partition("=")
            if equals and name.strip() == key:
                return value.strip() or None
        return None

    def line_of(self, word: int) -> int:
        return self.first_line + self.word_positions[word]

    def with_analysis(self, analysis: Sequence[tuple[str, str, int, str]]) -> str:
        """The sentence as text, with each word's UPOS, XPOS, HEAD and DEPREL replaced."""
        lines = list(self.lines)
        for position, word, (upos, xpos, head, relation) in zip(
            self.word_positions, self.words, analysis, strict=True
        ):
            lines[position] = "\t".join(
                (*word[:UPOS], upos, xpos, word[FEATS], str(head), relation, *word[DEPS:])
            )
        return "\n".join(lines) + "\n\n"


class Tree(NamedTuple):
    forms: list[str]
    upos: list[str]
    xpos: list[str]
    heads: list[int]
    relations: list[str]
    id: str | None = None
    text: str | None = None

    @classmethod
    def of(cls, sentence: Sentence) -> "Tree":
        """Equal strings are shared, since a corpus stays in memory."""
        columns = list(zip(*sentence.words, strict=True))
        return cls(
            list(map(sys.intern, columns[FORM])),
            list(map(_label, columns[UPOS])),
            list(map(_label, columns[XPOS])),
            list(map(_NUMBERS.__getitem__, columns[HEAD])),
            list(map(_label, columns[DEPREL])),
            sentence.comment("sent_id"),
            sentence.comment("text"),
        )


@lru_cache(maxsize=10_000)
def _label(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def read_sentences(path: Path) -> Iterator[Sentence]:
    """Sentences in order, with or without trees. A block of comments alone has no words."""
    number, sentence = 0, Sentence(1)
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line := line.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                    problem = f"the line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                    raise BadData(path, number, problem)
                # Joining files with `cat` leaves byte-order marks inside.
                if (line := line.removeprefix("\ufeff")) and not line.isspace():
                    if problem := _add_line(sentence, line):
                        raise BadData(path, number, problem)
                    continue
                if sentence.lines:
                    yield sentence
                sentence = Sentence(number + 1)
    except UnicodeDecodeError as error:
        number += 1 + error.object.count(b"\n", 0, error.start)
        raise BadData(path, number, "this is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise BadData(path, None, f"cannot be read: {error.strerror}") from None
    if sentence.lines:
        yield sentence


def _add_line(sentence: Sentence, line: str) -> str | None:
    position = len(sentence.lines)
    if position >= MAX_LINES:
        return f"the sentence is longer than the limit of {MAX_LINES:,} lines"
    sentence.lines.append(line)
    if line[0] == "#":
        return None
    columns = line.split("\t")
    if len(columns) != len(_NAMES):
        return f"expected 10 columns separated by tabs, found {len(columns)}"
    if not all(columns):
        return f"{_NAMES[columns.index('')]} is empty; write _ for no value"
    expected = len(sentence.words) + 1
    if _NUMBERS.get(columns[ID]) == expected:
        sentence.word_positions.append(position)
        sentence.words.append(columns)
        return None
    if _RANGE_OR_EMPTY_NODE.fullmatch(columns[ID]):
        return None
    if expected > MAX_WORDS:
        return f"the sentence is longer than the limit of {MAX_WORDS:,} words"
    hint = "; is a blank line missing before it?" if columns[ID] == "1" else ""
    return f"expected word {expected}, found ID {brief(columns[ID])}{hint}"


def read_trees(path: Path) -> Iterator[Sentence]:
    """Sentences that each hold one single-rooted tree."""
    for sentence in read_sentences(path):
        if sentence.words:
            if fault := _fault_in(sentence.words):
                raise BadData(path, sentence.line_of(fault[0]), fault[1])
            yield sentence


def _fault_in(words: list[list[str]]) -> tuple[int, str] | None:
    size = len(words)
    heads: list[int] = []
    for index, word in enumerate(words):
        head = _NUMBERS.get(word[HEAD])
        if head is None or head > size:
            return index, f"HEAD must be a number from 0 to {size}, found {brief(word[HEAD])}"
        if word[DEPREL] == "_":
            return index, "DEPREL is missing; training and scoring need whole trees"
        for column in (UPOS, XPOS, DEPREL):
            if word[column] != word[column].strip():
                return index, f"{_NAMES[column]} {brief(word[column])} has spaces around it"
        heads.append(head)
    return tree_fault(heads)


def tree_fault(heads: Sequence[int]) -> tuple[int, str] | None:
    """The position of a word that keeps `heads` from being a single-rooted tree, and why."""
    if heads.count(0) > 1:
        return heads.index(0, heads.index(0) + 1), "a second root; a sentence has one word with HEAD 0"
    visited_from = [-1] + [0] * len(heads)
    for start in range(1, len(heads) + 1):
        node = start
        while not visited_from[node]:
            visited_from[node] = start
            node = heads[node - 1]
        if visited_from[node] == start:
            return node - 1, f"word {node} is in a cycle, so it does not reach a root"
    return None

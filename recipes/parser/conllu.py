"""Reads and writes CoNLL-U, keeping every line as it came.

The `conllu` package splits forms at double spaces and names no lines in its errors, hence this reader.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from reprlib import repr as brief

from ..errors import BadData

MAX_WORDS = 4000
MAX_LINES = 4 * MAX_WORDS
MAX_LINE_CHARACTERS = 100_000

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)
_NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")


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


def read_sentences(path: Path) -> Iterator[Sentence]:
    """Sentences in order, with or without trees. A block of comments alone has no words."""
    sentence = None
    for number, line in _lines(path):
        if line.strip():
            sentence = sentence or Sentence(number)
            if problem := _add_line(sentence, line):
                raise BadData(path, number, problem)
        elif sentence:
            yield sentence
            sentence = None
    if sentence:
        yield sentence


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    number = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(line := line.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                    problem = f"the line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                    raise BadData(path, number, problem)
                # Joining files with `cat` leaves byte-order marks inside.
                yield number, line.removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = number + 1 + error.object.count(b"\n", 0, error.start)
        raise BadData(path, line, "this is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise BadData(path, None, f"cannot be read: {error.strerror}") from None


def _add_line(sentence: Sentence, line: str) -> str | None:
    if len(sentence.lines) >= MAX_LINES:
        return f"the sentence is longer than the limit of {MAX_LINES:,} lines"
    sentence.lines.append(line)
    if line[0] == "#":
        return None
    columns = line.split("\t")
    if len(columns) != len(_NAMES):
        return f"expected 10 columns separated by tabs, found {len(columns)}"
    if "" in columns:
        return f"{_NAMES[columns.index('')]} is empty; write _ for no value"
    expected = len(sentence.words) + 1
    if columns[ID] == str(expected):
        sentence.word_positions.append(len(sentence.lines) - 1)
        sentence.words.append(columns)
        return (
            f"the sentence is longer than the limit of {MAX_WORDS:,} words" if expected > MAX_WORDS else None
        )
    if _RANGE_OR_EMPTY_NODE.fullmatch(columns[ID]):
        return None
    hint = "; is a blank line missing before it?" if columns[ID] == "1" else ""
    return f"expected word {expected}, found ID {brief(columns[ID])}{hint}"


def read_trees(path: Path) -> Iterator[Sentence]:
    """Sentences that each hold one single-rooted tree."""
    for sentence in read_sentences(path):
        if sentence.words:
            if fault := _tree_fault(sentence):
                raise BadData(path, sentence.line_of(fault[0]), fault[1])
            yield sentence


def _tree_fault(sentence: Sentence) -> tuple[int, str] | None:
    size = len(sentence.words)
    heads: list[int] = []
    for index, word in enumerate(sentence.words):
        head = word[HEAD]
        if not (head.isdecimal() and len(head) < 10 and int(head) <= size):
            return index, f"HEAD must be a number from 0 to {size}, found {brief(head)}"
        if word[DEPREL] == "_":
            return index, "DEPREL is missing; training and scoring need whole trees"
        for column in (UPOS, XPOS, DEPREL):
            if word[column] != word[column].strip():
                return index, f"{_NAMES[column]} {brief(word[column])} has spaces around it"
        heads.append(int(head))
    if heads.count(0) > 1:
        return heads.index(0, heads.index(0) + 1), "a second root; a sentence has one word with HEAD 0"
    visited_from = [-1] + [0] * size
    for start in range(1, size + 1):
        node = start
        while not visited_from[node]:
            visited_from[node] = start
            node = heads[node - 1]
        if visited_from[node] == start:
            return node - 1, f"word {node} is in a cycle, so it does not reach a root"
    return None

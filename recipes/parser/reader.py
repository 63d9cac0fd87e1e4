"""Trees as the parser recipes read them. This module loads without torch."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..reader import Reader, normalised
from .conllu import DEPREL, FORM, HEAD, UPOS, XPOS, Sentence, read_trees


class Tree(NamedTuple):
    forms: list[str]
    upos: list[str]
    xpos: list[str]
    heads: list[int]
    relations: list[str]
    id: str | None = None

    @classmethod
    def of(cls, sentence: Sentence) -> "Tree":
        forms, upos, xpos, heads, relations = map(sentence.column, (FORM, UPOS, XPOS, HEAD, DEPREL))
        return cls(forms, upos, xpos, list(map(int, heads)), relations, sentence.comment("sent_id"))


class TreeReader(Reader[Tree]):
    max_training_units: int = 300

    def read(self, path: Path) -> Iterator[Tree]:
        return map(Tree.of, read_trees(path))

    def supervision(self, example: Tree) -> str:
        columns = (example.forms, example.upos, example.xpos, map(str, example.heads), example.relations)
        return unicodedata.normalize("NFC", "\n".join(map("\t".join, columns)))

    def input_key(self, example: Tree) -> str:
        return normalised("".join(example.forms))

    def example_id(self, example: Tree) -> str | None:
        return example.id

    def units(self, example: Tree) -> int:
        return len(example.forms) + 1

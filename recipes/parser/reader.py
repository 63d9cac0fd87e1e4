"""Trees as the parser recipes read them. This module loads without torch."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..reader import Reader, Silver, normalised
from .agreement import agree
from .conllu import Tree, read_trees

__all__ = ["Tree", "TreeReader"]


class TreeReader(Reader[Tree]):
    max_training_units: int = 300

    def read(self, path: Path) -> Iterator[Tree]:
        return map(Tree.of, read_trees(path))

    def read_silver(self, path: Path, witnesses: Mapping[str, Path], needed: Sequence[str]) -> Silver[Tree]:
        return agree(path, witnesses, needed)

    def supervision(self, example: Tree) -> str:
        columns = (example.forms, example.upos, example.xpos, map(str, example.heads), example.relations)
        return unicodedata.normalize("NFC", "\n".join(map("\t".join, columns)))

    def input_key(self, example: Tree) -> str:
        return normalised("".join(example.forms))

    def source_key(self, example: Tree) -> str | None:
        return normalised(example.text) if example.text else None

    def caption(self, example: Tree) -> str:
        return " ".join(example.forms)

    def example_id(self, example: Tree) -> str | None:
        return example.id

    def units(self, example: Tree) -> int:
        return len(example.forms) + 1

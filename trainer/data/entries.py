"""Reads files with the run's recipe, and keeps of each example only what tells it from others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...projections.state import State
from ...recipes import user_code
from ...recipes.finding import find_reader
from ...recipes.leaks import ScoredSets
from ...recipes.reader import Reader, digest
from ..files import inputs
from ..worker.examples import read_examples, read_file

CAPTION_CHARACTERS = 100


class Entry(NamedTuple):
    """The columns of `examples` that come from the example itself, and then what only finds leaks."""

    key: int
    fingerprint: int
    id: str | None
    input: str
    caption: str
    excluded: Literal["leak", "too_long"] | None
    source: str | None


@dataclass(frozen=True)
class Contents:
    entries: list[Entry]
    refusals: list[str] = field(default_factory=list[str])
    edits: list[str] = field(default_factory=list[str])


class _EntryReader(Reader[Entry]):
    """Each example is dropped as soon as it is read, so a large file takes little memory."""

    def __init__(self, reader: Reader[Any]) -> None:
        self.inner = reader

    def read(self, path: Path) -> Iterator[Entry]:
        return map(self.entry, self.inner.read(path))

    def entry(self, example: object) -> Entry:
        reader = self.inner
        key, name = reader.input_key(example), reader.example_id(example)
        return Entry(
            digest(key),
            digest(reader.supervision(example)),
            _storable(str(name)) if name else None,
            _storable(key),
            _storable(reader.caption(example)[:CAPTION_CHARACTERS]),
            "too_long" if reader.units(example) > reader.max_training_units else None,
            reader.source_key(example),
        )

    def input_key(self, example: Entry) -> str:
        return example.input

    def source_key(self, example: Entry) -> str | None:
        return example.source

    def example_id(self, example: Entry) -> str | None:
        return example.id


def _storable(text: str) -> str:
    """JSON can hold half a surrogate pair, and SQLite cannot."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class Scanner:
    """Loads the recipe and the scored sets only once a file has to be read."""

    def __init__(self, root: Path, state: State) -> None:
        self._dataset = inputs.scored_sets(root, state.policy, state.pins, {})
        self._witnesses = state.policy.witnesses

    @cached_property
    def _reader(self) -> _EntryReader:
        return _EntryReader(find_reader(self._dataset.recipe.reference, self._dataset.recipe.options))

    @cached_property
    def _scored(self) -> ScoredSets:
        return ScoredSets(self._reader, (read_examples(self._reader, file) for file in self._dataset.scored))

    def scan(self, path: Path, witnesses: Mapping[str, Path] | None = None) -> Contents:
        """With `witnesses`, the file is a teacher's."""
        if witnesses is None:
            return Contents(self._with_leaks_marked(read_file(self._reader, path)))
        with user_code.explained():
            silver = self._reader.inner.read_silver(path, witnesses, self._witnesses)
            entries = list(map(self._reader.entry, silver.examples))
        return Contents(self._with_leaks_marked(entries), silver.refusals, silver.edits)

    def _with_leaks_marked(self, entries: list[Entry]) -> list[Entry]:
        leaks = self._scored.leaks(entries, [entry.input for entry in entries])
        return [
            entry._replace(excluded="leak") if leak else entry
            for entry, leak in zip(entries, leaks, strict=True)
        ]

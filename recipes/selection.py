"""Which examples are the same one, and which may be trained on. This module loads without torch."""

import hashlib
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .reader import Reader, digest

_COUNTER = re.compile(r"(s|sent|sentence|id|row|ex|example)?[-_ ]?\d+", re.IGNORECASE)
# Two files that share this many ids, mostly for unrelated inputs, just number their examples alike.
COLLIDING_IDS = 10


def resemble(key: str, other: str) -> bool:
    """Whether two input keys are one text before and after an edit."""
    first, second = ({text[at : at + 3] for at in range(max(1, len(text) - 2))} for text in (key, other))
    return len(first & second) > len(first | second) / 2


def same_by_id(keys: Mapping[str, str], others: Mapping[str, str]) -> set[str]:
    """Of two files' input keys by id, the ids that name the same example in both."""
    shared = keys.keys() & others.keys()
    unrelated = {name for name in shared if not resemble(keys[name], others[name])}
    if len(unrelated) >= max(COLLIDING_IDS, min(len(keys), len(others)) / 2):
        return shared - unrelated
    return shared - set(filter(_COUNTER.fullmatch, unrelated))


class ScoredSets:
    """The dev and held-out examples, which nothing may train on."""

    def __init__(self, reader: Reader[Any], sets: Iterable[Sequence[Any]]) -> None:
        self._reader, self._keys = reader, set[str]()
        self._keys_by_id: list[dict[str, str]] = []
        for examples in sets:
            keys = list(map(reader.input_key, examples))
            self._keys.update(keys)
            self._keys_by_id.append(_by_id(map(reader.example_id, examples), keys))

    def leaks(self, examples: Sequence[Any], keys: Sequence[str]) -> list[bool]:
        """For each example of one file, whether it is a scored one by its input key or its id."""
        ids = list(map(self._reader.example_id, examples))
        by_id = _by_id(ids, keys)
        same = {name for scored in self._keys_by_id for name in same_by_id(by_id, scored)}
        return [key in self._keys or name in same for key, name in zip(keys, ids, strict=True)]


def _by_id(ids: Iterable[str | None], keys: Sequence[str]) -> dict[str, str]:
    return {name: key for name, key in zip(ids, keys, strict=True) if name}


@dataclass
class Selection:
    """The training examples, gathered file by file from the highest authority down."""

    reader: Reader[Any]
    scored: ScoredSets
    examples: list[Any] = field(default_factory=list[Any])
    fingerprints: list[int] = field(default_factory=list[int])
    urgent: list[int] = field(default_factory=list[int])
    """Positions in `examples`."""
    left_out: int = 0
    too_long: int = 0
    silver_refused: int = 0
    silver_words_corrected: int = 0

    def take(self, examples: Sequence[Any], without: set[int], *, urgent: bool = False) -> set[int]:
        """Add one file, less the input keys whose digest is in `without`. Returns the other keys' digests."""
        reader, offered = self.reader, set[int]()
        keys = list(map(reader.input_key, examples))
        for example, key, leak in zip(examples, keys, self.scored.leaks(examples, keys), strict=True):
            if (key_digest := digest(key)) in without:
                continue
            offered.add(key_digest)
            if leak:
                self.left_out += 1
            elif reader.units(example) > reader.max_training_units:
                self.too_long += 1
            else:
                self.urgent += [len(self.examples)] * urgent
                self.examples.append(example)
                self.fingerprints.append(digest(reader.supervision(example)))
        return offered

    def listing(self) -> bytes:
        """The sorted fingerprints. Order, comments and file names are no part of it."""
        return array("q", sorted(self.fingerprints)).tobytes()

    @property
    def generation_sha256(self) -> str:
        return hashlib.sha256(self.listing()).hexdigest()


def count_new(listing: bytes, earlier_listing: bytes) -> int:
    """How many examples are new or relabelled."""
    return len(set(array("q", listing)).difference(array("q", earlier_listing)))

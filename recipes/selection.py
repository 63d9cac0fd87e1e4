"""Which examples are trained on, and their generation. This module loads without torch."""

import hashlib
from array import array
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from .leaks import ScoredSets
from .reader import Reader, digest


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

    def take(self, examples: Sequence[Any], *without: Container[int], urgent: bool = False) -> set[int]:
        """Add one file, less the input keys whose digest is in any of `without`. Returns the others."""
        reader, offered = self.reader, set[int]()
        keys = list(map(reader.input_key, examples))
        for example, key, leak in zip(examples, keys, self.scored.leaks(examples, keys), strict=True):
            key_digest = digest(key)
            if any(key_digest in digests for digests in without):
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

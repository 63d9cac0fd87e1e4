"""Examples encoded for one spec, and the order in which training meets them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .recipe import Batch, Recipe
from .spec import Spec

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Corpus:
    recipe: Recipe[Any, Any]
    items: Sequence[Any]
    units: Indices
    fingerprints: Indices

    @classmethod
    def encode(cls, spec: Spec, examples: Sequence[Any]) -> "Corpus":
        recipe = spec.recipe
        encode = recipe.encoder(spec.blueprint)
        digests = (hashlib.sha256(recipe.supervision(example).encode()).digest()[:8] for example in examples)
        return cls(
            recipe,
            [encode(example) for example in examples],
            np.array([recipe.units(example) for example in examples], dtype=np.int64),
            np.frombuffer(b"".join(digests), dtype=np.int64),
        )

    def __len__(self) -> int:
        return len(self.items)

    def collate(self, indices: Indices) -> Batch:
        return self.recipe.collate([self.items[index] for index in indices])

    def shuffled_batches(self, sample: Indices, random: np.random.Generator, scale: int = 1) -> list[Indices]:
        # Sorting by a blurred size keeps padding small, yet gives other batches each time.
        blurred = self.units[sample] * random.uniform(1, 1.1, len(sample))
        batches = list(size_batches(self.units, sample[blurred.argsort()], scale * self.recipe.batch_units))
        return [batches[position] for position in random.permutation(len(batches))]


def size_batches(units: Indices, order: Indices, batch_units: int) -> Iterator[Indices]:
    """Cut `order` into batches that hold at most `batch_units` when padded, or else one example."""
    start, widest = 0, 0
    for position, size in enumerate(units[order].tolist()):
        if position > start and max(widest, size) * (position - start + 1) > batch_units:
            yield order[start:position]
            start, widest = position, 0
        widest = max(widest, size)
    if start < len(order):
        yield order[start:]


def least_seen(visits: Indices, fraction: float, random: np.random.Generator) -> Indices:
    """A sample that takes every example once before it takes any twice."""
    size = max(1, round(fraction * len(visits)))
    return (visits + random.random(len(visits))).argsort()[:size]


@dataclass(frozen=True)
class Selection:
    examples: list[Any]
    left_out: int
    too_long: int


def select_for_training(
    recipe: Recipe[Any, Any], examples: Sequence[Any], scored: Sequence[Any]
) -> Selection:
    """Leave out what also occurs among the `scored` examples, and what is too long to train on."""
    scored_keys = {recipe.input_key(example) for example in scored}
    unseen = [example for example in examples if recipe.input_key(example) not in scored_keys]
    kept = [example for example in unseen if recipe.units(example) <= recipe.max_training_units]
    return Selection(kept, len(examples) - len(unseen), len(unseen) - len(kept))

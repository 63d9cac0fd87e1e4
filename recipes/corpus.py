"""Examples encoded for one spec, and the order in which training meets them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from .recipe import Batch, Recipe
from .spec import Spec

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Corpus:
    recipe: Recipe[Any]
    items: Sequence[Any]
    units: Indices

    @classmethod
    def encode(cls, spec: Spec, examples: Sequence[Any]) -> "Corpus":
        recipe = spec.recipe
        items = list(map(recipe.encoder(spec.blueprint), examples))
        return cls(recipe, items, np.array(list(map(recipe.encoded_units, examples, items)), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.items)

    def collate(self, indices: Indices) -> Batch:
        return self.recipe.collate([self.items[index] for index in indices])

    def load(self, batches: Iterable[Indices]) -> Iterator[Batch]:
        """With loader workers, `batches` is read a little ahead."""
        if not self.recipe.loader_workers:
            return map(self.collate, batches)
        loader = DataLoader[Any](
            cast(Any, self.items),
            batch_sampler=(cast(list[int], batch.tolist()) for batch in batches),
            collate_fn=self.recipe.collate,
            num_workers=self.recipe.loader_workers,
            multiprocessing_context="fork",
        )
        return iter(loader)

    def shuffled_batches(self, sample: Indices, random: np.random.Generator, scale: int = 1) -> list[Indices]:
        # Sorting by a blurred size keeps padding small, yet gives other batches each time.
        blurred = self.units[sample] * random.uniform(1, 1.1, len(sample))
        batches = list(size_batches(self.units, sample[blurred.argsort()], scale * self.recipe.batch_units))
        # BatchNorm cannot train on one example, so a last one on its own joins the batch before it.
        if len(batches) > 1 and len(batches[-1]) == 1 < len(batches[-2]):
            batches[-2:] = [np.concatenate(batches[-2:])]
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

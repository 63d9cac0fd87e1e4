"""Runs a module over examples in batches of like size, and gives the answers in the examples' order."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from .batches import mixed_precision, to_device
from .corpus import size_batches
from .reader import Example
from .recipe import Batch, Recipe
from .scoring import BATCH_FACTOR

Answer = TypeVar("Answer")


def answers(
    recipe: Recipe[Example],
    module: nn.Module,
    examples: Sequence[Example],
    encode: Callable[[Example], Any],
    answer: Callable[[Batch], Iterable[Answer]],
) -> list[Answer]:
    device, items = str(next(module.parameters()).device), list(map(encode, examples))
    units = np.array(list(map(recipe.encoded_units, examples, items)), dtype=np.int64)
    found: dict[int, Answer] = {}
    with torch.inference_mode(), mixed_precision(recipe, device):
        for indices in size_batches(units, units.argsort(kind="stable"), BATCH_FACTOR * recipe.batch_units):
            places: list[int] = indices.tolist()
            batch = to_device(recipe.collate([items[place] for place in places]), device)
            found.update(zip(places, answer(batch), strict=True))
    return [found[place] for place in range(len(examples))]

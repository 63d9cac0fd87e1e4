"""Runs a module over a corpus, for each example's counts."""

import numpy as np
import torch
from torch import nn

from .batches import mixed_precision, seeded, to_device
from .corpus import Corpus, size_batches
from .counts import Counts
from .errors import BadWeights, RecipeError

# Without gradients a batch can be larger.
BATCH_FACTOR = 2


def count_examples(module: nn.Module, corpus: Corpus) -> Counts:
    recipe, device = corpus.recipe, str(next(module.parameters()).device)
    counts = np.empty((len(corpus), len(recipe.counted)))
    order = corpus.units.argsort(kind="stable")
    batches = list(size_batches(corpus.units, order, BATCH_FACTOR * recipe.batch_units))
    # Parent and candidate meet the same chance, where `collate` or `score` takes any.
    with seeded(0, device), torch.inference_mode(), mixed_precision(recipe, device):
        for indices, batch in zip(batches, corpus.load(batches), strict=True):
            found = recipe.count(module, to_device(batch, device))
            if found.shape != (len(indices), counts.shape[1]):
                raise RecipeError(f"a batch of {len(indices)} examples got scores for {len(found)}")
            counts[indices] = found
    if not np.isfinite(counts).all():
        raise BadWeights("the weights give scores that are not finite")
    return counts

"""Counts for each example, the score they add up to, and the noise in a difference of scores."""

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float64]
"""A row for each example, and a column for each name in `Recipe.counted`."""


def score(counts: Counts, scale: float, column: int = 1) -> float:
    return float(scale * counts[:, column].sum() / counts[:, 0].sum())


def paired_noise(before: Counts, after: Counts, scale: float) -> float:
    """The standard error of the change in score, over the choice of examples.

    The score is a ratio of sums, so this is the usual linearisation of a ratio estimator. Examples
    are the unit because the words of one sentence do not fail independently.
    """
    sizes, changes = before[:, 0], after[:, 1] - before[:, 1]
    examples, total = len(sizes), sizes.sum()
    residuals = changes - sizes * changes.sum() / total
    # A handful of examples can agree by luck, so the spread is never taken as less than one of them moving.
    spread = max(np.square(residuals).sum() * examples / max(examples - 1, 1), np.square(changes).max())
    return float(scale * np.sqrt(spread) / total)

"""Which examples a sample takes: news first, mixed with a replay of those least seen."""

from dataclasses import dataclass

import numpy as np

from .corpus import Indices

EXTRA_VISITS_FOR_NEWS = 3
EXTRA_VISITS_FOR_URGENT = 20
# The rest of a sample is replay, which keeps the scores on old data.
LARGEST_SHARE_OF_NEWS = 0.5


@dataclass(frozen=True)
class Position:
    """Where training stands in the data. Each array has an entry for each example."""

    visits: Indices
    owed: Indices
    """Visits that new and urgent examples get before their turn."""

    @classmethod
    def start(cls, examples: int) -> "Position":
        return cls(np.zeros(examples, dtype=np.int64), np.zeros(examples, dtype=np.int64))

    def copy(self) -> "Position":
        return Position(self.visits.copy(), self.owed.copy())

    def visit(self, examples: Indices) -> None:
        paid = self.owed[examples] > 0
        self.owed[examples] -= paid
        self.visits[examples] += ~paid | (self.visits[examples] == 0)

    def sample(self, fraction: float, random: np.random.Generator) -> Indices:
        """Apart from what is owed, it takes every example once before it takes any twice."""
        size = max(min(2, len(self.visits)), round(fraction * len(self.visits)))
        chance, news = random.random(len(self.visits)), np.flatnonzero(self.owed)
        news = news[(-self.owed[news] + chance[news]).argsort()][: int(LARGEST_SHARE_OF_NEWS * size)]
        turn = np.where(self.owed > 0, np.inf, self.visits + chance)
        turn[news] = -1
        return turn.argpartition(size - 1)[:size]

    def moved(self, old: Indices, new: Indices) -> "Position | None":
        """The position among the fingerprints `new`. None if an example that was learned from is gone."""
        if np.array_equal(old, new):
            return self
        if not np.isin(old[self.visits > 0], new).all():
            return None
        order = old.argsort()
        places = order[np.searchsorted(old, new, sorter=order).clip(max=len(old) - 1)]
        known = old[places] == new
        return Position(
            np.where(known, self.visits[places], self.visits.min()),
            np.where(known, self.owed[places], EXTRA_VISITS_FOR_NEWS),
        )

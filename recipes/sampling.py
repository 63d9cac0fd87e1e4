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

    @classmethod
    def after(cls, trained: Indices, fingerprints: Indices) -> "Position":
        """The start for weights that have learned from the fingerprints `trained`. The rest are news."""
        news = ~np.isin(fingerprints, trained)
        return cls(np.zeros(len(news), dtype=np.int64), EXTRA_VISITS_FOR_NEWS * news.astype(np.int64))

    def copy(self) -> "Position":
        return Position(self.visits.copy(), self.owed.copy())

    def visit(self, examples: Indices) -> None:
        paid = self.owed[examples] > 0
        self.owed[examples] -= paid
        self.visits[examples] += ~paid
        # News joins the back of the queue, or it would crowd out the replay to catch up with it.
        if paid.any():
            self.visits[examples[paid]] = max(1, self.visits.max())

    def sample(self, fraction: float, random: np.random.Generator) -> Indices:
        """Apart from what is owed, it takes every example once before it takes any twice."""
        size = max(min(2, len(self.visits)), round(fraction * len(self.visits)))
        chance, news = random.random(len(self.visits)), np.flatnonzero(self.owed)
        news = news[(chance[news] - self.owed[news]).argsort()]
        turn = self.visits + chance
        # Where there is too little to replay, more news fills the sample.
        turn[news] = turn.max() + 1 + np.arange(len(news))
        turn[news[: int(LARGEST_SHARE_OF_NEWS * size)]] = -1
        return turn.argpartition(size - 1)[:size]

    def owed_first(self, batches: list[Indices]) -> list[Indices]:
        """A deadline may cut a sample short, and must not cut off what it was taken for."""
        return sorted(batches, key=lambda batch: -int(self.owed[batch].max()))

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

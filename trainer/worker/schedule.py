"""Which batches an experiment trains on, at what rate, and when it stops."""

from collections.abc import Callable, Iterator
from itertools import tee
from time import monotonic

import numpy as np

from ...ledger.values import Experiment
from ...recipes.corpus import Corpus, Indices
from ...recipes.recipe import Batch
from ...recipes.sampling import Position
from ...recipes.training import Step

WARMUP_STEPS = {"fit": 30, "carry": 5}
FIT_WARM_SHARE = 0.1
FIT_HOLD_SHARE = 0.3
REPORT_SECONDS = 0.25


class Schedule:
    def __init__(
        self,
        experiment: Experiment,
        corpus: Corpus,
        position: Position,
        steps_before: int,
        report: Callable[[float], None],
    ) -> None:
        """`position` moves on with each step that is taken."""
        self._experiment, self._corpus, self._report = experiment, corpus, report
        self._steps_before = steps_before
        self._position = position
        self.steps = self.examples = self.units = 0
        self.started = self._reported = self._share_done = 0.0
        self.finished = False
        self._batches = self._loaded_batches()

    def _loaded_batches(self) -> Iterator[tuple[tuple[Indices, float], Batch]]:
        planned, ahead = tee(self._planned_batches())
        yield from zip(planned, self._corpus.load(indices for indices, _ in ahead), strict=True)

    def _planned_batches(self) -> Iterator[tuple[Indices, float]]:
        """Each batch, with the share of the plan that lies before it."""
        # The plan has a position of its own, since a loader reads ahead of the steps.
        experiment, ahead = self._experiment, self._position.copy()
        random = np.random.default_rng(experiment.seed)
        for epoch in range(experiment.epochs):
            sample = ahead.sample(experiment.fraction, random)
            batches = ahead.owed_first(self._corpus.shuffled_batches(sample, random, experiment.batch_scale))
            ahead.visit(sample)
            for position, batch in enumerate(batches):
                yield batch, (epoch + position / len(batches)) / experiment.epochs

    def steps_for(self, seconds: float) -> Iterator[Step]:
        """The next steps, until `seconds` have passed or the experiment is `finished`."""
        pause_at, limit = monotonic() + seconds, self._experiment.seconds or float("inf")
        self.started = self.started or monotonic()
        self._report(self._share_done)
        before = monotonic()
        for (indices, share_done), batch in self._batches:
            self._position.visit(indices)
            self.steps += 1
            self.examples += len(indices)
            self.units += int(self._corpus.units[indices].sum())
            yield Step(batch, self._rate(share_done))
            now = monotonic()
            # Stop before a step that would cross the deadline.
            if now + (now - before) - self.started >= limit:
                break
            if now - self._reported >= REPORT_SECONDS:
                self._reported, self._share_done = now, max(share_done, (now - self.started) / limit)
                self._report(self._share_done)
            if now >= pause_at:
                return
            before = now
        self.finished = True

    def _rate(self, share_done: float) -> float:
        plan, rate = self._experiment.plan, self._experiment.rate
        if plan == "restart":
            return rate
        warmup = (self._steps_before + self.steps) / WARMUP_STEPS[plan]
        if plan == "carry":
            return rate * min(1, warmup)
        # A very short fit must not be all warm-up.
        return rate * min(
            1, max(warmup, share_done / FIT_WARM_SHARE), (1 - share_done) / (1 - FIT_HOLD_SHARE)
        )

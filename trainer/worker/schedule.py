"""Which batches an experiment trains on, at what rate, and when it stops."""

from collections.abc import Callable, Iterator
from time import monotonic

import numpy as np

from ...ledger.values import Experiment
from ...recipes.corpus import Corpus, Indices, least_seen
from ...recipes.training import Step

WARMUP_STEPS = 30
FIT_HOLD_SHARE = 0.3
REPORT_SECONDS = 0.25


class Schedule:
    def __init__(
        self,
        experiment: Experiment,
        corpus: Corpus,
        visits: Indices,
        steps_before: int,
        report: Callable[[float], None],
    ) -> None:
        self._experiment, self._corpus, self._report = experiment, corpus, report
        self._steps_before = steps_before
        self.visits = visits.copy()
        self.steps = self.examples = self.units = 0
        self.started = self._reported = self._share_done = 0.0
        self.finished = False
        self._batches = self._planned_batches()

    def _planned_batches(self) -> Iterator[tuple[Indices, float]]:
        """Each batch, with the share of the plan that lies before it."""
        experiment = self._experiment
        random = np.random.default_rng(experiment.seed)
        for epoch in range(experiment.epochs):
            sample = least_seen(self.visits, experiment.fraction, random)
            batches = self._corpus.shuffled_batches(sample, random, experiment.batch_scale)
            for position, batch in enumerate(batches):
                yield batch, (epoch + position / len(batches)) / experiment.epochs

    def steps_for(self, seconds: float) -> Iterator[Step]:
        """The next steps, until `seconds` have passed or the experiment is `finished`."""
        pause_at, limit = monotonic() + seconds, self._experiment.seconds or float("inf")
        self.started = self.started or monotonic()
        self._report(self._share_done)
        for batch, share_done in self._batches:
            before = monotonic()
            self.visits[batch] += 1
            self.steps += 1
            self.examples += len(batch)
            self.units += int(self._corpus.units[batch].sum())
            yield Step(self._corpus.collate(batch), self._rate(share_done))
            now = monotonic()
            # Stop before a step that would cross the deadline.
            if now + (now - before) - self.started >= limit:
                break
            if now - self._reported >= REPORT_SECONDS:
                self._reported, self._share_done = now, max(share_done, (now - self.started) / limit)
                self._report(self._share_done)
            if now >= pause_at:
                return
        self.finished = True

    def _rate(self, share_done: float) -> float:
        plan, rate = self._experiment.plan, self._experiment.rate
        if plan == "restart":
            return rate
        warmup = (self._steps_before + self.steps) / WARMUP_STEPS
        decay = (1 - share_done) / (1 - FIT_HOLD_SHARE) if plan == "fit" else 1
        return rate * min(1, warmup, decay)

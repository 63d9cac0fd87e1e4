"""Logs a change in what is observed at once, and repeats as counted spans."""

from ..ledger.events import Condition, Event, Observed, ObservedAgain
from .run import Run

SPAN_SECONDS = 600


class Observations:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._repeats = 0
        self._span_started = run.clock.elapsed()

    def note(self, condition: Condition, cause: str, detail: str) -> None:
        last = self._run.state().observation
        if last is None or (last.condition, last.cause) != (condition, cause):
            self.flush(Observed(condition=condition, cause=cause, detail=detail))
            return
        self._repeats += 1
        if self._run.clock.elapsed() - self._span_started >= SPAN_SECONDS:
            self.flush()

    def flush(self, *then: Event) -> None:
        span = [ObservedAgain(count=self._repeats)] if self._repeats else []
        if span or then:
            self._run.append(*span, *then)
        self._repeats, self._span_started = 0, self._run.clock.elapsed()

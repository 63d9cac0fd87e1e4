"""Logs a change in what is observed at once, and repeats as counted spans."""

from collections import deque

from ..ledger.events import Condition, Event, Observed, ObservedAgain
from .run import Run

SPAN_SECONDS = 600
# Every change is logged, so the way to keep a flapping device's log small is to look less often.
FLAPPING_CHANGES = 6
FLAPPING_WINDOW_SECONDS = 240
LOOK_AWAY_SECONDS = 60


class Observations:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._repeats = 0
        self._span_started = run.clock.elapsed()
        self._changes: deque[float] = deque(maxlen=FLAPPING_CHANGES)
        self._look_away_until = 0.0

    def note(self, condition: Condition, cause: str, detail: str) -> None:
        last, now = self._run.state().observation, self._run.clock.elapsed()
        if last and (last.condition, last.cause) == (condition, cause):
            self._repeats += 1
            if now - self._span_started >= SPAN_SECONDS:
                self.flush()
            return
        self.flush(Observed(condition=condition, cause=cause, detail=detail))
        self._changes.append(now)
        flapping = len(self._changes) == FLAPPING_CHANGES and now - self._changes[0] < FLAPPING_WINDOW_SECONDS
        self._look_away_until = (
            now + LOOK_AWAY_SECONDS if flapping and condition in ("busy", "unknown") else 0
        )

    def looking_away(self) -> bool:
        return self._run.clock.elapsed() < self._look_away_until

    def round_begins(self) -> None:
        self._changes.clear()
        self.flush()

    def flush(self, *then: Event) -> None:
        span = [ObservedAgain(count=self._repeats)] if self._repeats else []
        if span or then:
            self._run.append(*span, *then)
        self._repeats, self._span_started = 0, self._run.clock.elapsed()

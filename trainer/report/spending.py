"""Where the time between a log's first and last events went."""

from collections import defaultdict
from enum import StrEnum

from ...ledger import events as ev
from ...ledger.records import Record
from ...projections.state import State


class Use(StrEnum):
    INSTALLED = "Training that was installed"
    NOT_INSTALLED = "Training that was held or rejected"
    CUT_SHORT = "Training that was cut short"
    OPEN = "Training that has not ended"
    RESTING = "Resting between rounds"
    OTHERS = "In use by others"
    CHECKING = "Waiting for it to stay idle"
    UNREADABLE = "Device unreadable"
    QUEUED = "In the scheduler's queue"
    HOURS = "Outside the allowed hours"
    PAUSED = "Paused"
    NO_CONTROLLER = "No controller"


TRAINING = (Use.INSTALLED, Use.NOT_INSTALLED, Use.CUT_SHORT, Use.OPEN)
_WAITS = {"busy": Use.OTHERS, "idle": Use.CHECKING, "unknown": Use.UNREADABLE, "hours": Use.HOURS}


class Spending:
    """Each gap between two events goes to what the run was doing in the state before it."""

    def __init__(self, first: State) -> None:
        self._seconds = defaultdict[Use, float](float)
        # Since the last event that proves a controller alive. If it has died, nobody knows when.
        self._unwitnessed = defaultdict[Use, float](float)
        self._since, self._use = first.at, _use(first)

    def add(self, record: Record, after: State) -> None:
        event = record.event
        jump = event.seconds if event.kind == "clock_jumped" else 0
        self._unwitnessed[self._use] += max(0, record.at - self._since - jump)
        self._since, self._use = record.at, _use(after)
        died = _follows_a_death(event, after)
        if died or not (event.kind == "controller_started" or vars(event).get("user")):
            for use, seconds in self._unwitnessed.items():
                self._seconds[Use.NO_CONTROLLER if died else use] += seconds
            self._unwitnessed.clear()
        if isinstance(event, ev.Ending):
            self._seconds[_use_by_outcome(event)] += self._seconds.pop(Use.OPEN, 0)

    def seconds(self) -> dict[Use, float]:
        totals = {use: self._seconds[use] + self._unwitnessed[use] for use in Use}
        return {use: seconds for use, seconds in totals.items() if seconds}

    def training_seconds(self) -> float:
        return sum(self._seconds[use] for use in TRAINING)


def _follows_a_death(event: ev.Event, state: State) -> bool:
    if event.kind == "controller_started":
        # A fit has a process of its own, and a controller may start while it trains.
        return not (state.phase == "working" and state.open_attempt.round is None)
    return event.kind == "abandoned" and event.reason == "controller_lost"


def _use(state: State) -> Use:
    attempt = state.attempt
    trains = attempt and attempt.reservation.kind in ("round_reserved", "fit_reserved")
    if attempt and trains and state.phase not in ("uncertain", "resolved"):
        return Use.QUEUED if attempt.job_id and not attempt.job_started else Use.OPEN
    if state.controller != "started":
        return Use.NO_CONTROLLER
    if state.paused:
        return Use.PAUSED
    return _WAITS.get(state.observation.condition, Use.RESTING) if state.observation else Use.RESTING


def _use_by_outcome(ending: ev.Ending) -> Use:
    if isinstance(ending, ev.Installed):
        return Use.INSTALLED
    return Use.NOT_INSTALLED if isinstance(ending, ev.Held | ev.Rejected) else Use.CUT_SHORT

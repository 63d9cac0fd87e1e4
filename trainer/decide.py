"""The controller's next action, as a pure function of the state and of what has been seen.

`decide` asks for each fact only when it needs it, so its order is the order of a step: an open
attempt, markers and pauses, an owed acknowledgement, the inputs, cooldown, retention, storage,
the device, and a round.
"""

from dataclasses import dataclass
from enum import Enum, auto

from ..ledger import events as ev
from ..ledger.values import MAX_SEED, Case, Reading
from ..projections.retention import prunable
from ..projections.standing import operator_needed
from ..projections.state import State
from ..projections.status import clock_time, cooldown_detail, marker_detail, review_detail
from .files.storage import Storage, shortage
from .hours import outside_hours
from .plans import next_seed, plan_round

DISPLACED_ROUNDS_TOLERATED = 3
MOST_IDLE_DOUBLINGS = 6


@dataclass(frozen=True)
class Inputs:
    config_sha256: str
    live_sha256: str
    recipe_sources: dict[str, str]
    case: Case | None
    hint_sha256: str | None
    """None while the case awaits review, when the data is not looked at."""

    @property
    def awaiting_review(self) -> Case | None:
        return self.case if self.case and not self.case.reviewed else None


@dataclass(frozen=True)
class Seen:
    """None means not looked at in this step."""

    now: float
    markers: dict[str, str]
    inputs: Inputs | None = None
    unsafe_paths: frozenset[str] | None = None
    storage: Storage | None = None
    reading: Reading | None = None
    batches: int | None = None
    """How many the data makes; known once it is prepared."""
    new_examples: int | None = None


class Do(Enum):
    SETTLE = auto()
    FINISH_PRUNING = auto()
    RUN_HOOKS = auto()
    ACKNOWLEDGE = auto()
    READ_INPUTS = auto()
    ADOPT_RECIPE = auto()
    ADOPT_WEIGHTS = auto()
    CHECK_FOLDERS = auto()
    MEASURE_STORAGE = auto()
    PROBE = auto()
    PREPARE_DATA = auto()
    COUNT_NEWS = auto()


@dataclass(frozen=True)
class Append:
    event: ev.Event


@dataclass(frozen=True)
class Prune:
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Train:
    """A round. It may be known from the start to end without training."""

    reservation: ev.RoundReserved
    skip: ev.Deferred | ev.BelowThreshold | None = None


@dataclass(frozen=True)
class Wait:
    """`condition` is None where the log already holds the reason."""

    detail: str
    condition: ev.Condition | None = None
    cause: str = ""
    seconds: float = 1


@dataclass(frozen=True)
class Stop:
    detail: str


Action = Do | Append | Prune | Train | Wait | Stop


def decide(state: State, seen: Seen) -> Action:
    return (
        _unfinished(state)
        or _held_back(state, seen)
        or _news(state, seen)
        or _cooldown(state, seen)
        or _room(state, seen)
        or _admission(state, seen)
    )


def _unfinished(state: State) -> Action | None:
    if state.phase == "pruning":
        return Do.FINISH_PRUNING
    if state.attempt and state.phase != "uncertain":
        return Do.SETTLE
    return Do.RUN_HOOKS if state.hooks_due else None


def _held_back(state: State, seen: Seen) -> Action | None:
    if stop := seen.markers.get("STOP"):
        return Stop(marker_detail(stop))
    if need := operator_needed(state):
        return Wait(need)
    if pause := seen.markers.get("PAUSE"):
        return Wait(marker_detail(pause), "marker", pause)
    if until := state.pace.paused_until:
        return (
            Wait(f"paused until {clock_time(until)}") if seen.now < until else Append(ev.Resumed(user=None))
        )
    if state.pace.pause:
        return _room(state, seen) or Append(ev.Resumed(user=None))
    return None


def _news(state: State, seen: Seen) -> Action | None:
    if state.data.unacknowledged:
        return Do.ACKNOWLEDGE
    if seen.inputs is None:
        return Do.READ_INPUTS
    if seen.inputs.recipe_sources != state.recipe.sources:
        return Do.ADOPT_RECIPE
    if seen.inputs.live_sha256 != state.installed.sha256:
        return Do.ADOPT_WEIGHTS
    if seen.inputs.case != state.data.case:
        return Append(ev.PriorityChanged(case=seen.inputs.case))
    if seen.inputs.hint_sha256 not in (None, state.data.hint_sha256) and seen.batches is None:
        # Preparing logs the change, once the new data has proved readable.
        return _room(state, seen) or Do.PREPARE_DATA
    return None


def _cooldown(state: State, seen: Seen) -> Action | None:
    remaining = state.pace.cooldown_until - seen.now
    if remaining <= 0:
        return None
    if state.observation and state.observation.condition == "blocked":
        # The inputs were just read without complaint, and a back-off may last for days.
        return Append(ev.Observed(condition="clear", cause="", detail="the inputs are in order again"))
    return Wait(cooldown_detail(state), seconds=min(remaining, 1))


def _room(state: State, seen: Seen) -> Action | None:
    if prunable(state):
        if seen.unsafe_paths is None:
            return Do.CHECK_FOLDERS
        if paths := prunable(state, seen.unsafe_paths):
            return Prune(paths)
    if seen.storage is None:
        return Do.MEASURE_STORAGE
    if lack := shortage(state, seen.storage):
        return Wait(lack[1], "storage", lack[0])
    return None


def _admission(state: State, seen: Seen) -> Action:
    if next_seed(state) > MAX_SEED:
        return Wait(
            f"seed + round would pass {MAX_SEED}; start a new run from the weights", "blocked", "seed"
        )
    if outside := outside_hours(state.policy.hours, seen.now):
        return Wait(outside, "hours")
    reading = seen.reading
    if reading is None:
        return Do.PROBE
    if reading.verdict != "idle":
        return Wait(reading.detail, reading.verdict, reading.cause)
    assert seen.inputs
    if case := seen.inputs.awaiting_review:
        detail = review_detail(case.id)
        deferred = ev.Deferred(
            round=state.pace.next_round, wall_seconds=0, reason="awaiting_review", detail=detail
        )
        # The data is not looked at, and the plan is never run.
        return Train(_reservation(state, reading, batches=1), deferred)
    if seen.batches is None:
        return Do.PREPARE_DATA
    if (threshold := state.policy.min_new_examples) and not state.data.case:
        if seen.new_examples is None:
            return Do.COUNT_NEWS
        if seen.new_examples < threshold:
            detail = (
                f"{seen.new_examples:,} examples are new or relabelled; min_new_examples is {threshold:,}"
            )
            below = ev.BelowThreshold(
                round=state.pace.next_round, wall_seconds=0, reason="too_little_new_data", detail=detail
            )
            return Train(_reservation(state, reading, seen.batches), below)
    if reading.idle_seconds < (needed := idle_seconds_needed(state)):
        detail = f"{reading.detail}; a round starts once it has been for {needed:g} s"
        return Wait(detail, "idle", reading.device, min(1, needed - reading.idle_seconds + 0.01))
    return Train(_reservation(state, reading, seen.batches))


def _reservation(state: State, reading: Reading, batches: int) -> ev.RoundReserved:
    working = state.learning.working
    return ev.RoundReserved(
        round=state.pace.next_round,
        proposed_parent_sha256=state.installed.sha256,
        config_sha256=state.config_sha256,
        experiment=plan_round(state, batches),
        state_sha256=working.sha256 if working else None,
        reading=reading,
        case=state.data.case,
    )


def idle_seconds_needed(state: State) -> float:
    """Where round after round is displaced before it finishes, only longer gaps are worth taking."""
    if state.policy.placement == "slurm":
        return 0
    doublings = min(max(0, state.pace.displaced_streak - DISPLACED_ROUNDS_TOLERATED), MOST_IDLE_DOUBLINGS)
    return max(state.policy.idle_seconds, 1) * 2**doublings if doublings else state.policy.idle_seconds


def interruption(state: State, markers: dict[str, str], now: float) -> tuple[ev.PreemptionReason, str] | None:
    """Why the open round must end, apart from a stop and from anything on its device."""
    if "PAUSE" in markers:
        return "pause", f"{markers['PAUSE']} asks to pause"
    if state.pace.paused_until:
        return "pause", f"paused until {clock_time(state.pace.paused_until)}"
    if state.attempt and isinstance(state.attempt.reservation, ev.FitReserved):
        return None  # a controller follows a fit's job once its owner has died, and a fit keeps no hours
    outside = outside_hours(state.policy.hours, now)
    return ("hours", outside) if outside else None

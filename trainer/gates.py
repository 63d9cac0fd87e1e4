"""Whether a candidate may be installed. Pure."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from ..ledger.events import FloorMoved, RoundReserved
from ..ledger.values import ROUNDING, Metric, Trial, Value
from ..projections.state import State

FALSE_GAIN_CHANCE = 0.05
PROGRESS_IN_NOISES = 0.5


class Gates(Value):
    metric: Metric
    floor: float
    carrying: bool
    """A candidate must prove a gain, and one that improves below the floor is held."""
    priority: bool = False


@dataclass(frozen=True)
class Reject:
    reason: Literal["first_dev_loss", "later_dev_loss", "below_floor"]
    detail: str


@dataclass(frozen=True)
class Hold:
    reason: Literal["unproven", "below_floor", "awaiting_approval"]
    detail: str


def gates_of(state: State) -> Gates:
    reservation = state.attempt and state.attempt.reservation
    return Gates(
        metric=state.recipe.metric,
        floor=state.floor,
        carrying=state.policy.plan == "carry",
        priority=isinstance(reservation, RoundReserved) and reservation.case is not None,
    )


def judge(gates: Gates, trial: Trial) -> Reject | Hold | None:
    """None means install."""
    metric, places = gates.metric, gates.metric.decimals
    gains = list(map(metric.gain, trial.before, trial.after))
    if gains[0] < -metric.tolerance - ROUNDING:
        detail = f"lost {-gains[0]:.{places}f} on the first dev set; {metric.tolerance:g} is allowed"
        return Reject("first_dev_loss", detail)
    for number, gain in enumerate(gains[1:], 2):
        if gain < -ROUNDING:
            detail = f"lost {-gain:.{places}f} on dev set {number}, which may lose nothing"
            return Reject("later_dev_loss", detail)
    if not metric.reaches(gates.floor, trial.after[0]):
        detail = f"{trial.after[0]:.{places}f} is short of the floor of {gates.floor:.{places}f}"
        if gates.carrying and gains[0] > 0:
            return Hold("below_floor", f"improving, but {detail}")
        return Reject("below_floor", detail)
    if gates.carrying and not (gates.priority or trial.extension):
        needed = gains_needed(trial)
        if not any(gain > least + ROUNDING for gain, least in zip(gains, needed, strict=True)):
            detail = f"gained {gains[0]:+.{places}f}; the noise asks for more than {needed[0]:+.{places}f}"
            return Hold("unproven", detail)
    return None


def gains_needed(trial: Trial) -> list[float]:
    """One-sided, with the chance of a false gain shared among the dev sets."""
    z = NormalDist().inv_cdf(1 - FALSE_GAIN_CHANCE / len(trial.noise))
    return [z * noise for noise in trial.noise]


def made_progress(state: State, trial: Trial) -> bool:
    """Whether the candidate beats the best that made progress, by a part of its noise."""
    best = state.learning.best
    if best is None:
        return True
    gains = map(state.recipe.metric.gain, best, trial.after)
    return any(
        gain > PROGRESS_IN_NOISES * noise + ROUNDING for gain, noise in zip(gains, trial.noise, strict=True)
    )


def risen_floor(metric: Metric, floor: float, score: float) -> float:
    under = metric.floor_under(score)
    return under if metric.gain(floor, under) > 0 else floor


def floor_moves(state: State, score: float, *, rolled_back: bool = False) -> list[FloorMoved]:
    """How the floor follows newly live weights. A rollback takes it back, but not past the config's."""
    if not state.policy.floor_rises:
        return []
    metric = state.recipe.metric
    undone = rolled_back and not metric.reaches(state.floor, score)
    floor = risen_floor(metric, state.policy.floor if undone else state.floor, score)
    return [FloorMoved(floor=floor)] if floor != state.floor else []

"""The counter, the streaks, the cooldown, and the pauses that outcomes cause."""

from ..ledger import events as ev
from ..ledger.policy import YEAR_SECONDS
from .state import Pace, Pause, State

STREAK_LIMIT = 3
LONGEST_REST_AFTER_SKIPS_SECONDS = 3600


def evolve_pace(state: State, at: float, event: ev.Event) -> Pace:
    """`state.learning` must already include `event`, since a plateau lengthens the cooldown."""
    pace = state.pace
    # The rest that is left never grows, even where a jump of the clock and its event have come apart.
    latest = at + max(0, pace.cooldown_until - state.at)
    if at < state.at and not isinstance(event, ev.ClockJumped):
        pace = pace.but(cooldown_until=min(pace.cooldown_until, latest))
    match event:
        case ev.RoundReserved():
            return pace.but(last_seed=event.experiment.seed)
        case ev.FitReserved():
            return pace.but(next_fit=event.fit + 1)
        case ev.RolledBack():
            return pace.but(pause=Pause(cause="rollback", detail="the weights were rolled back"))
        case ev.Ending() if event.round is not None:
            return _after_round(state, at, event)
        case ev.Resumed(user=None):
            # The controller lifts only what has run out; an operator may just have set another.
            return pace.but(
                pause=None, paused_until=pace.paused_until if (pace.paused_until or 0) > at else None
            )
        case ev.Resumed():
            return pace.but(
                pause=None, paused_until=None, abandoned_streak=0, diverged_streak=0, disk_full_streak=0
            )
        case ev.PausedUntil():
            return pace.but(paused_until=event.until)
        case ev.ClockJumped():
            paused_until = pace.paused_until and pace.paused_until + event.seconds
            cooldown_until = min(pace.cooldown_until + event.seconds, latest)
            return pace.but(cooldown_until=cooldown_until, paused_until=paused_until)
        case ev.AcknowledgementFailed():
            return pace.but(pause=Pause(cause="acknowledgement", detail=event.detail))
        case (
            ev.DataChanged()
            | ev.PriorityChanged()
            | ev.Reconfigured()
            | ev.RecipeChanged()
            | ev.WeightsAdopted()
            | ev.Installed()
            | ev.ApprovalDeclined()
        ):
            # News ends a back-off, but not the ordinary rest.
            rested = min(pace.cooldown_until, at + _rest_seconds(state, pace))
            return pace.but(cooldown_until=rested, skipped_streak=0)
        case _:
            return pace


def _after_round(state: State, at: float, ending: ev.Ending) -> Pace:
    pace = state.pace
    failure = ending.reason if isinstance(ending, ev.Failed) else None
    completed = isinstance(ending, ev.Installed | ev.Held | ev.Rejected)
    lost = isinstance(ending, ev.Abandoned) and ending.reason == "controller_lost"
    preempted = isinstance(ending, ev.Preempted)
    displaced = isinstance(ending, ev.Preempted) and ending.reason in ("busy", "unknown")
    skipped = isinstance(ending, ev.BelowThreshold | ev.Deferred) and ending.reason != "lease_lost"
    pace = pace.but(
        skipped_streak=pace.skipped_streak + 1 if skipped else 0,
        displaced_streak=0 if completed else pace.displaced_streak + displaced,
        last_preempted_round=ending.round if preempted else pace.last_preempted_round,
        next_round=pace.next_round + 1,
        reject_streak=_reject_streak(pace.reject_streak, ending),
        abandoned_streak=pace.abandoned_streak + 1 if lost else 0,
        diverged_streak=0 if completed else pace.diverged_streak + (failure == "diverged"),
        disk_full_streak=0 if completed else pace.disk_full_streak + (failure == "disk_full"),
    )
    rest = _rest_seconds(state, pace)
    if skipped:
        # Only news can change the answer, and news ends the rest; asking often would just fill the log.
        rest = max(rest, min(rest * 2 ** min(pace.skipped_streak - 1, 32), LONGEST_REST_AFTER_SKIPS_SECONDS))
    if state.on_plateau and completed:
        doublings = min(state.learning.stale_rounds - state.policy.patience, 32)
        rest = max(rest, min(state.policy.backoff_seconds * 2**doublings, YEAR_SECONDS))
    return pace.but(cooldown_until=at + rest, pause=_pause(state, pace, ending))


def _reject_streak(streak: int, ending: ev.Ending) -> int:
    if isinstance(ending, ev.Rejected):
        return streak + 1
    return 0 if isinstance(ending, ev.Installed | ev.Held | ev.BelowThreshold) else streak


def _rest_seconds(state: State, pace: Pace) -> float:
    if pace.reject_streak >= STREAK_LIMIT:
        return max(state.policy.cooldown_seconds, state.policy.reject_cooldown_seconds)
    return state.policy.cooldown_seconds


def _pause(state: State, pace: Pace, ending: ev.Ending) -> Pause | None:
    if pace.abandoned_streak >= STREAK_LIMIT:
        return Pause(cause="abandoned", detail="three rounds in a row were lost with their controller")
    if not isinstance(ending, ev.Failed):
        return None
    if ending.reason == "diverged" and state.policy.plan == "carry":
        if pace.diverged_streak < STREAK_LIMIT:
            return None
        return Pause(cause="diverged", detail="training diverged three times in a row")
    # Free space does not show a quota, so waiting for room is not tried for ever.
    cause = "disk_full" if ending.reason == "disk_full" and pace.disk_full_streak < STREAK_LIMIT else "failed"
    return Pause(cause=cause, detail=f"round {ending.round} failed: {ending.detail}")

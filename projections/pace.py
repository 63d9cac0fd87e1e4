"""The counter, the streaks, the cooldown, and the pauses that outcomes cause."""

from ..ledger import events as ev
from ..ledger.policy import YEAR_SECONDS
from .state import Pause, State

STREAK_LIMIT = 3
LONGEST_REST_AFTER_SKIPS_SECONDS = 3600

_News = (
    ev.DataChanged
    | ev.PriorityChanged
    | ev.Reconfigured
    | ev.RecipeChanged
    | ev.WeightsAdopted
    | ev.ApprovalDeclined
)


def reject_streak_after(streak: int, outcome: str) -> int:
    if outcome == "rejected":
        return streak + 1
    return 0 if outcome in ("installed", "held", "below_threshold") else streak


def limit_rest(state: State, at: float, jump_seconds: float = 0) -> None:
    """The rest that is left never grows, even where a jump of the clock and its event have come apart."""
    until = state.pace.cooldown_until
    state.pace.cooldown_until = min(until + jump_seconds, at + max(0, until - state.at))


def _follow_clock(state: State, event: ev.ClockJumped, at: float) -> None:
    limit_rest(state, at, event.seconds)
    if state.pace.paused_until:
        state.pace.paused_until += event.seconds


def _reserve_round(state: State, event: ev.RoundReserved, at: float) -> None:
    state.pace.last_seed = event.experiment.seed


def _reserve_fit(state: State, event: ev.FitReserved, at: float) -> None:
    state.pace.next_fit = event.fit + 1


def _roll_back(state: State, event: ev.RolledBack, at: float) -> None:
    state.pace.pause = Pause(cause="rollback", detail="the weights were rolled back")


def _fail_to_acknowledge(state: State, event: ev.AcknowledgementFailed, at: float) -> None:
    state.pace.pause = Pause(cause="acknowledgement", detail=event.detail)


def _pause_until(state: State, event: ev.PausedUntil, at: float) -> None:
    state.pace.paused_until = event.until


def _resume(state: State, event: ev.Resumed, at: float) -> None:
    pace = state.pace
    pace.pause = None
    # The controller lifts only what has run out; an operator may just have set another.
    if event.user is not None or (pace.paused_until or 0) <= at:
        pace.paused_until = None
    if event.user is not None:
        pace.abandoned_streak = pace.diverged_streak = pace.disk_full_streak = 0


def _hear_news(state: State, event: _News | ev.Installed, at: float) -> None:
    """News ends a back-off, but not the ordinary rest."""
    state.pace.cooldown_until = min(state.pace.cooldown_until, at + _rest_seconds(state))
    state.pace.skipped_streak = 0


def _import_round(state: State, event: ev.OldRound, at: float) -> None:
    pace = state.pace
    pace.next_round = max(pace.next_round, event.round + 1)
    if event.seed is not None:
        pace.last_seed = max(pace.last_seed, event.seed)


def _import_counter(state: State, event: ev.RunImported, at: float) -> None:
    pace = state.pace
    pace.next_round, pace.reject_streak = event.next_round, event.reject_streak
    pace.last_seed = max(pace.last_seed, event.last_seed)
    pace.cooldown_until = max(pace.cooldown_until, min(event.cooldown_until, at + _rest_seconds(state)))


def _end_round(state: State, event: ev.Terminal, at: float) -> None:
    # An imported round moved the counter when it arrived.
    if state.open_attempt.reservation.kind != "round_reserved":
        return
    pace, kind = state.pace, event.kind
    reason = None if event.kind == "installed" or event.kind == "rolled_back" else event.reason
    completed = kind in ("installed", "held", "rejected")
    skipped = reason in ("too_little_new_data", "awaiting_review")
    pace.next_round += 1
    pace.reject_streak = reject_streak_after(pace.reject_streak, kind)
    pace.skipped_streak = pace.skipped_streak + 1 if skipped else 0
    pace.abandoned_streak = pace.abandoned_streak + 1 if reason == "controller_lost" else 0
    if completed:
        pace.displaced_streak = pace.diverged_streak = pace.disk_full_streak = 0
    else:
        pace.displaced_streak += reason in ("busy", "unknown")
        pace.diverged_streak += reason == "diverged"
        pace.disk_full_streak += reason == "disk_full"
    if kind == "preempted":
        pace.last_preempted_round = event.round

    rest = _rest_seconds(state)
    if skipped:
        # Only news can change the answer, and news ends the rest; asking often would just fill the log.
        rest = max(rest, min(rest * 2 ** min(pace.skipped_streak - 1, 32), LONGEST_REST_AFTER_SKIPS_SECONDS))
    if completed and state.on_plateau:
        doublings = min(state.learning.stale_rounds - state.policy.patience, 32)
        rest = max(rest, min(state.policy.backoff_seconds * 2**doublings, YEAR_SECONDS))
    pace.cooldown_until = at + rest
    pace.pause = None if completed else _pause(state, event)


def _rest_seconds(state: State) -> float:
    if state.pace.reject_streak >= STREAK_LIMIT:
        return max(state.policy.cooldown_seconds, state.policy.reject_cooldown_seconds)
    return state.policy.cooldown_seconds


def _pause(state: State, ending: ev.Terminal) -> Pause | None:
    pace = state.pace
    if pace.abandoned_streak >= STREAK_LIMIT:
        return Pause(cause="abandoned", detail="three rounds in a row were lost with their controller")
    if ending.kind != "failed":
        return None
    if ending.reason == "diverged" and state.policy.plan == "carry":
        if pace.diverged_streak < STREAK_LIMIT:
            return None
        return Pause(cause="diverged", detail="training diverged three times in a row")
    # Free space does not show a quota, so waiting for room is not tried for ever.
    cause = "disk_full" if ending.reason == "disk_full" and pace.disk_full_streak < STREAK_LIMIT else "failed"
    return Pause(cause=cause, detail=f"round {ending.round} failed: {ending.detail}")


STEPS = (
    _follow_clock,
    _reserve_round,
    _reserve_fit,
    _roll_back,
    _fail_to_acknowledge,
    _pause_until,
    _resume,
    _hear_news,
    _import_round,
    _import_counter,
    _end_round,
)

"""Which event may follow which.

    settled -> reserved -> working -> installing -> settled      a round or a fit
    settled -> reserved ------------> installing -> settled      a rollback or an approval
    settled -> pruning -> settled

An attempt can end early from `reserved` or `working`. Once the install is intended it can only be
completed, or go through `uncertain` and `resolved`, where an operator decides. A round that an import
finds open begins in `uncertain`.
"""

from ..ledger import events as ev
from .state import Phase, State
from .steps import Contradiction

_EARLY_ENDINGS: dict[str, Phase] = dict.fromkeys(("deferred", "failed", "preempted", "abandoned"), "settled")
_INSTALLS: dict[str, Phase] = {"installed": "settled", "rolled_back": "settled"}

TRANSITIONS: dict[Phase, dict[str, Phase]] = {
    "settled": {
        "round_reserved": "reserved",
        "fit_reserved": "reserved",
        "rollback_reserved": "reserved",
        "approval_reserved": "reserved",
        "approval_declined": "settled",
        "prune_intended": "pruning",
        "recipe_changed": "settled",
        "priority_changed": "settled",
        "acknowledged": "settled",
        "acknowledgement_failed": "settled",
        "reconfigured": "settled",
        "weights_adopted": "settled",
        "floor_moved": "settled",
        "data_changed": "settled",
        "round_imported": "settled",
        "open_round_imported": "uncertain",
        "run_imported": "settled",
    },
    "reserved": {
        "worker_started": "working",
        "install_intended": "installing",
        "below_threshold": "settled",
        "found_uncertain": "uncertain",
        **_EARLY_ENDINGS,
    },
    "working": {
        "job_submitted": "working",
        "job_started": "working",
        "install_intended": "installing",
        "rejected": "settled",
        "held": "settled",
        # The worker may find other weights than the proposed parent.
        "weights_adopted": "working",
        "floor_moved": "working",
        "found_uncertain": "uncertain",
        **_EARLY_ENDINGS,
    },
    "installing": {"found_uncertain": "uncertain", **_INSTALLS},
    "uncertain": {"resolved": "resolved", "round_imported": "settled", "run_imported": "uncertain"},
    "resolved": {"abandoned": "settled", "found_uncertain": "uncertain", **_INSTALLS},
    "pruning": {"pruned": "settled"},
}

ANY_TIME = frozenset(
    {
        "controller_started",
        "controller_stopped",
        "clock_jumped",
        "observed",
        "observed_again",
        "marker_set",
        "paused_until",
        "resumed",
        "weights_pinned",
        "folder_released",
        "hook_ran",
    }
)


def phases_after(kind: str) -> dict[Phase, Phase]:
    """The phases in which such an event may happen, each with the one that it leads to."""
    if kind in ANY_TIME:
        return {phase: phase for phase in TRANSITIONS}
    return {phase: after[kind] for phase, after in TRANSITIONS.items() if kind in after}


def _check_round(state: State, event: ev.RoundReserved, at: float) -> None:
    pace = state.pace
    if event.round != pace.next_round:
        raise Contradiction(f"names round {event.round}, but the next is {pace.next_round}")
    if event.experiment.seed <= pace.last_seed:
        raise Contradiction(f"does not move past seed {pace.last_seed}")
    if pace.pause:
        raise Contradiction("happened while the run was paused")
    if owed := state.data.unacknowledged:
        raise Contradiction(f"happened before case {owed.case} was acknowledged")


def _check_config(state: State, event: ev.RoundReserved | ev.FitReserved, at: float) -> None:
    if event.config_sha256 != state.config_sha256:
        raise Contradiction("names another config than the run's")


def _check_receipt(state: State, event: ev.Acknowledged | ev.AcknowledgementFailed, at: float) -> None:
    if event.receipt != state.data.unacknowledged:
        raise Contradiction("names a receipt that is not owed")


def _check_approval(state: State, event: ev.ApprovalReserved, at: float) -> None:
    waiting = state.awaiting_approval
    if not waiting or waiting.trial.candidate_sha256 != event.target_sha256:
        raise Contradiction("names a candidate that is not waiting")


def _check_job(state: State, event: ev.JobSubmitted, at: float) -> None:
    if state.open_attempt.job_id:
        raise Contradiction(f"would give {state.open_attempt.name} a second job")


def _check_intent(state: State, event: ev.InstallIntended, at: float) -> None:
    attempt, trial, sha256 = state.open_attempt, event.trial, event.weights.sha256
    reservation = attempt.reservation
    if reservation.kind == "rollback_reserved":
        fits = trial is None and sha256 == reservation.target_sha256
    elif reservation.kind == "approval_reserved":
        fits = trial is not None and sha256 == reservation.target_sha256
    else:
        fits = (
            attempt.worker is not None
            and trial is not None
            and (trial.candidate_sha256, trial.actual_parent_sha256) == (sha256, event.parent_sha256)
        )
    if not fits:
        raise Contradiction(f"names weights that {attempt.name} did not produce")


def _check_ending(state: State, event: ev.Ending, at: float) -> None:
    if event.round != state.open_attempt.round:
        raise Contradiction(f"does not belong to {state.open_attempt.name}")


def _check_install(state: State, event: ev.Installed | ev.RolledBack, at: float) -> None:
    intent, trial = state.open_attempt.intent, event.trial if event.kind == "installed" else None
    if not intent or (intent.weights, intent.trial) != (event.weights, trial):
        raise Contradiction("differs from the install that was intended")


def _check_resumption(state: State, event: ev.Resumed, at: float) -> None:
    if state.phase == "uncertain":
        raise Contradiction(f"would step over {state.open_attempt.name}, which is unresolved")


def _check_release(state: State, event: ev.FolderReleased, at: float) -> None:
    if event.round not in state.holdings.failed_rounds:
        raise Contradiction(f"names round {event.round}, which holds no failure's evidence")


def _check_old_round(state: State, event: ev.OldRound, at: float) -> None:
    if attempt := state.attempt:
        if not attempt.is_imported or attempt.round != event.round:
            raise Contradiction(f"would step over {attempt.name}, which is unresolved")
    elif event.round < state.pace.next_round:
        raise Contradiction(f"names round {event.round}, but the next is {state.pace.next_round}")


def _check_old_counter(state: State, event: ev.RunImported, at: float) -> None:
    if event.next_round < state.pace.next_round:
        raise Contradiction(f"would turn the counter back from {state.pace.next_round}")
    if state.attempt and not state.attempt.is_imported:
        raise Contradiction(f"would step over {state.attempt.name}, which is unresolved")


STEPS = (
    _check_round,
    _check_config,
    _check_receipt,
    _check_approval,
    _check_job,
    _check_intent,
    _check_ending,
    _check_install,
    _check_resumption,
    _check_release,
    _check_old_round,
    _check_old_counter,
)

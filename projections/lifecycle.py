"""Which event may follow which.

    settled -> reserved -> working -> installing -> settled      a round or a fit
    settled -> reserved ------------> installing -> settled      a rollback or an approval
    settled -> pruning -> settled

An attempt can end early from `reserved` or `working`. Once the install is intended it can only be
completed, or go through `uncertain` and `resolved`, where an operator decides.
"""

from typing import assert_never

from ..ledger import events as ev
from ..ledger.errors import CorruptLog
from ..ledger.records import Record
from .state import Attempt, Phase, State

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
    "uncertain": {"resolved": "resolved"},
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


def next_phase(state: State, record: Record) -> Phase:
    kind = record.event.kind
    phase = state.phase if kind in ANY_TIME else TRANSITIONS[state.phase].get(kind)
    if phase is None:
        raise CorruptLog(record.seq, f"{kind} cannot happen while the run is {state.phase}")
    if problem := _contradiction(state, record.event):
        raise CorruptLog(record.seq, f"{kind} {problem}")
    return phase


def _contradiction(state: State, event: ev.Event) -> str | None:
    match event:
        case ev.RoundReserved() if event.round != state.pace.next_round:
            return f"names round {event.round}, but the next is {state.pace.next_round}"
        case ev.RoundReserved() if event.experiment.seed <= state.pace.last_seed:
            return f"does not move past seed {state.pace.last_seed}"
        case ev.RoundReserved() if state.pace.pause:
            return "happened while the run was paused"
        case ev.RoundReserved() if state.data.unacknowledged:
            return f"happened before case {state.data.unacknowledged.case} was acknowledged"
        case ev.Acknowledged() | ev.AcknowledgementFailed() if event.receipt != state.data.unacknowledged:
            return "names a receipt that is not owed"
        case ev.ApprovalReserved() if not (
            state.awaiting_approval and state.awaiting_approval.trial.candidate_sha256 == event.target_sha256
        ):
            return "names a candidate that is not waiting"
        case ev.JobSubmitted() if state.open_attempt.job_id:
            return f"would give {state.open_attempt.name} a second job"
        case ev.RoundReserved() | ev.FitReserved() if event.config_sha256 != state.config_sha256:
            return "names another config than the run's"
        case ev.InstallIntended():
            return _intent_contradiction(state.open_attempt, event)
        case ev.Ending():
            return _ending_contradiction(state.open_attempt, event)
        case ev.Resumed() if state.phase == "uncertain":
            return f"would step over {state.open_attempt.name}, which is unresolved"
        case ev.FolderReleased() if event.round not in state.holdings.failed_rounds:
            return f"names round {event.round}, which holds no failure's evidence"
        case _:
            return None


def _intent_contradiction(attempt: Attempt, intent: ev.InstallIntended) -> str | None:
    match reservation := attempt.reservation:
        case ev.RollbackReserved():
            fits = intent.trial is None and intent.weights.sha256 == reservation.target_sha256
        case ev.ApprovalReserved():
            fits = intent.trial is not None and intent.weights.sha256 == reservation.target_sha256
        case ev.RoundReserved() | ev.FitReserved():
            trial = intent.trial
            fits = (
                attempt.worker is not None
                and trial is not None
                and trial.candidate_sha256 == intent.weights.sha256
                and trial.actual_parent_sha256 == intent.parent_sha256
            )
        case _:
            assert_never(reservation)
    return None if fits else f"names weights that {attempt.name} did not produce"


def _ending_contradiction(attempt: Attempt, ending: ev.Ending) -> str | None:
    if ending.round != attempt.round:
        return f"does not belong to {attempt.name}"
    if isinstance(ending, ev.Installed | ev.RolledBack):
        trial = ending.trial if isinstance(ending, ev.Installed) else None
        if not attempt.intent or (attempt.intent.weights, attempt.intent.trial) != (ending.weights, trial):
            return "differs from the install that was intended"
    return None

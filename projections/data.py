"""Which data is current, which the installed weights have seen, and what priority work is owed."""

from ..ledger import events as ev
from ..ledger.values import Receipt
from .state import State


def _take_snapshot(state: State, event: ev.WorkerStarted | ev.DataChanged, at: float) -> None:
    data = state.data
    data.generation_sha256 = event.generation_sha256
    data.hint_sha256, data.export = event.hint_sha256, event.export


def _change_source(state: State, event: ev.Reconfigured, at: float) -> None:
    if event.policy.data != state.policy.data:
        state.data.export = None


def _install(state: State, event: ev.Installed, at: float) -> None:
    if not event.trial.news_left:
        state.data.trained_generation_sha256 = event.trial.generation_sha256


def _change_case(state: State, event: ev.PriorityChanged, at: float) -> None:
    state.data.case = event.case


def _owe_receipt(state: State, event: ev.Installed | ev.Held | ev.Rejected, at: float) -> None:
    reservation = state.open_attempt.reservation
    if reservation.kind == "round_reserved" and reservation.case:
        state.data.unacknowledged = Receipt(
            case=reservation.case.id,
            revision=reservation.case.revision,
            round=reservation.round,
            outcome=event.kind,
            candidate_sha256=event.trial.candidate_sha256,
        )


def _acknowledge(state: State, event: ev.Acknowledged, at: float) -> None:
    state.data.case = state.data.unacknowledged = None


STEPS = (_take_snapshot, _change_source, _install, _change_case, _owe_receipt, _acknowledge)

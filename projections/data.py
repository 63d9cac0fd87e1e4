"""Which data is current, which the installed weights have seen, and what priority work is owed."""

from ..ledger import events as ev
from ..ledger.values import Receipt
from .state import Data, State


def evolve_data(state: State, event: ev.Event) -> Data:
    data = state.data
    match event:
        case ev.WorkerStarted() | ev.DataChanged():
            return data.but(
                generation_sha256=event.generation_sha256, hint_sha256=event.hint_sha256, export=event.export
            )
        case ev.Reconfigured() if event.policy.data != state.policy.data:
            return data.but(export=None)
        case ev.PriorityChanged():
            return data.but(case=event.case)
        case ev.Acknowledged():
            return data.but(case=None, unacknowledged=None)
        case ev.Installed() | ev.Held() | ev.Rejected():
            if isinstance(event, ev.Installed):
                data = data.but(trained_generation_sha256=event.trial.generation_sha256)
            reservation = state.open_attempt.reservation
            if not (isinstance(reservation, ev.RoundReserved) and reservation.case):
                return data
            receipt = Receipt(
                case=reservation.case.id,
                round=reservation.round,
                outcome=event.kind,
                candidate_sha256=event.trial.candidate_sha256,
            )
            return data.but(unacknowledged=receipt)
        case _:
            return data

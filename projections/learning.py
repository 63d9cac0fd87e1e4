"""The working state that `carry` continues from, and whether rounds still help."""

from ..ledger import events as ev
from .state import Learning, State


def evolve_learning(state: State, event: ev.Event) -> Learning:
    learning = state.learning
    match event:
        case ev.RolledBack() | ev.WeightsAdopted() | ev.Installed(round=None):
            return Learning()
        case ev.Reconfigured() if (
            event.policy.plan != "carry" or event.weights.sha256 != state.installed.sha256
        ):
            return Learning()
        case ev.Reconfigured() | ev.DataChanged():
            return Learning(working=learning.working)
        case ev.Ending():
            reservation = state.open_attempt.reservation
            if isinstance(reservation, ev.RoundReserved) and reservation.experiment.plan == "carry":
                learning = learning.but(last_experiment=reservation.experiment, last_outcome=event.kind)
                return _after_round(learning.but(working=event.working or learning.working), event)
            return learning
        case _:
            return learning


def _after_round(learning: Learning, ending: ev.Ending) -> Learning:
    match ending:
        case ev.Failed(reason="diverged"):
            return Learning(last_experiment=learning.last_experiment, last_outcome="diverged")
        case ev.Installed() | ev.Held(progress=True) | ev.Rejected(progress=True):
            return learning.but(best=ending.trial.after, stale_rounds=0)
        case ev.Held() | ev.Rejected():
            return learning.but(stale_rounds=learning.stale_rounds + 1)
        case _:
            return learning

"""What is owed to the operator: a candidate to approve, and configured commands to run."""

from ..ledger import events as ev
from .retention import attempt_folder
from .state import Candidate, State

# After these a candidate's trial no longer compares it with what is live, by the score in force.
_Superseding = ev.Installed | ev.RolledBack | ev.WeightsAdopted | ev.RecipeChanged


def _await_approval(state: State, event: ev.Held, at: float) -> None:
    # The first stays, so that what an operator has examined is what gets approved.
    if event.reason == "awaiting_approval" and state.awaiting_approval is None:
        reservation = state.open_attempt.reservation
        assert isinstance(reservation, ev.RoundReserved | ev.FitReserved)
        state.awaiting_approval = Candidate(
            round=event.round, folder=attempt_folder(reservation), trial=event.trial, heldout=event.heldout
        )


def _drop_candidate(state: State, event: _Superseding | ev.ApprovalDeclined, at: float) -> None:
    state.awaiting_approval = None


def _reconfigure(state: State, event: ev.Reconfigured, at: float) -> None:
    if event.recipe or event.pins != state.pins:
        state.awaiting_approval = None


def owe(state: State, hook: ev.Hook) -> None:
    if hook not in state.hooks_due:
        state.hooks_due += (hook,)


def _announce_install(state: State, event: ev.Installed | ev.RolledBack, at: float) -> None:
    if state.policy.on_install:
        owe(state, "on_install")


def _run_hook(state: State, event: ev.HookRan, at: float) -> None:
    state.hooks_due = tuple(hook for hook in state.hooks_due if hook != event.hook)


STEPS = (_await_approval, _drop_candidate, _reconfigure, _announce_install, _run_hook)

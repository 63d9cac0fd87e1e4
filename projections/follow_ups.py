"""What is owed to the operator: a candidate to approve, and configured commands to run."""

from ..ledger import events as ev
from .retention import attempt_folder
from .state import Candidate, State


def evolve_approval(state: State, event: ev.Event) -> Candidate | None:
    waiting = state.awaiting_approval
    match event:
        # The first stays, so that what an operator has examined is what gets approved.
        case ev.Held(reason="awaiting_approval") if waiting is None:
            reservation = state.open_attempt.reservation
            assert isinstance(reservation, ev.RoundReserved | ev.FitReserved)
            folder = attempt_folder(reservation)
            return Candidate(round=event.round, folder=folder, trial=event.trial, heldout=event.heldout)
        # Its trial no longer compares it with what is live, on the sets and by the score in force.
        case ev.Installed() | ev.RolledBack() | ev.WeightsAdopted() | ev.RecipeChanged():
            return None
        case ev.Reconfigured() if event.recipe or event.pins != state.pins:
            return None
        case ev.ApprovalDeclined():
            return None
        case _:
            return waiting


def hooks_due(before: State, event: ev.Event, after: State) -> tuple[ev.Hook, ...]:
    due = before.hooks_due
    if isinstance(event, ev.HookRan):
        return tuple(hook for hook in due if hook != event.hook)
    if (
        after.policy.on_install
        and isinstance(event, ev.Installed | ev.RolledBack)
        and "on_install" not in due
    ):
        due = (*due, "on_install")
    if after.policy.on_pause and after.paused and not before.paused and "on_pause" not in due:
        due = (*due, "on_pause")
    return due

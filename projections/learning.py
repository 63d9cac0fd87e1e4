"""The working state that `carry` continues from, and whether rounds still help."""

from ..ledger import events as ev
from ..ledger.values import Metric, Scores, Trial
from .state import Learning, State
from .steps import thaw

# A state this many tolerances behind, and not recovering, has diverged although its loss is finite.
COLLAPSE_TOLERANCES = 4

_Scored = ev.Installed | ev.Held | ev.Rejected


def _start_over(
    state: State, event: ev.RolledBack | ev.WeightsAdopted | ev.ApprovalDeclined, at: float
) -> None:
    state.learning = thaw(Learning())


def _hear_news(state: State, event: ev.Reconfigured | ev.DataChanged | ev.RecipeChanged, at: float) -> None:
    state.learning = thaw(Learning(working=state.learning.working))


def _reconfigure(state: State, event: ev.Reconfigured, at: float) -> None:
    if event.policy.plan != "carry" or event.weights.sha256 != state.installed.sha256:
        state.learning.working = None


def _install_between_rounds(state: State, event: ev.Installed, at: float) -> None:
    reservation = state.open_attempt.reservation
    if reservation.kind == "approval_reserved" and reservation.candidate_round is not None:
        state.learning.stale_rounds = 0
    elif event.round is None:
        state.learning = thaw(Learning())


def _carry(state: State, event: _Scored | ev.Failed | ev.Preempted | ev.Abandoned, at: float) -> None:
    reservation, learning = state.open_attempt.reservation, state.learning
    if reservation.kind != "round_reserved" or reservation.experiment.plan != "carry":
        return
    learning.last_experiment, learning.last_outcome = reservation.experiment, event.kind
    learning.working = event.working or learning.working
    if event.kind == "installed" or event.kind == "held" or event.kind == "rejected":
        _score(learning, state.recipe.metric, event)
    elif event.reason == "diverged":
        state.learning = thaw(Learning(last_experiment=reservation.experiment, last_outcome="diverged"))


def _score(learning: Learning, metric: Metric, ending: _Scored) -> None:
    learning.scored_rounds += 1
    if ending.kind == "installed" or ending.progress:
        learning.best, learning.stale_rounds = _best_of(metric, learning.best, ending.trial.after), 0
        return
    if ending.kind == "rejected" and learning.stale_rounds and _has_collapsed(metric, ending.trial):
        learning.working, learning.last_outcome = None, "diverged"
    learning.stale_rounds += 1


def _has_collapsed(metric: Metric, trial: Trial) -> bool:
    return metric.gain(trial.after[0], trial.before[0]) > COLLAPSE_TOLERANCES * metric.tolerance


def _best_of(metric: Metric, best: Scores | None, scores: Scores) -> Scores:
    """For each dev set apart, or two that trade places would look like progress for ever."""
    return tuple(map(max if metric.higher_is_better else min, best or scores, scores))


STEPS = (_start_over, _hear_news, _reconfigure, _install_between_rounds, _carry)

"""The working state that `carry` continues from, and whether rounds still help."""

from ..ledger import events as ev
from ..ledger.values import Metric, Scores
from .state import Learning, State

# A state this many tolerances behind, and not recovering, has diverged although its loss is finite.
COLLAPSE_TOLERANCES = 4


def evolve_learning(state: State, event: ev.Event) -> Learning:
    learning = state.learning
    match event:
        case ev.Installed() if isinstance(state.open_attempt.reservation, ev.ApprovalReserved):
            from_round = state.open_attempt.reservation.candidate_round is not None
            return learning.but(stale_rounds=0) if from_round else Learning()
        case ev.RolledBack() | ev.WeightsAdopted() | ev.Installed(round=None) | ev.ApprovalDeclined():
            return Learning()
        case ev.Deferred() | ev.BelowThreshold():
            return learning
        case ev.Reconfigured() if (
            event.policy.plan != "carry" or event.weights.sha256 != state.installed.sha256
        ):
            return Learning()
        case ev.Reconfigured() | ev.DataChanged() | ev.RecipeChanged():
            return Learning(working=learning.working)
        case ev.Ending():
            reservation = state.open_attempt.reservation
            if isinstance(reservation, ev.RoundReserved) and reservation.experiment.plan == "carry":
                learning = learning.but(last_experiment=reservation.experiment, last_outcome=event.kind)
                return _after_round(
                    state.recipe.metric, learning.but(working=event.working or learning.working), event
                )
            return learning
        case _:
            return learning


def _after_round(metric: Metric, learning: Learning, ending: ev.Ending) -> Learning:
    if isinstance(ending, ev.Installed | ev.Held | ev.Rejected):
        learning = learning.but(scored_rounds=learning.scored_rounds + 1)
    match ending:
        case ev.Failed(reason="diverged"):
            return Learning(last_experiment=learning.last_experiment, last_outcome="diverged")
        case ev.Installed() | ev.Held(progress=True) | ev.Rejected(progress=True):
            return learning.but(best=_best_of(metric, learning.best, ending.trial.after), stale_rounds=0)
        case ev.Rejected(trial=trial) if (
            learning.stale_rounds
            and metric.gain(trial.after[0], trial.before[0]) > COLLAPSE_TOLERANCES * metric.tolerance
        ):
            return learning.but(working=None, last_outcome="diverged", stale_rounds=learning.stale_rounds + 1)
        case ev.Held() | ev.Rejected():
            return learning.but(stale_rounds=learning.stale_rounds + 1)
        case _:
            return learning


def _best_of(metric: Metric, best: Scores | None, scores: Scores) -> Scores:
    """For each dev set apart, or two that trade places would look like progress for ever."""
    pairs = zip(best or scores, scores, strict=True)
    return tuple(new if metric.gain(old, new) > 0 else old for old, new in pairs)

"""`state = fold(evolve, events)`. It refuses an illegal order, and never judges a gate again."""

from collections.abc import Iterable

from ..ledger import events as ev
from ..ledger.errors import CorruptLog
from ..ledger.records import Record
from .data import evolve_data
from .follow_ups import evolve_approval, hooks_due
from .learning import evolve_learning
from .lifecycle import next_phase
from .pace import evolve_pace
from .retention import evolve_holdings, with_snapshot, with_weights
from .state import Attempt, Data, Holdings, State


def fold(records: Iterable[Record], state: State | None = None) -> State:
    for record in records:
        state = evolve(state, record)
    if state is None:
        raise CorruptLog(1, "the log is empty")
    return state


def evolve(state: State | None, record: Record) -> State:
    event = record.event
    if state is None:
        return _created(record)
    phase = next_phase(state, record)
    # Each part sees the attempt, the policy and the weights as they were before the event.
    learning, holdings = evolve_learning(state, event), evolve_holdings(state, event)
    if learning is not state.learning:
        state = state.but(learning=learning)
    pace, changes = evolve_pace(state, record.at, event), _changes(state, record)
    after = state.but(
        seq=record.seq,
        at=record.at,
        phase=phase,
        pace=pace,
        holdings=holdings,
        data=evolve_data(state, event),
        awaiting_approval=evolve_approval(state, event),
        **changes,
    )
    due = hooks_due(state, event, after)
    return after if due == after.hooks_due else after.but(hooks_due=due)


def _configured(event: ev.Configuration) -> dict[str, object]:
    return {
        "config_sha256": event.config_sha256,
        "policy": event.policy,
        "pins": event.pins,
        "installed": event.weights,
        "floor": event.floor,
    }


def _created(record: Record) -> State:
    event = record.event
    if not isinstance(event, ev.RunCreated):
        raise CorruptLog(record.seq, f"a log begins with run_created, not {event.kind}")
    generation = event.generation_sha256
    facts = {
        "seq": record.seq,
        "at": record.at,
        "run_id": event.run_id,
        "recipe": event.recipe,
        "data": Data(
            generation_sha256=generation,
            trained_generation_sha256=generation,
            hint_sha256=event.hint_sha256,
            export=event.export,
        ),
        "holdings": with_weights(with_snapshot(Holdings(), event), event.weights.sha256, pin=True),
    }
    return State.model_validate(facts | _configured(event))


def _changes(state: State, record: Record) -> dict[str, object]:
    match event := record.event:
        case ev.RoundReserved() | ev.FitReserved() | ev.RollbackReserved() | ev.ApprovalReserved():
            return {"attempt": Attempt(reservation=event, at=record.at), "observation": None}
        case ev.WorkerStarted():
            return {"attempt": state.open_attempt.but(worker=event)}
        case ev.JobSubmitted():
            return {"attempt": state.open_attempt.but(job_id=event.job_id)}
        case ev.JobStarted():
            return {"attempt": state.open_attempt.but(job_started=event)}
        case ev.InstallIntended():
            return {"attempt": state.open_attempt.but(intent=event)}
        case ev.FoundUncertain():
            return {"attempt": state.open_attempt.but(uncertainty=event.detail, choice=None)}
        case ev.Resolved():
            return {"attempt": state.open_attempt.but(choice=event.choice)}
        case ev.Installed() | ev.RolledBack():
            return {"attempt": None, **_replaced(state, event)}
        case ev.Ending():
            return {"attempt": None}
        case ev.WeightsAdopted():
            return _replaced(state, event)
        case ev.Reconfigured():
            return _configured(event) | {"observation": None, "recipe": event.recipe or state.recipe}
        case ev.RecipeChanged():
            return {"recipe": event.recipe, "installed": event.weights}
        case ev.ClockJumped() if state.attempt:
            return {"attempt": state.attempt.but(at=state.attempt.at + event.seconds)}
        case ev.FloorMoved():
            return {"floor": event.floor}
        case ev.Observed():
            return {"observation": event}
        case ev.Resumed():
            return {"observation": None}
        case ev.ControllerStarted():
            return {"controller": "started"}
        case ev.ControllerStopped():
            return {"controller": event.reason}
        case _:
            return {}


def _replaced(state: State, event: ev.Installed | ev.RolledBack | ev.WeightsAdopted) -> dict[str, object]:
    same = event.weights.sha256 == state.installed.sha256
    return {
        "installed": event.weights,
        "previous_sha256": state.previous_sha256 if same else state.installed.sha256,
    }

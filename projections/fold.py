"""`state = fold(evolve, events)`. It refuses an illegal order, and never judges a gate again."""

from collections.abc import Iterable

from ..ledger import events as ev
from ..ledger.errors import CorruptLog
from ..ledger.records import Record, event_types
from . import attempts, data, follow_ups, learning, lifecycle, pace, retention, settings
from .state import Data, Phase, State
from .steps import Contradiction, Step, concerns, draft_of, frozen

# In this order each part sees the attempt, the policy and the weights as they were before the event.
_STEPS: tuple[Step, ...] = (
    *lifecycle.STEPS,
    *learning.STEPS,
    *pace.STEPS,
    *retention.STEPS,
    *data.STEPS,
    *follow_ups.STEPS,
    *attempts.STEPS,
    *settings.STEPS,
)
_RULES: dict[type, tuple[dict[Phase, Phase], tuple[Step, ...]]] = {
    event_type: (lifecycle.phases_after(kind), tuple(step for step in _STEPS if concerns(step, event_type)))
    for kind, event_type in event_types().items()
}


def fold(records: Iterable[Record], state: State | None = None) -> State:
    draft = state and draft_of(state)
    for record in records:
        draft = advance(draft, record)
    if draft is None:
        raise CorruptLog(1, "the log is empty")
    return frozen(draft)


def evolve(state: State | None, record: Record) -> State:
    return fold((record,), state)


def advance(draft: State | None, record: Record) -> State:
    """Apply one event to a draft, in place. If this raises, the draft is of no further use."""
    if draft is None:
        return _created(record)
    seq, at, event, _ = record
    phases, steps = _RULES[type(event)]
    if draft.phase not in phases:
        raise CorruptLog(seq, f"{event.kind} cannot happen while the run is {draft.phase}")
    may_pause = draft.policy.on_pause and not draft.paused
    if at < draft.at and event.kind != "clock_jumped":
        pace.limit_rest(draft, at)
    try:
        for step in steps:
            step(draft, event, at)
    except Contradiction as problem:
        raise CorruptLog(seq, f"{event.kind} {problem}") from None
    draft.seq, draft.at, draft.phase = seq, at, phases[draft.phase]
    if may_pause and draft.paused:
        follow_ups.owe(draft, "on_pause")
    return draft


def _created(record: Record) -> State:
    event = record.event
    if not isinstance(event, ev.RunCreated):
        raise CorruptLog(record.seq, f"a log begins with run_created, not {event.kind}")
    generation = event.generation_sha256
    draft = draft_of(
        State(
            seq=record.seq,
            at=record.at,
            run_id=event.run_id,
            config_sha256=event.config_sha256,
            policy=event.policy,
            recipe=event.recipe,
            pins=event.pins,
            installed=event.weights,
            floor=event.floor,
            data=Data(
                generation_sha256=generation,
                trained_generation_sha256=generation,
                hint_sha256=event.hint_sha256,
                export=event.export,
            ),
        )
    )
    retention.hold_snapshot(draft.holdings, event)
    retention.hold_weights(draft.holdings, event.weights.sha256, pin=True)
    return draft

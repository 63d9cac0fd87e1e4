"""How scores and time developed, from one verified replay of the log.

Everything is placed at the last round that had ended by then, or at -1 before the first.
"""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from ...ledger import events as ev
from ...ledger.records import Record
from ...projections.fold import advance, fold
from ...projections.state import State
from ...projections.steps import draft_of, frozen
from .spending import Spending


class Live(NamedTuple):
    """The live weights' scores and the floor, from this round on."""

    round: int
    scores: tuple[float, ...]
    heldout: float | None
    floor: float
    cause: str | None


class Candidate(NamedTuple):
    round: int
    outcome: str
    scores: tuple[float, ...]


class Gain(NamedTuple):
    training_seconds: float
    """All the training until then."""
    amount: float


class Timeline(NamedTuple):
    began_unix: float
    state: State
    live: list[Live]
    candidates: list[Candidate]
    gains: list[Gain]
    spending: Spending


def timeline_of(records: Iterable[Record]) -> Timeline:
    remaining = iter(records)
    first = fold(islice(remaining, 1))
    draft = draft_of(first)
    live, spending = [_live(first, None)], Spending(first)
    candidates, gains = list[Candidate](), list[Gain]()
    for record in remaining:
        weights, floor, event = draft.installed, draft.floor, record.event
        spending.add(record, advance(draft, record))
        if (event.kind == "held" or event.kind == "rejected") and event.round is not None:
            candidates.append(Candidate(event.round, event.kind, event.trial.after))
        if event.kind in ("installed", "rolled_back"):
            amount = draft.recipe.metric.gain(weights.scores[0], draft.installed.scores[0])
            gains.append(Gain(spending.training_seconds(), amount))
        if draft.installed is not weights and draft.installed != weights:
            live.append(_live(draft, _cause(event)))
        elif draft.floor != floor:
            live.append(_live(draft, None))
    return Timeline(first.at, frozen(draft), live, candidates, gains, spending)


def _live(state: State, cause: str | None) -> Live:
    weights = state.installed
    return Live(state.pace.next_round - 1, weights.scores, weights.heldout, state.floor, cause)


def _cause(event: ev.Event) -> str:
    """A change of the dev sets or the recipe moves the scores without changing the weights."""
    return event.kind if isinstance(event, ev.Installed | ev.RolledBack | ev.WeightsAdopted) else "rescored"

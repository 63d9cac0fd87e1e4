"""What a monitor shows beside the status: the scores' trend, the outcomes so far, and the storage."""

from typing import NamedTuple

from ...projections import queries
from ...projections.standing import standing_of
from ...projections.state import State
from ...projections.status import Health, Status, health_of, status_of
from ..files import storage
from ..reading import vitals
from ..run import Run

TREND_ROUNDS = 40
_SCORED = queries.RoundFilter(outcomes=("installed", "held", "rejected"), last=TREND_ROUNDS)


class Overview(NamedTuple):
    now: float
    state: State
    status: Status
    health: Health
    storage: storage.Storage


class Scored(NamedTuple):
    round: int
    outcome: str
    score: float


class Tally(NamedTuple):
    outcome: str
    rounds: int
    seconds: float


def overview(run: Run) -> Overview:
    run.require_in_place()
    state, now = run.state(), run.clock.now()
    standing = standing_of(state)
    presence = vitals.presence(run.root, standing)
    room = storage.measure(run.root, run.model_path(state))
    return Overview(now, state, status_of(standing, presence), health_of(standing, presence, now), room)


def trend(run: Run) -> list[Scored]:
    """The newest candidates' scores on the first dev set, oldest first."""
    with queries.round_table(run.history, _SCORED, ("index", "outcome", "score_after")) as (_, rows):
        return [Scored(*row) for row in rows if row[2] is not None]


def tallies(run: Run) -> list[Tally]:
    """Of the rounds that have ended, so that each figure only grows."""
    query = """SELECT outcome, count(*), total(wall_seconds) FROM rounds
               WHERE outcome NOT IN ('open', 'uncertain') GROUP BY outcome"""
    with queries.reading(run.history) as connection:
        return [Tally(*row) for row in connection.execute(query)]

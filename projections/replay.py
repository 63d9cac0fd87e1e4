"""What a log shows when it is replayed: a settled state, an open one, or corruption."""

from dataclasses import dataclass
from itertools import islice

from ..ledger.errors import CorruptLog, Refusal
from ..ledger.log import Log
from .fold import fold
from .state import State


@dataclass(frozen=True)
class Settled:
    state: State


@dataclass(frozen=True)
class Open:
    state: State
    lacks: str


@dataclass(frozen=True)
class Corrupt:
    seq: int
    problem: str


def replay(log: Log, at: int | None = None) -> Settled | Open | Corrupt:
    """Fold the whole log, or its first `at` events, ignoring every stored projection."""
    try:
        with log.reading():
            if at is not None and not 1 <= at <= log.head().seq:
                raise Refusal(f"there is no event {at}; the log runs from 1 to {log.head().seq}")
            state = fold(islice(log.records(), at))
    except CorruptLog as error:
        return Corrupt(error.seq, error.problem)
    lacks = missing_evidence(state)
    return Open(state, lacks) if lacks else Settled(state)


def missing_evidence(state: State) -> str | None:
    if state.phase == "pruning":
        return f"pruning began, and nothing records whether {', '.join(state.holdings.pruning)} went"
    attempt = state.attempt
    if attempt is None:
        return None
    if attempt.intent:
        return (
            f"{attempt.name} intended to install {attempt.intent.weights.sha256[:12]}, "
            "and nothing records whether the rename happened"
        )
    return f"{attempt.name} was reserved, and nothing records how it ended"

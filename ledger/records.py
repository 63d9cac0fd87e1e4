"""An event as it is stored: numbered, timed and chained to the one before."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from hashlib import sha256
from typing import NamedTuple, get_args

from pydantic import ValidationError
from pydantic_core import to_json

from .chain import Head
from .errors import CorruptLog, Refusal
from .events import Event

EVENT_VERSION = 1
_IN_ITS_OWN_COLUMN = {"kind"}
# These repeat to the letter round after round, and an event is immutable, so it can be shared.
_REPEATING_KINDS = ("observed", "observed_again", "worker_started", "pruned")

Row = tuple[int, float, str, int, str, str]


class Record(NamedTuple):
    seq: int
    at: float
    event: Event
    hash: str


@cache
def event_types() -> dict[str, type[Event]]:
    return {kind.model_fields["kind"].default: kind for kind in get_args(get_args(Event)[0])}


@cache
def _parser(kind: str) -> Callable[[str], Event]:
    parse = event_types()[kind].__pydantic_validator__.validate_json
    return lru_cache(32)(parse) if kind in _REPEATING_KINDS else parse


def row_hash(previous: str, seq: int, at: float | str, kind: str, version: int, payload: str) -> str:
    """`at` is the time, or its `repr`."""
    return sha256(f"{previous}\n{seq}\n{at}\n{kind}\n{version}\n{payload}".encode()).hexdigest()


def encode(previous: Head, at: float, event: Event) -> Row:
    if not math.isfinite(at):
        raise Refusal(f"nothing was recorded, because the clock reads {at}")
    payload = event.__pydantic_serializer__.to_json(event, exclude=_IN_ITS_OWN_COLUMN).decode()
    fields = (previous.seq + 1, float(at), event.kind, EVENT_VERSION, payload)
    return (*fields, row_hash(previous.hash, *fields))


def read_back(row: Row) -> Record:
    """The event as a replay will see it, which proves that a row just encoded can be read."""
    seq, at, kind, _, payload, stored_hash = row
    try:
        return Record(seq, at, _parser(kind)(payload), stored_hash)
    except ValidationError as error:
        raise _invalid(seq, kind, error) from None


def decode(previous: Head, rows: list[Row]) -> tuple[list[Record], Refusal | None]:
    """The rows that follow `previous`, as far as they are sound, and what is wrong with the next.

    A replay spends its time here. Hashing all rows before parsing any keeps each loop in the CPU's cache.
    """
    sound, problem = _check_chain(previous, rows)
    records: list[Record] = []
    types = event_types()
    for seq, at, kind, version, payload, stored_hash in rows[:sound]:
        if version != EVENT_VERSION or kind not in types:
            newer = f"event {seq} ({kind}, version {version}) is from a newer release; upgrade Elver"
            return records, Refusal(newer)
        try:
            records.append(tuple.__new__(Record, (seq, at, _parser(kind)(payload), stored_hash)))
        except ValidationError as error:
            return records, _invalid(seq, kind, error)
    return records, problem


def _check_chain(previous: Head, rows: list[Row]) -> tuple[int, CorruptLog | None]:
    last_seq, last_hash = previous
    # Six times as fast as `repr`, and the same text unless the number needs an exponent.
    times = to_json([row[1] for row in rows], bytes_mode="hex").decode()[1:-1].split(",")
    for (seq, at, kind, version, payload, stored_hash), time in zip(rows, times, strict=False):
        if seq != last_seq + 1:
            return last_seq - previous.seq, CorruptLog(last_seq + 1, "the event is missing")
        if stored_hash != row_hash(last_hash, seq, time, kind, version, payload) and stored_hash != row_hash(
            last_hash, seq, repr(at), kind, version, payload
        ):
            return last_seq - previous.seq, CorruptLog(seq, "the event does not match its hash")
        last_seq, last_hash = seq, stored_hash
    return len(rows), None


def _invalid(seq: int, kind: str, error: ValidationError) -> CorruptLog:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"])) or "payload"
    return CorruptLog(seq, f"the {kind} event is not valid ({place}: {first['msg']})")

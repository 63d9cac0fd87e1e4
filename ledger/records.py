"""An event as it is stored: numbered, timed and chained to the one before."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from typing import NamedTuple, get_args

from pydantic import ValidationError
from pydantic_core import to_json

from .chain import GENESIS as GENESIS
from .chain import Head as Head
from .errors import CorruptLog, Refusal
from .events import Event

EVENT_VERSION = 1

Row = tuple[int, float, str, int, str, str]


class Record(NamedTuple):
    seq: int
    at: float
    event: Event
    hash: str


@cache
def event_types() -> dict[str, type[Event]]:
    return {kind.model_fields["kind"].default: kind for kind in get_args(get_args(Event)[0])}


def row_hash(previous: str, seq: int, at: float, kind: str, version: int, payload: str) -> str:
    return sha256(f"{previous}\n{seq}\n{at!r}\n{kind}\n{version}\n{payload}".encode()).hexdigest()


def encode(previous: Head, at: float, event: Event) -> Row:
    if not math.isfinite(at):
        raise Refusal(f"nothing was recorded, because the clock reads {at}")
    # `model_dump_json` would turn a NaN that skipped validation into null, which an optional field accepts.
    payload = to_json(event.model_dump(exclude={"kind"}), inf_nan_mode="constants").decode()
    fields = (previous.seq + 1, float(at), event.kind, EVENT_VERSION, payload)
    return (*fields, row_hash(previous.hash, *fields))


def decode(previous: Head, row: Row) -> Record:
    (record,) = decode_all(previous, (row,))
    return record


def decode_all(previous: Head, rows: Iterable[Row]) -> Iterator[Record]:
    """The rows that follow `previous`, each checked against the chain. A replay spends its time here."""
    last_seq, last_hash = previous
    types, new_tuple = event_types(), tuple.__new__
    # Some events repeat to the letter round after round, and an event is immutable, so it can be shared.
    payloads: dict[str, str] = {}
    events: dict[str, Event] = {}
    for seq, at, kind, version, payload, stored_hash in rows:
        if seq != last_seq + 1:
            raise CorruptLog(last_seq + 1, "the event is missing")
        if stored_hash != row_hash(last_hash, seq, at, kind, version, payload):
            raise CorruptLog(seq, "the event does not match its hash")
        if version != EVENT_VERSION or kind not in types:
            raise Refusal(f"event {seq} ({kind}, version {version}) is from a newer release; upgrade Elver")
        if payload != payloads.get(kind):
            try:
                events[kind] = types[kind].__pydantic_validator__.validate_json(payload)
            except ValidationError as error:
                raise CorruptLog(seq, f"the {kind} event is not valid ({_first_problem(error)})") from None
            payloads[kind] = payload
        last_seq, last_hash = seq, stored_hash
        yield new_tuple(Record, (seq, at, events[kind], stored_hash))


def _first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'payload'}: {first['msg']}"

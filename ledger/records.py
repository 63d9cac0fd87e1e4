"""An event as it is stored: numbered, timed and chained to the one before."""

import hashlib
import math
from functools import cache
from typing import NamedTuple, get_args

from pydantic import ValidationError
from pydantic_core import to_json

from .errors import CorruptLog, Refusal
from .events import Event

EVENT_VERSION = 1

Row = tuple[int, float, str, int, str, str]


class Head(NamedTuple):
    seq: int
    hash: str


GENESIS = Head(0, "0" * 64)


class Record(NamedTuple):
    seq: int
    at: float
    event: Event
    hash: str


@cache
def event_types() -> dict[str, type[Event]]:
    return {kind.model_fields["kind"].default: kind for kind in get_args(get_args(Event)[0])}


def row_hash(previous: str, seq: int, at: float, kind: str, version: int, payload: str) -> str:
    return hashlib.sha256(f"{previous}\n{seq}\n{at!r}\n{kind}\n{version}\n{payload}".encode()).hexdigest()


def encode(previous: Head, at: float, event: Event) -> Row:
    if not math.isfinite(at):
        raise Refusal(f"nothing was recorded, because the clock reads {at}")
    # `model_dump_json` would turn a NaN that skipped validation into null, which an optional field accepts.
    payload = to_json(event.model_dump(exclude={"kind"}), inf_nan_mode="constants").decode()
    fields = (previous.seq + 1, float(at), event.kind, EVENT_VERSION, payload)
    return (*fields, row_hash(previous.hash, *fields))


def decode(previous: Head, row: Row) -> Record:
    seq, at, kind, version, payload, stored_hash = row
    if seq != previous.seq + 1:
        raise CorruptLog(previous.seq + 1, "the event is missing")
    if stored_hash != row_hash(previous.hash, seq, at, kind, version, payload):
        raise CorruptLog(seq, "the event does not match its hash")
    if version != EVENT_VERSION or kind not in event_types():
        raise Refusal(f"event {seq} ({kind}, version {version}) is from a newer release; upgrade Elver")
    try:
        return Record(seq, at, event_types()[kind].model_validate_json(payload), stored_hash)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "payload"
        raise CorruptLog(seq, f"the {kind} event is not valid ({place}: {first['msg']})") from None

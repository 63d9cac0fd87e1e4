"""Finds events without decoding the others. Each one found is checked against the hash before it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from ..ledger.errors import Refusal
from ..ledger.kinds import kind_among
from ..ledger.log import Log
from ..ledger.records import Record, event_types
from ..ledger.values import Value
from .history import History
from .queries import EVERYTHING, Conditions, find_round

# A long read is made of short ones, so that a stalled pager does not hold the write-ahead log open.
PAGE_EVENTS = 1000
POLL_SECONDS = 0.2

_Event = TypeVar("_Event", bound=Value)


class Found(NamedTuple, Generic[_Event]):
    seq: int
    at: float
    event: _Event


@dataclass(frozen=True, kw_only=True)
class EventFilter:
    kinds: Sequence[str] = ()
    round: int | None = None
    """The events from this round's reservation to its end."""
    after_seq: int = 0
    since_unix: float | None = None
    until_unix: float | None = None
    last: int | None = None
    """Of the events that are already logged, only the newest so many that match."""


def find_events(history: History, wanted: EventFilter, *, follow: bool = False) -> Iterator[Record]:
    """Oldest first. With `follow` it waits for more, for ever or until the wanted round ends."""
    where = _conditions(wanted)
    after, end, ended = _span(history, wanted)
    if wanted.last is not None:
        left_out = _seqs(history.log, where, after, end, f"DESC LIMIT 1 OFFSET {wanted.last:d}")
        after = left_out[0] if left_out else after
    while True:
        yield from _matching(history.log, where, after, end)
        history.state()  # ends in an error if the log was cut short
        if ended or not follow:
            return
        time.sleep(POLL_SECONDS)
        after = max(after, end)
        _, end, ended = _span(history, wanted)


def _conditions(wanted: EventFilter) -> Conditions:
    kinds = [wanted.kinds] if isinstance(wanted.kinds, str) else wanted.kinds
    if unknown := [kind for kind in kinds if kind not in event_types()]:
        raise Refusal(f"there is no kind of event {unknown[0]!r}; there are {', '.join(event_types())}")
    where = Conditions(kind_among(kinds) if kinds else EVERYTHING)
    where.add("at >= ?", wanted.since_unix)
    where.add("at < ?", wanted.until_unix)
    return where


def _span(history: History, wanted: EventFilter) -> tuple[int, int, bool]:
    """The event to start after, the one to end with, and whether later ones can never match."""
    with history.log.reading():
        head = history.log.head().seq
    if wanted.round is None:
        return max(wanted.after_seq, 0), head, False
    summary = find_round(history, wanted.round)
    after = max(wanted.after_seq, summary.first_seq - 1)
    return after, summary.last_seq or head, summary.last_seq is not None


def _matching(log: Log, where: Conditions, after: int, end: int) -> Iterator[Record]:
    if where.sql != EVERYTHING:
        yield from map(log.record_at, _seqs(log, where, after, end))
        return
    while after < end:
        page: list[Record] = []
        try:
            page.extend(islice(log.records(log.head_at(after)), min(PAGE_EVENTS, end - after)))
        finally:
            yield from page  # what precedes a damaged event is still worth reading
        after += PAGE_EVENTS


def _seqs(log: Log, where: Conditions, after: int, end: int, order: str = "") -> list[int]:
    query = f"SELECT seq FROM events WHERE {where.sql} AND seq > ? AND seq <= ? ORDER BY seq {order}"
    return [seq for (seq,) in log.connection.execute(query, (*where.values, after, end))]


def nearest(
    log: Log,
    kind: type[_Event],
    *,
    after: int | None = None,
    before: int | None = None,
    containing: str | None = None,
) -> Found[_Event] | None:
    """The last event of a kind before `before`, or without that the first one after `after`."""
    where = Conditions(kind_among([kind.model_fields["kind"].default]))
    where.add("seq > ?", after)
    where.add("seq < ?", before)
    where.add("instr(payload, ?)", containing)
    query = f"SELECT seq FROM events WHERE {where.sql} ORDER BY seq {'DESC' if before else ''} LIMIT 1"
    if not (row := log.connection.execute(query, where.values).fetchone()):
        return None
    record = log.record_at(row[0])
    assert isinstance(record.event, kind)
    return Found(record.seq, record.at, record.event)


def seq_at(log: Log, unix: float) -> int:
    """The last event that the log dates at or before `unix`."""
    query = "SELECT seq FROM events WHERE at <= ? ORDER BY seq DESC LIMIT 1"
    with log.reading():
        if row := log.connection.execute(query, (unix,)).fetchone():
            return row[0]
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(log.record_at(1).at))
    raise Refusal(f"the run did not exist yet at that time; its log begins at {began}")

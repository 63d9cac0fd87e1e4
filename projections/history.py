"""The log and its projections, changed together in one transaction."""

from collections.abc import Callable, Iterator
from itertools import islice

from ..ledger.errors import CorruptLog, Refusal
from ..ledger.events import Event
from ..ledger.log import Log
from ..ledger.records import GENESIS, Head, Record
from . import tables
from .fold import evolve, fold
from .rounds import Summary, summarise
from .state import State

# A start verifies between one and two strides of the newest events, however long the log is.
VERIFIED_STRIDE = 1000


class History:
    def __init__(self, log: Log, now: Callable[[], float]) -> None:
        self.log = log
        self._now = now
        self._cached: tuple[State, Head] | None = None

    def state(self) -> State:
        with self.log.reading():
            return self._stored() or fold(self.log.records())

    def _stored(self) -> State | None:
        """The stored state, if the projections are all there and reach the log's last event."""
        head = self.log.head()
        if self._cached and self._cached[1] == head:
            return self._cached[0]
        state, last_hash = tables.load_state(self.log.connection, "current") or (None, "")
        if state is None or Head(state.seq, last_hash) != head:
            return None
        if not tables.has_rounds(self.log.connection, _rounds_reserved(state)):
            return None
        self._cached = state, head
        return state

    def append(self, *events: Event) -> State:
        """Append all of `events` durably, or none."""
        with self.log.writing():
            head = self.log.head()
            # Not from the cache: someone may have dropped the tables since.
            if self._cached and not tables.has_rounds(self.log.connection, _rounds_reserved(self._cached[0])):
                self._cached = None
            state = self._stored() or self._rebuild()
            for event in events:
                record = self.log.append(head, self._now(), event)
                try:
                    state = self._project(state, record)
                except CorruptLog as illegal:
                    raise Refusal(f"nothing was recorded, because {illegal.problem}") from None
                head = Head(record.seq, record.hash)
            assert state
            tables.save_state(self.log.connection, "current", state, head.hash)
        self._cached = state, head
        return state

    def _project(self, before: State | None, record: Record) -> State:
        after = evolve(before, record)
        if summary := summarise(before, record, after):
            tables.save_summary(self.log.connection, summary)
        if record.seq % VERIFIED_STRIDE == 0:
            self._verify_up_to(record.seq - VERIFIED_STRIDE)
        return after

    def _verified(self) -> tuple[State | None, Head]:
        state, last_hash = tables.load_state(self.log.connection, "verified") or (None, "")
        return state, Head(state.seq, last_hash) if state else GENESIS

    def _verify_up_to(self, seq: int) -> None:
        state, start = self._verified()
        if seq > start.seq:
            state = fold(islice(self.log.records(start), seq - start.seq), state)
            tables.save_state(self.log.connection, "verified", state, self.log.head_at(seq).hash)

    def rebuild(self) -> State:
        """Drop the projections and derive them again from the log."""
        with self.log.writing():
            return fold((), self._rebuild())

    def _rebuild(self) -> State | None:
        self._cached = None
        tables.recreate(self.log.connection)
        state = None
        for record in self.log.records():
            state = self._project(state, record)
        if state:
            tables.save_state(self.log.connection, "current", state, self.log.head().hash)
        return state

    def verified_state(self) -> State:
        """The state, replayed from the last verified point. Projections that differ are rebuilt."""
        with self.log.reading():
            state, start = self._verified()
            state = fold(self.log.records(start), state)
            if state == self._stored():
                return state
        return self.rebuild()

    def rounds(self, first: int = 0) -> list[Summary]:
        with self.log.reading():
            if self._stored():
                return list(tables.summaries(self.log.connection, first))
            latest = {summary.index: summary for _, _, summary in self._replayed() if summary}
            return list(latest.values())[first:]

    def _replayed(self) -> Iterator[tuple[Record, State, Summary | None]]:
        before = None
        for record in self.log.records():
            after = evolve(before, record)
            yield record, after, summarise(before, record, after)
            before = after

    def audit(self) -> tuple[State, list[tuple[int, str]]]:
        """Replay the whole log, and say at which sequence numbers the stored projections differ from it."""
        self._cached = None
        problems: list[tuple[int, str]] = []
        with self.log.reading():
            stored, state = self._stored(), None
            snapshots = {kept.seq: kept for kept in (self._verified()[0], stored) if kept}
            for record, state, summary in self._replayed():
                if snapshots.get(record.seq, state) != state:
                    problems.append(
                        (
                            record.seq,
                            f"the state stored at sequence number {record.seq} differs from a replay",
                        )
                    )
                if (
                    stored
                    and summary
                    and not state.attempt
                    and summary != self._stored_summary(summary.index)
                ):
                    problems.append(
                        (
                            record.seq,
                            f"the summary of round {summary.index} differs from sequence number {record.seq}",
                        )
                    )
        state = fold((), state)
        if not stored:
            problems.append((state.seq, "the stored projections are missing or out of date"))
        return state, problems

    def _stored_summary(self, index: int) -> Summary | None:
        return next(tables.summaries(self.log.connection, index), None)


def _rounds_reserved(state: State) -> int:
    return state.pace.next_round + (state.attempt is not None and state.attempt.round is not None)

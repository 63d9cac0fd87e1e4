"""The log and its projections, changed together in one transaction."""

from collections.abc import Callable, Iterator
from contextlib import suppress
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
        if not (self._cached and self._cached[1] == head):
            self._cached = self._snapshot("current")
        if not self._cached or self._cached[1] != head:
            return None
        # Checked every time, because someone may drop the tables under a running controller.
        state = self._cached[0]
        return state if tables.are_in_place(self.log.connection, _rounds_reserved(state)) else None

    def _snapshot(self, name: tables.StateName) -> tuple[State, Head] | None:
        """A stored state, if the log holds the event that it ends at."""
        state, last_hash = tables.load_state(self.log.connection, name) or (None, "")
        if state and (head := self.log.head_at(state.seq)) == (state.seq, last_hash):
            return state, head
        return None

    def append(self, *events: Event) -> State:
        """Append all of `events` durably, or none."""
        with self.log.writing():
            head = before = self.log.head()
            state = self._stored() or self._rebuild()
            for event in events:
                try:
                    record = self.log.append(head, self._now(), event)
                    state = self._project(state, record)
                except CorruptLog as illegal:
                    raise Refusal(f"nothing was recorded, because {illegal.problem}") from None
                head = Head(record.seq, record.hash)
            assert state
            tables.save_state(self.log.connection, "current", state, head.hash)
            if (point := _verified_point(head.seq)) > _verified_point(before.seq):
                verified = self._replay_from_verified(point) or fold(islice(self.log.records(), point))
                tables.save_state(self.log.connection, "verified", verified, self.log.head_at(point).hash)
        self._cached = state, head
        return state

    def _project(self, before: State | None, record: Record) -> State:
        after = evolve(before, record)
        if summary := summarise(before, record, after):
            tables.save_summary(self.log.connection, summary)
        return after

    def _replay_from_verified(self, seq: int) -> State | None:
        """The state at `seq`, or None if only a whole replay can tell the log's fault from the snapshot's."""
        state, start = self._snapshot("verified") or (None, GENESIS)
        with suppress(CorruptLog):
            if start.seq <= seq:
                return fold(islice(self.log.records(start), seq - start.seq), state)
        return None

    def rebuild(self) -> State:
        """Drop the projections and derive them again from the log."""
        with self.log.writing():
            return fold((), self._rebuild())

    def _rebuild(self) -> State | None:
        self._cached = None
        tables.recreate(self.log.connection)
        head, state = self.log.head(), None
        for record in self.log.records():
            state = self._project(state, record)
            if record.seq == _verified_point(head.seq):
                tables.save_state(self.log.connection, "verified", state, record.hash)
        if state:
            tables.save_state(self.log.connection, "current", state, head.hash)
        return state

    def verified_state(self) -> State:
        """The state, replayed from the last verified point. Projections that differ are rebuilt."""
        self._cached = None
        with self.log.reading():
            state = self._replay_from_verified(self.log.head().seq)
            if state and state == self._stored():
                return state
        return self.rebuild()

    def rounds(self, first: int = 0) -> list[Summary]:
        with self.log.reading():
            if state := self._stored():
                stored = list(tables.summaries(self.log.connection, first))
                if len(stored) == len(range(first, _rounds_reserved(state))):
                    return stored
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
            snapshots = [kept[0] for kept in map(self._snapshot, ("verified", "current")) if kept]
            for record, state, summary in self._replayed():
                seq = record.seq
                if any(kept.seq == seq and kept != state for kept in snapshots):
                    problems.append((seq, f"the state stored at sequence number {seq} differs from a replay"))
                ended = summary if stored and not state.attempt else None
                if ended and ended != self._stored_summary(ended.index):
                    problem = f"the summary of round {ended.index} differs from sequence number {seq}"
                    problems.append((seq, problem))
        state = fold((), state)
        if not stored:
            problems.append((state.seq, "the stored projections are missing or out of date"))
        return state, problems

    def _stored_summary(self, index: int) -> Summary | None:
        return next(tables.summaries(self.log.connection, index), None)


def _rounds_reserved(state: State) -> int:
    return state.pace.next_round + (state.attempt is not None and state.attempt.round is not None)


def _verified_point(seq: int) -> int:
    return max(0, seq // VERIFIED_STRIDE - 1) * VERIFIED_STRIDE

"""The log and its projections, changed together in one transaction."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from ..ledger.chain import GENESIS, Head
from ..ledger.errors import CorruptLog, Refusal
from ..ledger.events import Event
from ..ledger.log import Log, Revision
from ..ledger.records import Record
from . import tables, views
from .fold import advance, fold
from .rounds import Summary, summarise
from .standing import outlasts, standing_of, stored_standing
from .state import State
from .steps import draft_of, frozen

# A start verifies between one and two strides of the newest events, however long the log is.
VERIFIED_STRIDE = 1000
# Storing the whole state would cost an append more than its event does, so readers fold the last few.
RECENT_STRIDE = 32


class History:
    def __init__(self, log: Log, now: Callable[[], float]) -> None:
        self.log = log
        self._now = now
        self._cached: tuple[State, Head] | None = None
        self._cached_revision: Revision | None = None
        self._draft: tuple[State | None, State | None] = None, None

    def state(self) -> State:
        if self._cached and self._is_unchanged():
            return self._cached[0]
        with self.log.reading():
            return self._stored() or fold(self.log.records())

    def is_current(self) -> bool:
        """Whether the projections are all there and reach the log's last event."""
        with self.log.reading():
            return self._stored() is not None

    def _is_unchanged(self) -> bool:
        return self._cached_revision is not None and self._cached_revision == self.log.revision()

    def _stored(self) -> State | None:
        if not (self._cached and self._is_unchanged()):
            self._cached, self._cached_revision = self._load(), self.log.revision()
        return self._cached[0] if self._cached else None

    def _load(self) -> tuple[State, Head] | None:
        connection, head = self.log.connection, self.log.head()
        recent = self._snapshot("recent")
        if not recent or head.seq - recent[1].seq >= RECENT_STRIDE:
            return None
        state = self._replay(recent, head.seq)
        # Someone may drop the tables under a running controller.
        if not state or not tables.are_in_place(connection, state.tally):
            return None
        return (state, head) if stored_standing(self.log) == standing_of(state) else None

    def _snapshot(self, name: tables.SnapshotName) -> tuple[State, Head] | None:
        """A stored state, if the log holds the event that it ends at."""
        state, last_hash = tables.load_snapshot(self.log.connection, name) or (None, "")
        if state and (head := self.log.head_at(state.seq)) == (state.seq, last_hash):
            return state, head
        return None

    def _replay(self, snapshot: tuple[State, Head] | None, seq: int) -> State | None:
        """The state at `seq`, or None if only a whole replay can tell the log's fault from the snapshot's."""
        state, start = snapshot or (None, GENESIS)
        with suppress(CorruptLog):
            if start.seq <= seq:
                return fold(islice(self.log.records(start), seq - start.seq), state)
        return None

    def append(self, *events: Event, preface: Callable[[State], tuple[Event, ...]] | None = None) -> State:
        """Append all of `events` durably, or none. `preface` sees the state, and may put others first."""
        log = self.log
        with log.writing():
            state = self._stored() or self._rebuild()
            head = before = self._cached[1] if self._cached else log.head()
            # The last append's draft serves again, unless that append failed or someone else has written.
            (drafted, draft), self._draft = self._draft, (None, None)
            draft = draft if drafted is state else state and draft_of(state)
            if state and preface:
                events = preface(state) + events
            standing_is_due = False
            for event in events:
                at = self._now()
                standing_is_due = standing_is_due or not (draft and outlasts(event.kind, at, draft.at))
                try:
                    record = log.append(head, at, event)
                    draft, summary = _project(draft, record)
                except CorruptLog as illegal:
                    raise Refusal(f"nothing was recorded, because {illegal.problem}") from None
                if summary:
                    tables.save_summary(log.connection, summary)
                head = Head(record.seq, record.hash)
            assert draft
            state = frozen(draft, state)
            if not before.seq or head.seq // RECENT_STRIDE > before.seq // RECENT_STRIDE:
                self._save_recent(state, head)
            elif standing_is_due:
                tables.save_standing(log.connection, draft, head.hash)
            if (point := _verified_point(head.seq)) > _verified_point(before.seq):
                self._save_verified(point)
            revision = log.revision()
        self._cached, self._cached_revision = (state, head), revision
        self._draft = state, draft
        return state

    def _save_recent(self, state: State, head: Head) -> None:
        tables.save_snapshot(self.log.connection, "recent", state, head.hash)
        tables.save_standing(self.log.connection, state, head.hash)

    def _save_verified(self, seq: int) -> None:
        state = self._replay(self._snapshot("verified"), seq) or fold(islice(self.log.records(), seq))
        tables.save_snapshot(self.log.connection, "verified", state, self.log.head_at(seq).hash)

    def rebuild(self) -> State:
        """Drop the projections and derive them again from the log."""
        with self.log.writing():
            return fold((), self._rebuild())

    def _rebuild(self) -> State | None:
        self._cached = None
        connection, head = self.log.connection, self.log.head()
        tables.recreate(connection)
        point, draft = _verified_point(head.seq), None
        for record, draft, summary in self.replayed():
            if summary:
                tables.save_summary(connection, summary)
            if record.seq == point:
                tables.save_snapshot(connection, "verified", frozen(draft), record.hash)
        if state := draft and frozen(draft):
            self._save_recent(state, head)
        return state

    def verified_state(self) -> State:
        """The state, replayed from the last verified point. Projections that differ are rebuilt."""
        self._cached = None
        with self.log.reading():
            state = self._replay(self._snapshot("verified"), self.log.head().seq)
            is_sound, has_views = state == self._stored(), views.are_in_place(self.log.connection)
        if not (state and is_sound):
            return self.rebuild()
        if not has_views:
            with self.log.writing():
                views.create(self.log.connection)
        return state

    def rounds(self, first: int = 0) -> list[Summary]:
        """The summaries from index `first` on. An imported history may have gaps."""
        with self.log.reading():
            if state := self._stored():
                stored = list(tables.summaries(self.log.connection, first))
                # Counting reads the whole table, and is needed only where there is a gap.
                unbroken = len(stored) == len(range(first, (state.tally.last or 0) + 1))
                if unbroken or tables.count_rounds(self.log.connection) == state.tally.count:
                    return stored
            latest = {summary.index: summary for _, _, summary in self.replayed() if summary}
            return [summary for summary in latest.values() if summary.index >= first]

    def replayed(self) -> Iterator[tuple[Record, State, Summary | None]]:
        """Each event, the state after it, and the summary that it writes, if any.

        The state is a draft that the next event changes; `steps.frozen` makes one to keep.
        """
        draft = None
        for record in self.log.records():
            draft, summary = _project(draft, record)
            yield record, draft, summary

    def audit(self) -> tuple[State, list[tuple[int, str]]]:
        """Replay the whole log, and say at which sequence numbers the stored projections differ from it."""
        self._cached = None
        problems: list[tuple[int, str]] = []
        with self.log.reading():
            stored, draft, latest = self._stored(), None, None
            snapshots = [kept[0] for kept in map(self._snapshot, ("verified", "recent")) if kept]
            points = {kept.seq for kept in snapshots}
            for record, draft, summary in self.replayed():
                seq = record.seq
                if seq in points and any(kept.seq == seq and kept != frozen(draft) for kept in snapshots):
                    problems.append((seq, f"the state stored at sequence number {seq} differs from a replay"))
                latest = summary or latest
                if stored and summary and summary.last_seq:
                    problems += self._summary_problems(summary, seq)
            state = fold((), draft and frozen(draft))
            if stored and latest and not latest.last_seq:
                problems += self._summary_problems(latest, state.seq)
            if not stored:
                problems.append((state.seq, "the stored projections are missing or out of date"))
            elif tables.count_rounds(self.log.connection) > state.tally.count:
                problems.append(
                    (state.seq, "the stored summaries include a round that the log does not have")
                )
        return state, problems

    def _summary_problems(self, summary: Summary, seq: int) -> list[tuple[int, str]]:
        if tables.holds_summary(self.log.connection, summary):
            return []
        return [(seq, f"the summary of round {summary.index} differs from sequence number {seq}")]


def _project(draft: State | None, record: Record) -> tuple[State, Summary | None]:
    attempt = draft.attempt if draft else None
    draft = advance(draft, record)
    return draft, summarise(attempt, record, draft)


def _verified_point(seq: int) -> int:
    return max(0, seq // VERIFIED_STRIDE - 1) * VERIFIED_STRIDE

"""The public, read-only way to question a run. It takes no lock, so a controller never waits for it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..ledger.records import Record
from ..projections import replay
from ..projections.history import History
from ..projections.lineage import Step, lineage
from ..projections.queries import RoundFilter, Table, find_rounds, round_table
from ..projections.rounds import SUMMARY_COLUMNS, Summary
from ..projections.search import EventFilter, find_events, seq_at
from .reading.vitals import open_log

if TYPE_CHECKING:
    from .reading.story import Story

__all__ = ["Audit", "EventFilter", "RoundFilter", "Step", "Table"]

_EVERY_ROUND, _EVERY_EVENT = RoundFilter(), EventFilter()


class Audit:
    """A run's log, open for reading in one thread. Each call sees the log as it is at that moment."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.history = History(open_log(Path(folder)), time.time)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.history.log.close()

    def rounds(self, wanted: RoundFilter = _EVERY_ROUND) -> list[Summary]:
        return find_rounds(self.history, wanted)

    def round_table(
        self, wanted: RoundFilter = _EVERY_ROUND, columns: Sequence[str] = SUMMARY_COLUMNS
    ) -> AbstractContextManager[Table]:
        """The same rounds as plain rows, in constant memory."""
        return round_table(self.history, wanted, columns)

    def story(self, index: int) -> "Story":
        from .reading.story import story_of

        return story_of(self.history, index)

    def lineage(self, name: str | int | None = None, last: int | None = None) -> list[Step]:
        """Newest first, from a round's candidate, from the start of a hash, or from the live weights."""
        return lineage(self.history, None if name is None else str(name), last)

    def events(self, wanted: EventFilter = _EVERY_EVENT, *, follow: bool = False) -> Iterator[Record]:
        return find_events(self.history, wanted, follow=follow)

    def seq_at(self, unix: float) -> int:
        return seq_at(self.history.log, unix)

    def replay(self, seq: int | None = None) -> replay.Settled | replay.Open | replay.Corrupt:
        return replay.replay(self.history.log, seq)

    def sql(self, query: str, parameters: Mapping[str, object] | None = None) -> list[dict[str, Any]]:
        with self.sql_table(query, parameters) as (columns, rows):
            return [dict(zip(columns, row, strict=True)) for row in rows]

    def sql_table(
        self, query: str, parameters: Mapping[str, object] | None = None
    ) -> AbstractContextManager[Table]:
        from ..projections import sql

        return sql.query(self.history, query, parameters)

    def views(self) -> dict[str, list[str]]:
        """The columns of each documented view."""
        from ..projections import sql

        return sql.describe(self.history)

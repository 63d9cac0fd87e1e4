"""Questions about rounds. They read the projection tables, and decode no event."""

import sqlite3
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..ledger.errors import Refusal
from . import tables, views
from .history import History
from .rounds import SUMMARY_COLUMNS, Summary

EVERYTHING = "1"


class Table(NamedTuple):
    """The rows are fetched as they are read, and only inside the `with` block that gave the table."""

    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]


@dataclass(frozen=True, kw_only=True)
class RoundFilter:
    """A round must meet every condition that is given, and any one value of each list."""

    outcomes: Sequence[str] = ()
    evidence: Sequence[str] = ()
    devices: Sequence[str] = ()
    cases: Sequence[str] = ()
    index: int | None = None
    imported: bool | None = None
    generation: str | None = None
    """The start of its hash."""
    since_unix: float | None = None
    until_unix: float | None = None
    """Reserved at or after `since_unix`, and before `until_unix`."""
    last: int | None = None
    """Only the newest so many of those that match."""


class Conditions:
    """A WHERE clause whose values are all bound. A condition without a value is left out."""

    def __init__(self, sql: str = EVERYTHING) -> None:
        self.sql = sql
        self.values: list[object] = []

    def add(self, sql: str, value: object) -> None:
        if value is not None:
            self.sql += f" AND {sql}"
            self.values.append(value)

    def among(self, column: str, values: Sequence[str]) -> None:
        if values:
            listed = [values] if isinstance(values, str) else values
            self.sql += f" AND {column} IN ({', '.join('?' * len(listed))})"
            self.values += listed


@contextmanager
def reading(history: History, index: int | None = None) -> Generator[sqlite3.Connection]:
    """One unchanging view of the log, its tables and its views.

    Those that are missing or out of date are derived for this view only, so a reader never writes.
    `index` is the only round that will be asked for, if there is just one.
    """
    if history.log.connection.in_transaction:
        yield history.log.connection
        return
    with history.log.reading():
        connection = history.log.connection
        current = history.is_current() and _has_rows(history, index)
        if current and views.are_in_place(connection):
            yield connection
            return
        if not current:
            _derive_rounds(history)
        views.define(connection, "temp")
        yield connection
        connection.rollback()


def _has_rows(history: History, index: int | None) -> bool:
    connection = history.log.connection
    # Counting reads the whole table. The index goes as text, since a user's may not fit in 64 bits.
    if connection.execute('SELECT 1 FROM rounds WHERE "index" = ?', (str(index),)).fetchone():
        return True
    return tables.count_rounds(connection) == history.state().tally.count


def _derive_rounds(history: History) -> None:
    connection, summaries = history.log.connection, history.rounds()
    tables.create_rounds(connection, "temp")
    for summary in summaries:
        tables.save_summary(connection, summary)


@contextmanager
def round_table(
    history: History, wanted: RoundFilter, columns: Sequence[str] = SUMMARY_COLUMNS
) -> Generator[Table]:
    """Oldest first. Plain rows, since months of rounds take too long to make into `Summary` values."""
    if unknown := set(columns) - set(SUMMARY_COLUMNS):
        raise Refusal(f"a round has no field {min(unknown)!r}; it has {', '.join(SUMMARY_COLUMNS)}")
    where = _conditions(wanted)
    with reading(history) as connection:
        if wanted.last is not None:
            newest_left_out = connection.execute(
                f'SELECT "index" FROM rounds WHERE {where.sql} ORDER BY "index" DESC LIMIT 1 OFFSET ?',
                (*where.values, wanted.last),
            ).fetchone()
            where.add('"index" > ?', newest_left_out and newest_left_out[0])
        query = f'SELECT {tables.quoted(columns)} FROM rounds WHERE {where.sql} ORDER BY "index"'
        with closing(connection.execute(query, where.values)) as cursor:
            yield Table(columns, _with_flags(cursor, columns))


def _with_flags(rows: Iterable[tuple[Any, ...]], columns: Sequence[str]) -> Iterable[Sequence[Any]]:
    """SQLite has no booleans."""
    if "imported" not in columns:
        return rows
    at = columns.index("imported")
    return ((*row[:at], bool(row[at]), *row[at + 1 :]) for row in rows)


def _conditions(wanted: RoundFilter) -> Conditions:
    where = Conditions()
    where.among("outcome", wanted.outcomes)
    where.among("evidence", wanted.evidence)
    where.among("device", wanted.devices)
    where.among("priority_case", wanted.cases)
    where.add('"index" = ?', wanted.index)
    where.add("imported = ?", wanted.imported)
    where.add("instr(generation_sha256, ?) = 1", wanted.generation and wanted.generation.lower())
    where.add("reserved_unix >= ?", wanted.since_unix)
    where.add("reserved_unix < ?", wanted.until_unix)
    return where


def find_rounds(history: History, wanted: RoundFilter) -> list[Summary]:
    with round_table(history, wanted) as table:
        return [tables.summary_of(tuple(row)) for row in table.rows]


def find_round(history: History, index: int) -> Summary:
    with reading(history, index) as connection:
        first, last = tables.first_and_last_round(connection)
        if first is None or last is None:
            raise Refusal(f"there is no round {index}; the run has had none yet")
        if not first <= index <= last:
            raise Refusal(f"there is no round {index}; the rounds run from {first} to {last}")
        if found := find_rounds(history, RoundFilter(index=index)):
            return found[0]
    raise Refusal(f"there is no round {index}: the imported history has no record of it")

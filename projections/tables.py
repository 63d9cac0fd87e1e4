"""The tables that hold the projections. They can be dropped at any time, and rebuilt from the log."""

import sqlite3
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal

from pydantic import ValidationError

from . import standing, views
from .rounds import Summary
from .state import State, Tally

StateName = Literal["current", "verified"]

_COLUMNS = tuple(Summary.model_fields)
_STATE_COLUMNS = ("name", "hash", "standing", "state")
_SAVE_SUMMARY = f"REPLACE INTO rounds VALUES ({', '.join('?' * len(_COLUMNS))})"
_row_of = attrgetter(*_COLUMNS)


def recreate(connection: sqlite3.Connection) -> None:
    columns = ", ".join(f'"{name}"' for name in _COLUMNS[1:])
    connection.execute("DROP TABLE IF EXISTS state")
    connection.execute("DROP TABLE IF EXISTS rounds")
    connection.execute("CREATE TABLE state (name TEXT PRIMARY KEY, hash TEXT, standing TEXT, state TEXT)")
    connection.execute(f'CREATE TABLE rounds ("index" INTEGER PRIMARY KEY, {columns})')
    views.create(connection)


def load_state(connection: sqlite3.Connection, name: StateName) -> tuple[State, str] | None:
    """A stored state and the hash of its last event; None if it is absent, damaged or of another shape."""
    if _columns(connection, "state") != _STATE_COLUMNS:
        return None
    as_bytes = ", ".join(f"CAST(coalesce({column}, '') AS BLOB)" for column in _STATE_COLUMNS[1:])
    row = connection.execute(f"SELECT {as_bytes} FROM state WHERE name = ?", (name,)).fetchone()
    if row is None:
        return None
    try:
        state = State.model_validate_json(row[2])
    except ValidationError:
        return None
    return (state, row[0].decode(errors="replace")) if row[1] == standing.encode(state).encode() else None


def save_state(connection: sqlite3.Connection, name: StateName, state: State, last_hash: str) -> None:
    connection.execute(
        """INSERT INTO state VALUES (?1, ?2, ?3, ?4)
           ON CONFLICT (name) DO UPDATE SET hash = ?2, standing = ?3, state = ?4""",
        (name, last_hash, standing.encode(state), state.model_dump_json()),
    )


def save_summary(connection: sqlite3.Connection, summary: Summary) -> None:
    connection.execute(_SAVE_SUMMARY, _row_of(summary))


def holds(connection: sqlite3.Connection, summary: Summary) -> bool:
    same = " AND ".join(f'"{name}" IS ?' for name in _COLUMNS)
    return connection.execute(f"SELECT 1 FROM rounds WHERE {same}", _row_of(summary)).fetchone() is not None


def summary_of(row: tuple[object, ...]) -> Summary:
    fields = dict(zip(_COLUMNS, row, strict=True))
    return Summary.model_construct(None, **fields | {"imported": bool(fields["imported"])})


def summaries(connection: sqlite3.Connection, first: int = 0) -> Iterator[Summary]:
    query = 'SELECT * FROM rounds WHERE "index" >= ? ORDER BY "index"'
    return map(summary_of, connection.execute(query, (first,)))


def count_rounds(connection: sqlite3.Connection) -> int:
    return connection.execute("SELECT count(*) FROM rounds").fetchone()[0]


def are_in_place(connection: sqlite3.Connection, tally: Tally) -> bool:
    """Whether both tables have today's columns, and hold the first round and the last."""
    if (_columns(connection, "state"), _columns(connection, "rounds")) != (_STATE_COLUMNS, _COLUMNS):
        return False
    ends = connection.execute('SELECT (SELECT min("index") FROM rounds), (SELECT max("index") FROM rounds)')
    return ends.fetchone() == (tally.first, tally.last)


def _columns(connection: sqlite3.Connection, table: str) -> tuple[str, ...]:
    return tuple(
        row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?, 'main')", (table,))
    )

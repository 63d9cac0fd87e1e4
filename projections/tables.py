"""The tables that hold the projections. They can be dropped at any time, and rebuilt from the log."""

import sqlite3
from collections.abc import Iterator
from typing import Literal

from pydantic import ValidationError

from .rounds import Summary
from .state import State

StateName = Literal["current", "verified"]

_COLUMNS = tuple(Summary.model_fields)
_STATE_COLUMNS = ("name", "hash", "state")


def recreate(connection: sqlite3.Connection) -> None:
    columns = ", ".join(f'"{name}"' for name in _COLUMNS[1:])
    connection.execute("DROP TABLE IF EXISTS state")
    connection.execute("DROP TABLE IF EXISTS rounds")
    connection.execute("CREATE TABLE state (name TEXT PRIMARY KEY, hash TEXT NOT NULL, state TEXT NOT NULL)")
    connection.execute(f'CREATE TABLE rounds ("index" INTEGER PRIMARY KEY, {columns})')


def load_state(connection: sqlite3.Connection, name: StateName) -> tuple[State, str] | None:
    """A stored state and the hash of its last event; None if it is absent or has another shape."""
    if _columns(connection, "state") != _STATE_COLUMNS:
        return None
    row = connection.execute("SELECT state, hash FROM state WHERE name = ?", (name,)).fetchone()
    try:
        return (State.model_validate_json(row[0]), row[1]) if row else None
    except ValidationError:
        return None


def save_state(connection: sqlite3.Connection, name: StateName, state: State, last_hash: str) -> None:
    connection.execute("REPLACE INTO state VALUES (?, ?, ?)", (name, last_hash, state.model_dump_json()))


def save_summary(connection: sqlite3.Connection, summary: Summary) -> None:
    values = [getattr(summary, name) for name in _COLUMNS]
    connection.execute(f"REPLACE INTO rounds VALUES ({', '.join('?' * len(values))})", values)


def summaries(connection: sqlite3.Connection, first: int = 0) -> Iterator[Summary]:
    for row in connection.execute('SELECT * FROM rounds WHERE "index" >= ? ORDER BY "index"', (first,)):
        yield Summary.model_construct(None, **dict(zip(_COLUMNS, row, strict=True)))


def are_in_place(connection: sqlite3.Connection, count: int) -> bool:
    """Whether both tables have today's columns, and hold the first and the last of `count` rounds."""
    if (_columns(connection, "state"), _columns(connection, "rounds")) != (_STATE_COLUMNS, _COLUMNS):
        return False
    ends = connection.execute('SELECT (SELECT min("index") FROM rounds), (SELECT max("index") FROM rounds)')
    return ends.fetchone() == ((0, count - 1) if count else (None, None))


def _columns(connection: sqlite3.Connection, table: str) -> tuple[str, ...]:
    return tuple(row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?)", (table,)))

"""The tables that hold the projections. They can be dropped at any time, and rebuilt from the log."""

import sqlite3
from collections.abc import Iterator
from typing import Literal

from pydantic import ValidationError

from .rounds import Summary
from .state import State

StateName = Literal["current", "verified"]

_COLUMNS = tuple(Summary.model_fields)


def recreate(connection: sqlite3.Connection) -> None:
    columns = ", ".join(f'"{name}"' for name in _COLUMNS[1:])
    connection.execute("DROP TABLE IF EXISTS state")
    connection.execute("DROP TABLE IF EXISTS rounds")
    connection.execute("CREATE TABLE state (name TEXT PRIMARY KEY, hash TEXT NOT NULL, state TEXT NOT NULL)")
    connection.execute(f'CREATE TABLE rounds ("index" INTEGER PRIMARY KEY, {columns})')


def load_state(connection: sqlite3.Connection, name: StateName) -> tuple[State, str] | None:
    """A stored state and the hash of its last event; None if it is absent or has another shape."""
    if not _has_table(connection, "state"):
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


def has_rounds(connection: sqlite3.Connection, count: int) -> bool:
    """Whether the table has today's columns and runs from the first round to the last."""
    if tuple(row[1] for row in connection.execute("PRAGMA table_info(rounds)")) != _COLUMNS:
        return False
    ends = connection.execute('SELECT (SELECT min("index") FROM rounds), (SELECT max("index") FROM rounds)')
    return ends.fetchone() == ((0, count - 1) if count else (None, None))


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone())

"""The tables that hold the projections. They can be dropped at any time, and rebuilt from the log.

`rounds` has a row for each round. `state` has three, each with the hash of the event that it ends at:
`current` holds the standing, which is all that `status` reads, and the others hold a whole state.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Literal

from pydantic import ValidationError
from pydantic_core import to_json

from . import views
from .rounds import SUMMARY_COLUMNS, Summary
from .standing import standing_fields
from .state import State, Tally

SnapshotName = Literal["recent", "verified"]

_STATE_COLUMNS = ("name", "hash", "standing", "state")
_SAVE_SUMMARY = f"REPLACE INTO rounds VALUES ({', '.join('?' * len(SUMMARY_COLUMNS))})"
_row_of = attrgetter(*SUMMARY_COLUMNS)


def recreate(connection: sqlite3.Connection) -> None:
    connection.execute("DROP TABLE IF EXISTS state")
    connection.execute("DROP TABLE IF EXISTS rounds")
    connection.execute("CREATE TABLE state (name TEXT PRIMARY KEY, hash TEXT, standing TEXT, state TEXT)")
    connection.execute("INSERT INTO state (name) VALUES ('current')")
    create_rounds(connection, "main")
    views.create(connection)


def create_rounds(connection: sqlite3.Connection, schema: Literal["main", "temp"]) -> None:
    """A table in `temp` hides the one in `main` from this connection."""
    connection.execute(
        f'CREATE TABLE {schema}.rounds ("index" INTEGER PRIMARY KEY, {quoted(SUMMARY_COLUMNS[1:])})'
    )


def quoted(columns: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def load_snapshot(connection: sqlite3.Connection, name: SnapshotName) -> tuple[State, str] | None:
    """A stored state and the hash of its last event; None if it is absent, damaged or of another shape."""
    if _columns(connection, "state") != _STATE_COLUMNS:
        return None
    # As bytes, since the text may be damaged.
    query = "SELECT CAST(state AS BLOB), CAST(coalesce(hash, '') AS BLOB) FROM state WHERE name = ?"
    row = connection.execute(query, (name,)).fetchone()
    try:
        return (State.model_validate_json(row[0]), row[1].decode(errors="replace")) if row else None
    except ValidationError:
        return None


def save_snapshot(connection: sqlite3.Connection, name: SnapshotName, state: State, last_hash: str) -> None:
    row = last_hash, state.model_dump_json(), name
    connection.execute("REPLACE INTO state (hash, state, name) VALUES (?, ?, ?)", row)


def save_standing(connection: sqlite3.Connection, state: State, last_hash: str) -> None:
    row = last_hash, to_json(standing_fields(state)).decode()
    connection.execute("UPDATE state SET hash = ?, standing = ? WHERE name = 'current'", row)


def save_summary(connection: sqlite3.Connection, summary: Summary) -> None:
    connection.execute(_SAVE_SUMMARY, _row_of(summary))


def holds_summary(connection: sqlite3.Connection, summary: Summary) -> bool:
    same = " AND ".join(f'"{name}" IS ?' for name in SUMMARY_COLUMNS)
    return connection.execute(f"SELECT 1 FROM rounds WHERE {same}", _row_of(summary)).fetchone() is not None


def summary_of(row: tuple[object, ...]) -> Summary:
    fields = dict(zip(SUMMARY_COLUMNS, row, strict=True))
    return Summary.model_construct(None, **fields | {"imported": bool(fields["imported"])})


def summaries(connection: sqlite3.Connection, first: int = 0) -> Iterator[Summary]:
    query = 'SELECT * FROM rounds WHERE "index" >= ? ORDER BY "index"'
    return map(summary_of, connection.execute(query, (first,)))


def count_rounds(connection: sqlite3.Connection) -> int:
    return connection.execute("SELECT count(*) FROM rounds").fetchone()[0]


def first_and_last_round(connection: sqlite3.Connection) -> tuple[int, int] | tuple[None, None]:
    query = 'SELECT (SELECT min("index") FROM rounds), (SELECT max("index") FROM rounds)'
    return connection.execute(query).fetchone()


def are_in_place(connection: sqlite3.Connection, tally: Tally) -> bool:
    """Whether both tables have today's columns, and hold the first round and the last."""
    return (
        _columns(connection, "state") == _STATE_COLUMNS
        and _columns(connection, "rounds") == SUMMARY_COLUMNS
        and first_and_last_round(connection) == (tally.first, tally.last)
    )


def _columns(connection: sqlite3.Connection, table: str) -> tuple[str, ...]:
    return tuple(
        row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?, 'main')", (table,))
    )

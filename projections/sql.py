"""A user's own SQL, which can read everything and change nothing."""

import sqlite3
from collections.abc import Generator, Mapping
from contextlib import closing, contextmanager

from sqlite_utils import Database
from sqlite_utils.db import View
from sqlite_utils.utils import dedupe_keys

from ..ledger.errors import Refusal
from . import views
from .history import History
from .queries import Table, reading

STEPS_BETWEEN_SIGNAL_CHECKS = 10_000

_DOCUMENTED = (*views.VIEWS, "events")
_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_DESCRIBING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "data_version"}
_ONLY_READS = "only a query that reads is allowed, such as SELECT; nothing was changed"


@contextmanager
def query(history: History, sql: str, parameters: Mapping[str, object] | None = None) -> Generator[Table]:
    """`parameters` fill placeholders like `:name`."""
    with reading(history) as connection, _read_only(connection):
        try:
            with closing(_database(connection).execute(sql, dict(parameters or {}))) as cursor:
                if cursor.description is None:
                    raise Refusal(_ONLY_READS)
                yield Table(dedupe_keys(column[0] for column in cursor.description), cursor)
        except sqlite3.Error as error:
            raise _explained(error) from None


def describe(history: History) -> dict[str, list[str]]:
    """The columns of each view and table that is safe to build on."""
    with reading(history) as connection:
        database = _database(connection)
        return {name: [column.name for column in View(database, name).columns] for name in _DOCUMENTED}


def _database(connection: sqlite3.Connection) -> Database:
    # A plugin could add a function that writes.
    return Database(connection, recursive_triggers=False, execute_plugins=False)


@contextmanager
def _read_only(connection: sqlite3.Connection) -> Generator[None]:
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_authorise)
    # Python runs a signal's handler only between its own instructions, so it is given some.
    connection.set_progress_handler(lambda: 0, STEPS_BETWEEN_SIGNAL_CHECKS)
    try:
        yield
    finally:
        connection.set_progress_handler(None, 0)
        connection.set_authorizer(None)
        connection.execute("PRAGMA query_only = OFF")


def _authorise(action: int, subject: str | None, *_: str | None) -> int:
    allowed = (
        action in _READS
        or (action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in _DESCRIBING_PRAGMAS)
        # SQLite asks this when a function like json_each is first used. It refuses a real update itself.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _explained(error: sqlite3.Error) -> BaseException:
    match getattr(error, "sqlite_errorname", None):
        case "SQLITE_INTERRUPT":  # sqlite3 swallows what the progress handler raised
            return KeyboardInterrupt()
        case "SQLITE_AUTH" | "SQLITE_READONLY":
            return Refusal(_ONLY_READS)
        case "SQLITE_ERROR" if "no such" in str(error):
            return Refusal(f"the query failed: {error}; `elver sql RUN` lists the views and their columns")
        case _:
            return Refusal(f"the query failed: {error}")

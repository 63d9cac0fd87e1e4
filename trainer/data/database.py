"""`annotations.db`: opening it, and changing it durably.

It has a rollback journal and no write-ahead log, so that polling it creates no files.
"""

import sqlite3
import uuid
from collections.abc import Generator
from contextlib import closing, contextmanager
from math import inf
from pathlib import Path

from ...ledger.errors import Refusal
from ..files import disk, locks

FORMAT = 1
DATABASE, FILES, LOCK = "annotations.db", "annotations", "annotations.lock"
# An acknowledgement waits for an add to finish, but not until the heartbeat is stale.
BUSY_SECONDS = 100
GONE = "('retracted', 'replaced')"

_WAY_OUT = f"restore it from a backup, or move it and {FILES}/ aside and add the files in there again"


def exists(root: Path) -> bool:
    """Whether the run has a store. The database is made before the folder, so a folder alone is a loss."""
    was_used = (root / FILES).exists()
    if was_used and not (root / DATABASE).exists():
        raise Refusal(f"{root / DATABASE} is missing, although annotations were added; {_WAY_OUT}")
    return was_used or (root / DATABASE).exists()


@contextmanager
def connected(root: Path) -> Generator[sqlite3.Connection]:
    path = root / DATABASE
    uri = f"{path.absolute().as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None, timeout=BUSY_SECONDS)) as database:
            (stored_format,) = database.execute("PRAGMA user_version").fetchone()
            if stored_format > FORMAT:
                raise Refusal(
                    f"{path} has format {stored_format}, from a newer release; "
                    f"this one reads up to {FORMAT}. Upgrade Elver"
                )
            if stored_format == 0:
                raise Refusal(f"{path} holds no annotation store; {_WAY_OUT}")
            yield database
    except sqlite3.DatabaseError as error:
        passing = isinstance(error, sqlite3.OperationalError)
        advice = "check the free space and the permissions, and try again" if passing else _WAY_OUT
        raise Refusal(f"{path} cannot be used: {error}; {advice}") from None


def in_memory(original: sqlite3.Connection | None = None) -> sqlite3.Connection:
    """A copy of `original`, or an empty store."""
    database = sqlite3.connect(":memory:", isolation_level=None)
    if original:
        original.backup(database)
        return database
    # Imported here because sqlite-utils takes longer to load than a small add takes to run.
    from sqlite_utils import Database

    from .schema import migrations

    migrations.apply(Database(database))
    return database


@contextmanager
def for_changes(root: Path) -> Generator[sqlite3.Connection]:
    """Commands take turns here. The first one creates the store."""
    with locks.holding(root / LOCK, inf):
        if not exists(root):
            with closing(in_memory()) as empty:
                disk.put(root / DATABASE, empty.serialize())
        with connected(root) as database:
            yield database


@contextmanager
def reading(database: sqlite3.Connection) -> Generator[None]:
    """One unchanging view. Writers wait for it, so nothing is printed inside."""
    database.execute("BEGIN")
    with database:
        yield


@contextmanager
def writing(database: sqlite3.Connection) -> Generator[None]:
    # Removing the journal is the commit, and only EXTRA syncs that.
    database.execute("PRAGMA synchronous = EXTRA")
    # Pages stay in memory until the commit, so that the controller's polls are not held up before it.
    database.execute("PRAGMA cache_spill = OFF")
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def generation(database: sqlite3.Connection) -> str:
    return database.execute("SELECT generation FROM store").fetchone()[0]


def begin_generation(database: sqlite3.Connection) -> None:
    # Not a counter, which would repeat itself after a restore from a backup.
    database.execute("UPDATE store SET generation = ?", (uuid.uuid4().hex,))


def mark_used(root: Path) -> None:
    """Before the database first holds what cannot be read again from the config's files."""
    disk.sync(root)  # the folder must not outlast the database's name
    disk.ensure_folder(root / FILES)

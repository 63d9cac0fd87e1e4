"""The append-only, hash-chained event log in SQLite.

The event types are imported only where events are read or written: `status` needs neither, and has no
time to load pydantic.
"""

import os
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from .chain import GENESIS, Head
from .errors import CorruptLog, Refusal
from .head_file import LINE_BYTES, WriterLock, head_in, line_of, recorded_head
from .kinds import kind_among

if TYPE_CHECKING:
    from .events import Event
    from .records import Record, Row

FORMAT = 1
BATCH_EVENTS = 128
# Twice the size at which SQLite empties the write-ahead log by itself, unless readers are in the way.
WAL_BYTES = 8 * 2**20

# Such a connection takes no locks, cannot write, and does not see what is written later.
_AT_REST = "immutable=1"
# As bytes, because damaged text must reach the check that can name the event.
_HEADS = "SELECT seq, CAST(hash AS BLOB) FROM events"
_ROWS = "SELECT * FROM events WHERE seq > ? ORDER BY seq LIMIT ?"

Revision = tuple[int, int]


class Log:
    """One connection to `ledger.db`."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        self._head_path = path.with_suffix(".head")
        self._writer_lock = WriterLock(self._head_path)
        self._appended: Head | None = None
        self._data_version: int | None = None
        self._as_left: tuple[bytes, Revision | None] | None = None
        self._open(create)

    def _open(self, create: bool = False) -> None:
        try:
            self._connect(_open_mode(self.path, create), create)
        except sqlite3.OperationalError as error:
            # A full disk has no room for the WAL's index, but a database at rest can be read without one.
            if create or error.sqlite_errorname != "SQLITE_IOERR_SHMSIZE" or self.wal_bytes():
                raise
            self._connect(_AT_REST, create)

    def _reopen(self) -> None:
        self.close()
        self._open()

    def _connect(self, mode: str, create: bool) -> None:
        self.connection = sqlite3.connect(
            f"{self.path.absolute().as_uri()}?{mode}", uri=True, isolation_level=None, timeout=30
        )
        # For the statements of an append, which would each make a cursor of their own.
        self._execute = self.connection.cursor().execute
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise
        self._at_rest = mode == _AT_REST

    def _prepare(self, create: bool) -> None:
        (stored_format,) = self.connection.execute("PRAGMA user_version").fetchone()
        if stored_format > FORMAT:
            raise Refusal(
                f"{self.path} has format {stored_format}, from a newer release; "
                f"this one reads up to {FORMAT}. Upgrade Elver"
            )
        if stored_format == 0 and not create:
            raise CorruptLog(1, f"{self.path} holds no event log")
        # In WAL mode only FULL syncs each commit.
        self.connection.execute("PRAGMA synchronous = FULL")
        self.connection.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
        if stored_format < FORMAT:
            self._migrate()

    def _migrate(self) -> None:
        # Imported here because sqlite-utils takes longer to load than `status` takes to run.
        from sqlite_utils import Database

        from ..migrations.schema import migrations

        with self._writer_lock, closing(Database(self.path)) as database:
            database.enable_wal()
            migrations.apply(database)

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def reading(self) -> Generator[None]:
        """One unchanging view of the log, however much is appended meanwhile."""
        if self.connection.in_transaction:
            yield
            return
        # Read first: a head recorded after the view began would look like a log cut short.
        recorded = recorded_head(self._head_path)
        if self._at_rest and recorded.seq > self.head().seq:
            self._reopen()
        self.connection.execute("BEGIN")
        with self.connection:
            self._check_reaches(recorded)
            yield

    @contextmanager
    def writing(self) -> Generator[None]:
        """One durable transaction. Writers take turns, which avoids a WAL fault in SQLite before 3.51.3."""
        if self._at_rest:
            self._reopen()
        if self._at_rest:
            raise Refusal(f"{self.path} cannot be written: the disk is full, or the run is read-only")
        with self._writer_lock as descriptor:
            self._execute("BEGIN IMMEDIATE")
            try:
                # Nobody else can write until the commit, so this is asked only once.
                self._data_version = self._ask_data_version()
                line, self._appended = os.pread(descriptor, LINE_BYTES, 0), None
                if (line, self.revision()) != self._as_left:
                    self._check_reaches(head_in(line))
                yield
                left = line_of(self._appended or self.head()), self.revision()
                # `commit()` would compile the statement anew each time.
                self._execute("COMMIT")
            finally:
                self._data_version = None
                self.connection.rollback()
            # Written after the commit and not synced, so it can lag behind the log but never lead it.
            os.pwrite(descriptor, left[0], 0)
            self._as_left = left

    def revision(self) -> Revision | None:
        """Differs once anyone else has written, or this connection has changed a row. None while at rest."""
        if self._at_rest:
            return None
        return self._data_version or self._ask_data_version(), self.connection.total_changes

    def _ask_data_version(self) -> int:
        return self._execute("PRAGMA data_version").fetchone()[0]

    def wal_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return os.stat(f"{self.path}-wal").st_size
        return 0

    def checkpoint(self) -> None:
        """Let the next append start an overgrown write-ahead log afresh. It never waits for a reader.

        SQLite tries this only just after a commit, when a busy reader is always one commit behind. Between
        appends the readers have caught up, so a writer should call this while it has nothing to write.
        """
        if not self._at_rest and self.wal_bytes() > WAL_BYTES:
            with self._writer_lock:
                self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _check_reaches(self, recorded: Head) -> None:
        found = self.head_at(recorded.seq)
        if found == recorded:
            return
        if (head := self.head()).seq < recorded.seq:
            raise CorruptLog(
                head.seq + 1, f"it was cut short; {self._head_path.name} shows {recorded.seq} events"
            )
        raise CorruptLog(recorded.seq, f"the event is not the one that {self._head_path.name} records")

    def head(self) -> Head:
        return _head(self.connection.execute(f"{_HEADS} ORDER BY seq DESC LIMIT 1"))

    def head_at(self, seq: int) -> Head:
        return _head(self.connection.execute(f"{_HEADS} WHERE seq <= ? ORDER BY seq DESC LIMIT 1", (seq,)))

    def append(self, previous: Head, at: float, event: "Event") -> "Record":
        """Add one event inside `writing()`."""
        records = _records()
        row = records.encode(previous, at, event)
        self._execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", row)
        self._appended = Head(row[0], row[5])
        return records.read_back(row)

    def records(self, after: Head = GENESIS) -> Iterator["Record"]:
        """The events after `after`, each checked against the chain. Only `reading()` fixes the view."""
        return chain.from_iterable(self._batches(after))

    def _batches(self, after: Head) -> Iterator[list["Record"]]:
        """They begin small, since many callers want one event. Damage is raised where the reader meets it."""
        size = 1
        while True:
            rows: list[Row] = []
            unreadable = None
            try:
                rows.extend(self.connection.execute(_ROWS, (after.seq, size)))
            except sqlite3.DatabaseError as error:
                # The rest of SQLite's message about damaged text is that text.
                reason = str(error).partition(" with text ")[0]
                unreadable = CorruptLog(after.seq + len(rows) + 1, f"SQLite cannot read it ({reason})")
            records, problem = _records().decode(after, rows)
            yield records
            if problem := problem or unreadable:
                raise problem
            if len(rows) < size:
                return
            after, size = Head(records[-1].seq, records[-1].hash), min(2 * size, BATCH_EVENTS)

    def record_at(self, seq: int) -> "Record":
        """Checked against the stored hash before it."""
        return next(self.records(self.head_at(seq - 1)))

    def events_of(self, kinds: Sequence[str]) -> Iterator["Event"]:
        """The events of these kinds, oldest first."""
        query = f"SELECT seq FROM events WHERE {kind_among(kinds)} ORDER BY seq"
        for (seq,) in self.connection.execute(query):
            yield self.record_at(seq).event

    def copy_to(self, path: Path) -> None:
        """Write a consistent copy of the log, with its own head."""
        with closing(sqlite3.connect(path)) as target:
            self.connection.backup(target)
        with closing(Log(path)) as copy, copy.writing():
            pass


@cache
def _records():
    from . import records

    return records


def _head(found: sqlite3.Cursor) -> Head:
    row = found.fetchone()
    return Head(row[0], row[1].decode(errors="replace")) if row else GENESIS


def _open_mode(path: Path, create: bool) -> str:
    if create:
        return "mode=rwc"
    if os.access(path.parent, os.W_OK) and os.access(path, os.W_OK):
        return "mode=rw"
    # Without write access SQLite cannot open a cleanly closed WAL database, unless told it is at rest.
    return "mode=ro" if Path(f"{path}-wal").exists() else _AT_REST

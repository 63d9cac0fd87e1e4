"""The append-only, hash-chained event log in SQLite."""

import os
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from filelock import lock_descriptor

from .errors import CorruptLog, Refusal
from .events import Event
from .records import GENESIS, Head, Record, decode, encode

FORMAT = 1

# Such a connection takes no locks, cannot write, and does not see what is written later.
_AT_REST = "immutable=1"


class Log:
    """One connection to `ledger.db`.

    `ledger.head` beside it is the writer lock, and records the last event outside the database, so
    that a log which was cut short is noticed.
    """

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        self._head_path = path.with_suffix(".head")
        self._open(create)

    def _open(self, create: bool = False) -> None:
        try:
            self._connect(_open_mode(self.path, create), create)
        except sqlite3.OperationalError as error:
            # A full disk has no room for the WAL's index, but a database at rest can be read without one.
            wal = Path(f"{self.path}-wal")
            if create or error.sqlite_errorname != "SQLITE_IOERR_SHMSIZE":
                raise
            if wal.exists() and wal.stat().st_size:
                raise
            self._connect(_AT_REST, create)

    def _reopen(self) -> None:
        self.close()
        self._open()

    def _connect(self, mode: str, create: bool) -> None:
        self.connection = sqlite3.connect(
            f"{self.path.absolute().as_uri()}?{mode}", uri=True, isolation_level=None, timeout=30
        )
        # Damaged text must reach the hash check, which can name the event.
        self.connection.text_factory = partial(bytes.decode, errors="replace")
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
        if stored_format < FORMAT:
            self._migrate()

    def _migrate(self) -> None:
        # Imported here because sqlite-utils takes longer to load than `status` takes to run.
        from sqlite_utils import Database

        from ..migrations.schema import migrations

        with self._writer_lock(), closing(Database(self.path)) as database:
            database.enable_wal()
            migrations.apply(database)

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def _writer_lock(self) -> Generator[int]:
        descriptor = os.open(self._head_path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            lock_descriptor(descriptor, poll_interval=0.002)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def _transaction(self, begin: str) -> Generator[None]:
        self.connection.execute(begin)
        with self.connection:
            yield

    @contextmanager
    def reading(self) -> Generator[None]:
        """One unchanging view of the log, however much is appended meanwhile."""
        if self.connection.in_transaction:
            yield
            return
        # Read first: a head recorded after the view began would look like a log cut short.
        recorded = self._recorded_head()
        if self._at_rest and recorded.seq > self.head().seq:
            self._reopen()
        with self._transaction("BEGIN"):
            self._check_reaches(recorded)
            yield

    @contextmanager
    def writing(self) -> Generator[None]:
        """One durable transaction. Writers take turns, which avoids a WAL fault in SQLite before 3.51.3."""
        if self._at_rest:
            self._reopen()
        if self._at_rest:
            raise Refusal(f"{self.path} cannot be written: the disk is full, or the run is read-only")
        with self._writer_lock() as descriptor:
            with self._transaction("BEGIN IMMEDIATE"):
                self._check_reaches(self._recorded_head())
                yield
                head = self.head()
            # Written after the commit and not synced, so it can lag behind the log but never lead it.
            os.pwrite(descriptor, _head_line(head), 0)

    def _recorded_head(self) -> Head:
        try:
            seq, digest, repeated = self._head_path.read_text().split()
        except (FileNotFoundError, ValueError):
            return GENESIS
        return Head(int(seq), digest) if seq == repeated and seq.isdecimal() else GENESIS

    def _check_reaches(self, recorded: Head) -> None:
        head = self.head()
        if head.seq < recorded.seq:
            raise CorruptLog(
                head.seq + 1, f"it was cut short; {self._head_path.name} shows {recorded.seq} events"
            )
        if self.head_at(recorded.seq) != recorded:
            raise CorruptLog(recorded.seq, f"the event is not the one that {self._head_path.name} records")

    def head(self) -> Head:
        row = self.connection.execute("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1").fetchone()
        return Head(*row) if row else GENESIS

    def head_at(self, seq: int) -> Head:
        row = self.connection.execute(
            "SELECT seq, hash FROM events WHERE seq <= ? ORDER BY seq DESC LIMIT 1", (seq,)
        ).fetchone()
        return Head(*row) if row else GENESIS

    def append(self, previous: Head, at: float, event: Event) -> Record:
        """Add one event inside `writing()`."""
        row = encode(previous, at, event)
        self.connection.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", row)
        # Decoding proves that what was stored can be read back.
        return decode(previous, row)

    def records(self, after: Head = GENESIS) -> Iterator[Record]:
        """The events after `after`, each checked against the chain."""
        try:
            for row in self.connection.execute(
                "SELECT * FROM events WHERE seq > ? ORDER BY seq", (after.seq,)
            ):
                record = decode(after, row)
                after = Head(record.seq, record.hash)
                yield record
        except sqlite3.DatabaseError as error:
            raise CorruptLog(after.seq + 1, f"SQLite cannot read it ({error})") from None

    def events_of(self, kinds: Sequence[str]) -> Iterator[Event]:
        """The events of these kinds, oldest first, each checked against the stored hash before it."""
        query = f"""SELECT coalesce(previous.hash, ?), events.* FROM events
                    LEFT JOIN events AS previous ON previous.seq = events.seq - 1
                    WHERE events.kind IN ({", ".join("?" * len(kinds))}) ORDER BY events.seq"""
        for row in self.connection.execute(query, (GENESIS.hash, *kinds)):
            yield decode(Head(row[1] - 1, row[0]), row[1:]).event

    def copy_to(self, path: Path) -> None:
        """Write a consistent copy of the log, with its own head."""
        with closing(sqlite3.connect(path)) as target:
            self.connection.backup(target)
        with closing(Log(path)) as copy, copy.writing():
            pass


def _head_line(head: Head) -> bytes:
    # The number stands at both ends, so that a reader can tell a line that is half written.
    return f"{head.seq:020} {head.hash} {head.seq:020}\n".encode()


def _open_mode(path: Path, create: bool) -> str:
    if create:
        return "mode=rwc"
    if os.access(path.parent, os.W_OK) and os.access(path, os.W_OK):
        return "mode=rw"
    # Without write access SQLite cannot open a cleanly closed WAL database, unless told it is at rest.
    return "mode=ro" if Path(f"{path}-wal").exists() else _AT_REST

"""The store's index of examples, kept in step with the config's training files and with the recipe."""

import hashlib
import json
import sqlite3
from collections.abc import Generator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ...ledger.errors import Refusal
from ..files import inputs
from ..run import Run
from . import database as db
from .entries import Entry, Scanner
from .files import File, damage_of, files_in_force

# Less than this is read in a moment by whichever command needs it first.
LARGE_TRAINING_BYTES = 2**20


def uses_store(run: Run) -> bool:
    return run.data.given is None and not run.state().policy.data


def require_store(run: Run) -> None:
    if not uses_store(run):
        source = run.state().policy.data or "the source given from Python"
        raise Refusal(
            f"this run takes its annotations and priority cases from {source}, not from the built-in store; "
            "change them there, or remove `data` from elver.toml and run `elver reconfigure RUN`"
        )


@contextmanager
def changing(run: Run) -> Generator[sqlite3.Connection]:
    """The store, for a change that needs no index."""
    require_store(run)
    run.require_writable()
    with db.for_changes(run.root) as database:
        yield database


class Index:
    def __init__(self, run: Run) -> None:
        require_store(run)
        state, hashes = run.state(), inputs.Hashes()
        policy = state.policy
        self._run, self.scanner = run, Scanner(run.root, state)
        sources = inputs.recipe_sources(run.root, policy, state.recipe.sources, hashes)
        basis = [policy.recipe, policy.options, sources, state.pins.model_dump(), policy.witnesses]
        self._basis = hashlib.sha256(json.dumps(basis, sort_keys=True).encode()).hexdigest()
        self._train = [
            File(place - len(policy.train), name, hashes.of(run.root / name))
            for place, name in enumerate(policy.train)
        ]

    @contextmanager
    def changing(self) -> Generator[sqlite3.Connection]:
        with changing(self._run) as database:
            self._refresh(database)
            yield database

    @contextmanager
    def copied(self) -> Generator[sqlite3.Connection]:
        """An up-to-date copy in memory, which holds nobody up and creates no store."""
        root = self._run.root
        if db.exists(root):
            with db.connected(root) as database:
                stale, copy = self._is_stale(database), db.in_memory(database)
            if stale and self._run.is_writable():
                with self.changing() as database:
                    database.backup(copy)
        else:
            copy = db.in_memory()
        with closing(copy):
            self._refresh(copy)
            yield copy

    def _has_basis(self, database: sqlite3.Connection) -> bool:
        return database.execute("SELECT basis FROM store").fetchone()[0] == self._basis

    def _is_stale(self, database: sqlite3.Connection) -> bool:
        cached = [file for file in files_in_force(database) if file.number < 0]
        return cached != self._train or not self._has_basis(database)

    def _refresh(self, database: sqlite3.Connection) -> None:
        if not self._is_stale(database):
            return
        known, same_basis = files_in_force(database), self._has_basis(database)
        wanted = [*self._train, *(file for file in known if file.number > 0)]
        # Read before the transaction, which an acknowledgement would have to wait for.
        read = [(file, self._scan(file)) for file in wanted if not (same_basis and file in known)]
        with db.writing(database):
            _follow_keys(database, [(file, entries) for file, entries in read if file in known])
            for file in known:
                if not (same_basis and file in wanted):
                    database.execute("DELETE FROM examples WHERE file = ?", (file.number,))
            database.execute("DELETE FROM files WHERE number < 0")
            database.executemany(
                "INSERT INTO files (number, name, stored) VALUES (?, ?, ?)",
                [(file.number, file.name, file.stored) for file in self._train],
            )
            for file, entries in read:
                insert_entries(database, file, entries)
            database.execute("UPDATE store SET basis = ?", (self._basis,))

    def _scan(self, file: File) -> list[Entry]:
        root = self._run.root
        if file.number < 0:
            return self.scanner.scan(root / file.name).entries
        if damage := damage_of(root, file):
            raise Refusal(damage)
        folder, witnesses = root / db.FILES, None
        if file.witnesses is not None:
            witnesses = {name: folder / stored for name, stored in file.witnesses.items()}
        return self.scanner.scan(folder / file.stored, witnesses).entries


def insert_entries(database: sqlite3.Connection, file: File, entries: Sequence[Entry]) -> None:
    number, authority = file.number, file.authority
    database.executemany(
        "INSERT INTO examples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        ((number, position, authority, *entry[:-1]) for position, entry in enumerate(entries, 1)),
    )


def _follow_keys(database: sqlite3.Connection, read_again: list[tuple[File, list[Entry]]]) -> None:
    """Where an edited recipe gives the same examples other keys, what was taken out stays out."""
    moved, changed = set[tuple[int, int]](), False
    for file, entries in read_again:
        rows = database.execute("SELECT key FROM examples WHERE file = ? ORDER BY position", (file.number,))
        before, after = [key for (key,) in rows], [entry.key for entry in entries]
        changed = changed or before != after
        # Other witnesses admit other trees, so in silver a position proves nothing unless all keys are new.
        if len(before) == len(after) and (file.witnesses is None or set(before).isdisjoint(after)):
            moved |= {(new, old) for old, new in zip(before, after, strict=True) if old != new}
    database.executemany(
        """INSERT INTO removals SELECT DISTINCT ?, up_to, silver_only, by_file, user, note, at_unix
           FROM removals WHERE key = ?""",
        sorted(moved),
    )
    if changed and db.generation(database):
        db.begin_generation(database)


def index_large_training_files(run: Run) -> None:
    """For `init`, so that the first add need not read them."""
    paths = [Path(run.root, name) for name in run.state().policy.train]
    if uses_store(run) and sum(path.stat().st_size for path in paths) > LARGE_TRAINING_BYTES:
        with Index(run).changing():
            pass

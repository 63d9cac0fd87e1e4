"""The store's index of examples, kept in step with the config's training files and with the recipe."""

import hashlib
import json
import sqlite3
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from ...ledger.errors import Refusal
from ..files import inputs
from ..run import Run
from . import database as db
from .entries import Entry, Scanner
from .files import File, damage_of, files_in_force
from .privacy import keep_private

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
        state = run.state()
        policy = self._policy = state.policy
        self._run, self.scanner = run, Scanner(run.root, state)
        sources = inputs.recipe_sources(run.root, policy, state.recipe.sources, inputs.Hashes())
        basis = [policy.recipe, policy.options, sources, state.pins.model_dump(), policy.witnesses]
        self._basis = hashlib.sha256(json.dumps(basis, sort_keys=True).encode()).hexdigest()

    @cached_property
    def _train(self) -> list[File]:
        names, hashes = self._policy.train, inputs.Hashes()
        return [
            File(place - len(names), name, hashes.of(self._run.root / name))
            for place, name in enumerate(names)
        ]

    def fits_recipe(self) -> bool:
        """Whether the stored index, if one was made, is of today's recipe, scored sets and witnesses."""
        if not db.exists(self._run.root):
            return True
        with db.connected(self._run.root) as database:
            return _basis_of(database) in ("", self._basis)

    @contextmanager
    def changing(self) -> Generator[sqlite3.Connection]:
        root = self._run.root
        with changing(self._run) as database:
            keep_private(root, (root / file.name for file in self._train), [root / db.DATABASE])
            self._refresh(database)
            yield database

    @contextmanager
    def current(self) -> Generator[sqlite3.Connection]:
        """For reading only. Where there is no store, or a stale one is read-only, it is made in memory."""
        with ExitStack() as opened:
            stored = opened.enter_context(db.connected(self._run.root)) if db.exists(self._run.root) else None
            if stored and not self._is_stale(stored):
                yield stored
            elif stored and self._run.is_writable():
                with self.changing():
                    pass
                yield stored
            else:
                copy = opened.enter_context(closing(db.in_memory(stored)))
                self._refresh(copy)
                yield copy

    @contextmanager
    def copied(self) -> Generator[sqlite3.Connection]:
        """For trying a change out, which then holds nobody up."""
        with self.current() as database, closing(db.in_memory(database)) as copy:
            yield copy

    def _has_basis(self, database: sqlite3.Connection) -> bool:
        return _basis_of(database) == self._basis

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


def _basis_of(database: sqlite3.Connection) -> str:
    return database.execute("SELECT basis FROM store").fetchone()[0]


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

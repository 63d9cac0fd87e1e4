"""The built-in annotation store as the controller sees it. Nothing here reads an example."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...ledger.errors import Refusal
from ...ledger.values import Case, Receipt
from ..files import disk
from . import database as db
from .files import File, added_files, damage_of
from .interface import DataStatus, Export, ExportedFile

OPEN_CASE = "state IN ('awaiting_review', 'reviewed')"
# What can be trained goes before what would only wait.
RANKING = "state = 'reviewed' DESC, urgency DESC, number"
_REVISION = "max(0, (SELECT count(*) FROM files WHERE case_id = cases.id) - 1)"


class _Part(NamedTuple):
    """A file, less the examples with some keys."""

    file: File
    without: set[int]
    urgent: bool = False


class AnnotationStore:
    """It connects for each call, and so follows a database that is created or restored meanwhile."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def status(self) -> DataStatus:
        if not db.exists(self._root):
            return DataStatus(generation="")
        with db.connected(self._root) as database:
            return DataStatus(generation=db.generation(database))

    def export(self, folder: Path, case: str | None) -> Export:
        if not db.exists(self._root):
            return Export(generation="")
        with db.connected(self._root) as database, db.reading(database):
            generation = db.generation(database)
            parts = list(_parts(database, case))
            withdrawn = database.execute(
                "SELECT DISTINCT key FROM removals WHERE NOT silver_only ORDER BY key"
            )
            withdrawn = tuple(key for (key,) in withdrawn)
        files = tuple(self._link(part, folder) for part in parts)
        return Export(generation=generation, files=files, withdrawn=withdrawn)

    def _link(self, part: _Part, folder: Path) -> ExportedFile:
        file = part.file
        if damage := damage_of(self._root, file):
            raise Refusal(damage)
        # The worker's errors quote these names. Sixty characters fit a name in any script.
        name = f"{file.number}{'-urgent' * part.urgent}-{Path(file.name).name[-60:]}"
        witnesses = {witness: f"{file.number}.{stored}" for witness, stored in (file.witnesses or {}).items()}
        for stored, target in zip(file.copies, (name, *witnesses.values()), strict=True):
            disk.link(self._root / db.FILES / stored, folder / target)
        return ExportedFile(
            name=name,
            witnesses=None if file.witnesses is None else witnesses,
            urgent=part.urgent,
            without=tuple(sorted(part.without)),
        )

    def priority(self) -> Case | None:
        if not db.exists(self._root):
            return None
        with db.connected(self._root) as database:
            query = f"SELECT id, state, {_REVISION} FROM cases WHERE {OPEN_CASE} ORDER BY {RANKING} LIMIT 1"
            row = database.execute(query).fetchone()
        if row and row[1] == "reviewed":
            return Case(id=row[0], reviewed=True, revision=row[2])
        return Case(id=row[0], reviewed=False) if row else None

    def acknowledge(self, receipt: Receipt) -> None:
        """The first receipt stands. A case whose annotation changed in its round stays as that left it."""
        if not db.exists(self._root):
            return
        with db.connected(self._root) as database, db.writing(database):
            database.execute(
                f"""UPDATE cases SET round = :round, outcome = :outcome, candidate_sha256 = :candidate_sha256,
                    state = iif({OPEN_CASE}, 'done', state)
                    WHERE id = :case AND outcome IS NULL AND state != 'awaiting_review'
                    AND {_REVISION} = :revision""",
                receipt.model_dump(),
            )


def case_examples(database: sqlite3.Connection, case: str | None) -> dict[int, set[int]]:
    """The keys, by file, of the case's examples as they stand: a later file may relabel or mend them."""
    query = """WITH RECURSIVE attached AS (
                   SELECT number FROM files WHERE case_id = ? AND retracted_unix IS NULL
               ), wanted (key) AS (
                   SELECT key FROM examples WHERE file IN attached
                   UNION SELECT mended.key FROM wanted
                   JOIN removals ON removals.key = wanted.key AND by_file > (SELECT number FROM attached)
                   JOIN examples AS old ON old.key = wanted.key
                   JOIN examples AS mended ON mended.id = old.id AND +mended.file = by_file
               )
               SELECT file, key FROM standing WHERE key IN wanted AND authority > 0 AND state = 'active'"""
    found = defaultdict[int, set[int]](set)
    for number, key in database.execute(query, (case,)):
        found[number].add(key)
    return found


def _parts(database: sqlite3.Connection, case: str | None) -> Iterator[_Part]:
    """A file that holds both urgent and other examples is exported twice."""
    urgent_keys = case_examples(database, case)
    for file in added_files(database):
        if not _counts(database, file):
            continue
        gone = _keys_gone(database, file)
        if case and file.case == case:
            yield _Part(file, gone, urgent=True)
        elif urgent := urgent_keys.get(file.number):
            keys = {
                key for (key,) in database.execute("SELECT key FROM examples WHERE file = ?", (file.number,))
            }
            yield _Part(file, keys - urgent, urgent=True)
            yield _Part(file, gone | urgent)
        else:
            yield _Part(file, gone)


def _counts(database: sqlite3.Connection, file: File) -> bool:
    query = f"SELECT 1 FROM standing WHERE file = ? AND state NOT IN {db.GONE} LIMIT 1"
    # Other witnesses in the config may admit what the index has never seen.
    return file.witnesses is not None or database.execute(query, (file.number,)).fetchone() is not None


def _keys_gone(database: sqlite3.Connection, file: File) -> set[int]:
    # The worker itself sets gold above silver, by the config's files as they are and not as last indexed.
    query = """SELECT DISTINCT key FROM offered WHERE file = :file AND (removal IS NOT NULL OR EXISTS (
                   SELECT 1 FROM offered AS other WHERE other.key = offered.key AND other.removal IS NULL
                   AND other.authority > offered.authority AND other.authority != 0
               ))"""
    if file.witnesses is not None:
        # Other witnesses in the config may admit a retracted tree that the index lacks.
        query += " UNION SELECT key FROM removals WHERE up_to >= :file"
    return {key for (key,) in database.execute(query, {"file": file.number})}

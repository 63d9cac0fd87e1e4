"""The store's files: immutable copies under `annotations/`, named by their hash and their suffix."""

import json
import re
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from ...ledger.errors import Refusal
from ..files import disk
from .database import FILES

_SUFFIX = re.compile(r"(\.\w{1,12}){0,2}$", re.ASCII)
_SILVER_AUTHORITY = -(2**40)


@dataclass(frozen=True)
class File:
    """A row of `files`. `stored` and the values of `witnesses` are names under `annotations/`."""

    number: int
    name: str
    stored: str
    witnesses: dict[str, str] | None = None
    case: str | None = None

    @property
    def authority(self) -> int:
        """Later beats earlier, added gold beats the config's files, and all gold beats silver."""
        return max(self.number, 0) + (0 if self.witnesses is None else _SILVER_AUTHORITY)

    @property
    def copies(self) -> tuple[str, ...]:
        return (self.stored, *(self.witnesses or {}).values())


def stored_name(stem: str, path: Path) -> str:
    """Readers may go by the suffix."""
    suffix = _SUFFIX.search(path.name)
    return stem + (suffix[0] if suffix else "")


def sha256_of(stored: str) -> str:
    return stored.partition(".")[0]


def files_in_force(database: sqlite3.Connection) -> list[File]:
    """Oldest first, after the config's."""
    query = "SELECT number, name, stored, witnesses, case_id FROM files WHERE retracted_unix IS NULL"
    return [
        File(number, name, stored, json.loads(witnesses or "null"), case)
        for number, name, stored, witnesses, case in database.execute(f"{query} ORDER BY number")
    ]


def added_files(database: sqlite3.Connection) -> list[File]:
    return [file for file in files_in_force(database) if file.number > 0]


def last_number(database: sqlite3.Connection) -> int:
    return database.execute("SELECT coalesce(max(number), 0) FROM files WHERE number > 0").fetchone()[0]


def keep(root: Path, origin: Path, stored: str) -> None:
    """Copy `origin` in, durably. Needs the store's lock."""
    target, partial = root / FILES / stored, root / FILES / ".incoming.partial"
    if is_intact(root, stored):
        disk.sync(target.parent)  # whoever put it there may have died before this
        return
    disk.remove(partial)
    disk.copy(origin, partial)
    if disk.sha256(partial) != sha256_of(stored):
        disk.remove(partial)
        raise Refusal(f"{origin} changed while it was being added; add it again once it is complete")
    partial.chmod(0o444)
    disk.publish(partial, target)


def is_intact(root: Path, stored: str) -> bool:
    return disk.sha256_if_present(root / FILES / stored) == sha256_of(stored)


def damage_of(root: Path, file: File) -> str | None:
    for stored in file.copies:
        if not is_intact(root, stored):
            return (
                f"{root / FILES / stored}, added as {file.name}, is missing or damaged; restore it, "
                f"or take it out with `elver data retract RUN --file {file.number}`"
            )
    return None

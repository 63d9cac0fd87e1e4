"""Backing the store up, and checking it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from ...ledger.errors import Refusal
from . import database as db
from .files import added_files, damage_of


def copy_store(root: Path, target_root: Path) -> None:
    """Files are stored before the database names them and never go, so this order is consistent."""
    if not db.exists(root):
        return
    # Through memory, since the target may be a network share, where SQLite's locks are not safe.
    with db.connected(root) as database, closing(db.in_memory(database)) as copy:
        (target_root / db.DATABASE).write_bytes(copy.serialize())
    shutil.copymode(root / db.DATABASE, target_root / db.DATABASE)
    if (root / db.FILES).exists():
        shutil.copytree(root / db.FILES, target_root / db.FILES, ignore=shutil.ignore_patterns(".*"))


def problems(root: Path) -> list[str]:
    try:
        if not db.exists(root):
            return []
        with db.connected(root) as database:
            _require_sound(database)
            files = added_files(database)
    except Refusal as refusal:
        return [str(refusal)]
    return [damage for file in files if (damage := damage_of(root, file))]


def _require_sound(database: sqlite3.Connection) -> None:
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(" ".join(verdict.split()))

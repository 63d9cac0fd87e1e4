"""Takes examples, or whole added files, out of the training data. Stored files are never deleted."""

import json
import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from ...ledger.errors import Refusal
from ..run import Run, operator
from . import database as db
from .files import File, added_files, last_number
from .index import Index, changing
from .store import case_examples


def key_text(key: int) -> str:
    """An input's name in lists, for examples that have no id of their own."""
    return key.to_bytes(8, signed=True).hex()


def retract(run: Run, ids: Sequence[str] = (), like: Sequence[Path] = (), note: str = "") -> int:
    """By id or key, and by the inputs of the examples in the files `like`. Returns how many went."""
    index = Index(run)
    matches = [(path, {entry.key for entry in index.scanner.scan(path).entries}) for path in like]
    with index.changing() as database, db.writing(database):
        keys = {_key_named(database, name) for name in ids}
        for path, wanted in matches:
            if not (found := set(_present(database, wanted))):
                raise Refusal(f"no example in {path} is in the training data; nothing was retracted")
            keys |= found
        count, up_to = len(_present(database, keys)), last_number(database)
        database.executemany(
            "INSERT INTO removals VALUES (?, ?, FALSE, NULL, ?, ?, ?)",
            [(key, up_to, operator(), note, run.clock.now()) for key in keys],
        )
        if not database.execute("SELECT 1 FROM standing WHERE state = 'active' LIMIT 1").fetchone():
            raise Refusal("that would leave nothing to train on; add other data first")
        _reopen_emptied_cases(database)
        db.begin_generation(database)
        db.mark_used(run.root)
    return count


def _reopen_emptied_cases(database: sqlite3.Connection) -> None:
    for (case,) in database.execute("SELECT id FROM cases WHERE state = 'reviewed'").fetchall():
        if not case_examples(database, case):
            database.execute("UPDATE cases SET state = 'awaiting_review' WHERE id = ?", (case,))


def _present(database: sqlite3.Connection, keys: set[int]) -> list[int]:
    """The key of each example that has one of `keys`."""
    query = f"""SELECT key FROM standing
                WHERE key IN (SELECT value FROM json_each(?)) AND state NOT IN {db.GONE}"""
    return [key for (key,) in database.execute(query, (json.dumps(list(keys)),))]


def _key_named(database: sqlite3.Connection, name: str) -> int:
    key = int.from_bytes(bytes.fromhex(name), signed=True) if re.fullmatch("[0-9a-f]{16}", name) else None
    # Also by an id that an earlier version had, since the correction may have come without it.
    query = "SELECT DISTINCT key FROM examples WHERE id = ? OR key = ?"
    named = {key for (key,) in database.execute(query, (name, key))}
    keys = sorted(set(_present(database, named)))
    if len(keys) > 1:
        raise Refusal(
            f"{len(keys)} different examples have the id {name!r}, so nothing was retracted; "
            f"give the key of one, which `elver data list RUN --id ID` shows"
        )
    if not keys:
        if named:
            raise Refusal(f"{name!r} is out of the training data already; nothing was retracted")
        raise Refusal(
            f"no example has the id or key {name!r}, so nothing was retracted; `elver data list RUN` shows "
            "them, and a file goes after --examples or --file"
        )
    return keys[0]


def retract_files(run: Run, names: Sequence[str]) -> list[File]:
    """Undo adds, by number or by path. It reads no file, so it works on one that cannot be read."""
    with changing(run) as database, db.writing(database):
        files = {file.number: file for name in names for file in [_file_named(added_files(database), name)]}
        for file in files.values():
            take_out(database, file, run.clock.now())
        _reopen_emptied_cases(database)
    return list(files.values())


def _file_named(files: list[File], name: str) -> File:
    found = [file for file in files if name == str(file.number)] or [
        file for file in files if file.name == str(Path(name).absolute()) or Path(file.name).name == name
    ]
    if len(found) > 1:
        numbers = ", ".join(str(file.number) for file in found)
        raise Refusal(f"{name} was added more than once; give one of the numbers {numbers}")
    if not found:
        raise Refusal(
            f"{name} is none of the added files, which `elver data status RUN` lists; "
            "one of the config's goes by an edit of `train` and `elver reconfigure RUN`"
        )
    return found[0]


def take_out(database: sqlite3.Connection, file: File, now: float) -> None:
    """What the file corrected counts again."""
    database.execute("UPDATE files SET retracted_unix = ? WHERE number = ?", (now, file.number))
    # A text that it mended stays replaced by a later file that took the mended one's place.
    database.execute(
        """UPDATE removals SET by_file = coalesce((
               SELECT min(later.file) FROM examples AS old, examples AS mine, examples AS later
               WHERE old.key = removals.key AND mine.id = old.id AND mine.file = :file
               AND later.file > :file AND later.authority > mine.authority
               AND (later.key = mine.key OR later.id = mine.id AND later.file IN (
                   SELECT by_file FROM removals AS next WHERE next.key = mine.key
               ))
           ), :file) WHERE by_file = :file""",
        {"file": file.number},
    )
    database.execute("DELETE FROM examples WHERE file = ?", (file.number,))
    database.execute("DELETE FROM removals WHERE by_file = ?", (file.number,))
    db.begin_generation(database)

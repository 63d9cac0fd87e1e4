"""Adds files of annotations to the store: all of them, or none."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.values import Value
from ..files import inputs
from ..run import Run, operator
from . import database as db
from .comparing import Comparison, compare
from .entries import Contents
from .files import File, keep, last_number, stored_name
from .index import Index, insert_entries
from .privacy import keep_private


class Added(Value):
    """What one file brought. Each of its examples is in one of the counts, or among the refusals."""

    name: str
    number: int | None
    """Its number in the store. None if it brought nothing, and was not kept."""
    new: int
    corrected: int
    confirmed: int
    """Gold that repeats a silver example."""
    unchanged: int
    kept_gold: int
    """Silver for an input that has gold."""
    left_out: int
    too_long: int
    refusals: list[str]
    edits: list[str]


@dataclass(frozen=True)
class Incoming:
    """A file that has been read. `origins` leads from each stored name to the user's file."""

    path: Path
    stored: str
    witnesses: dict[str, str] | None
    origins: dict[str, Path]
    contents: Contents


def add(
    run: Run,
    paths: Sequence[Path],
    *,
    witnesses: Mapping[str, Path] | None = None,
    note: str = "",
    dry_run: bool = False,
) -> list[Added]:
    """With `witnesses`, the files are a teacher's silver. A later file corrects an earlier one."""
    index = Index(run)
    if witnesses is not None:
        _require_witnesses(run.state().policy.witnesses, witnesses)
    incoming = [read_incoming(index, path, witnesses) for path in paths]
    with index.copied() if dry_run else index.changing() as database, db.writing(database):
        added = [record(run, database, file, note) for file in incoming]
        for file, result in zip(incoming, added, strict=True):
            if result.number and not dry_run:
                keep_copies(run.root, file)
    return [result.but(number=None) for result in added] if dry_run else added


def _require_witnesses(needed: Sequence[str], given: Mapping[str, Path]) -> None:
    if not needed:
        raise Refusal(
            'silver data needs witnesses; name at least two parsers in elver.toml, as in witnesses = ["a", '
            '"b"], and run `elver reconfigure RUN`'
        )
    if unknown := [name for name in given if name not in needed]:
        raise Refusal(f"the config has no witness {unknown[0]!r}; its witnesses are {', '.join(needed)}")
    if missing := [name for name in needed if name not in given]:
        raise Refusal(f"silver data needs the parses of every witness; add --witness {missing[0]}=FILE")


def read_incoming(index: Index, path: Path, witnesses: Mapping[str, Path] | None = None) -> Incoming:
    # Hashed before it is read and again once it is copied, so what is stored is what was checked.
    hashes = inputs.Hashes()
    stored = stored_name(hashes.of(path), path)
    parses, origins = dict[str, str](), {stored: path}
    for place, (witness, file) in enumerate(sorted((witnesses or {}).items()), 1):
        # Witnesses whose bytes happen to be equal stay separate files, or one would pass for a copy.
        parses[witness] = stored_name(f"{hashes.of(file)}.witness{place}", file)
        origins[parses[witness]] = file
    contents = index.scanner.scan(path, witnesses)
    return Incoming(path, stored, None if witnesses is None else parses, origins, contents)


def keep_copies(root: Path, incoming: Incoming) -> None:
    """Before the commit that names them."""
    db.mark_used(root)
    keep_private(root, incoming.origins.values(), (root / db.DATABASE, root / db.FILES))
    for stored, origin in incoming.origins.items():
        keep(root, origin, stored)


def record(
    run: Run, database: sqlite3.Connection, incoming: Incoming, note: str, case: str | None = None
) -> Added:
    """Enter the file in the open transaction, if it is news or the annotation of a case."""
    contents, silver, number = incoming.contents, incoming.witnesses is not None, None
    found = compare(database, contents.entries, silver=silver)
    if found.is_news or case:
        number = last_number(database) + 1
        name = str(incoming.path.absolute()).encode(errors="backslashreplace").decode()
        file = File(number, name, incoming.stored, incoming.witnesses, case)
        _insert(database, file, contents, found, note, run.clock.now())
    counts = found.counts
    return Added(
        name=str(incoming.path),
        number=number,
        left_out=counts["leak"],
        refusals=contents.refusals,
        edits=contents.edits,
        **{
            kind: counts[kind]
            for kind in ("new", "corrected", "confirmed", "unchanged", "kept_gold", "too_long")
        },
    )


def _insert(
    database: sqlite3.Connection, file: File, contents: Contents, found: Comparison, note: str, now: float
) -> None:
    silver = file.witnesses is not None
    witnesses = json.dumps(file.witnesses) if silver else None
    database.execute(
        "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
        (file.number, file.name, file.stored, witnesses, file.case, operator(), note, now),
    )
    insert_entries(database, file, contents.entries)
    database.executemany(
        "INSERT INTO removals (key, up_to, silver_only, by_file) VALUES (?, ?, ?, ?)",
        [(key, file.number - 1, silver, file.number) for key in found.retyped],
    )
    db.begin_generation(database)

"""What the store and the config's training files hold."""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ...ledger.values import Value
from ...recipes.selection import count_new
from ..files.snapshots import read_listing
from ..run import Run
from .database import GONE, reading
from .files import sha256_of
from .index import Index
from .retracting import key_text

Kind = Literal["train", "gold", "silver"]

_KIND = "CASE WHEN number < 0 THEN 'train' WHEN witnesses IS NULL THEN 'gold' ELSE 'silver' END"


class Listed(NamedTuple):
    id: str | None
    key: str
    state: Literal["active", "leak", "too_long", "replaced", "retracted"]
    kind: Kind
    file: int | None
    """The number of the added file; None for the config's."""
    file_name: str
    text: str


class Counts(Value):
    examples: int
    """Those that are trained on."""
    left_out: int
    too_long: int
    replaced: int
    retracted: int


class FileCounts(Counts):
    number: int | None
    name: str
    kind: Kind
    sha256: str
    case: str | None
    user: str | None
    note: str | None
    added_unix: float | None
    retracted_unix: float | None


class Overview(Counts):
    generation_sha256: str
    """Of the data as it is now. The next round logs the same."""
    new_examples: int
    """New or relabelled since the data of the last install."""
    min_new_examples: int
    files: list[FileCounts]


def examples(
    run: Run, *, everything: bool = False, file: int | None = None, example_id: str | None = None
) -> Iterator[Listed]:
    """In the order of adding. Only `everything` includes what was replaced or retracted."""
    conditions = {
        f"state NOT IN {GONE}": not everything,
        "file = :file": file is not None,
        "id = :id": example_id is not None,
    }
    where = " AND ".join(condition for condition, wanted in conditions.items() if wanted) or "TRUE"
    # Through a temporary table, so that no writer waits for a slow reader, and memory does not grow.
    query = f"""CREATE TEMP TABLE listed AS
                SELECT id, key, state, {_KIND}, iif(number > 0, number, NULL), name, caption
                FROM standing JOIN files ON number = file WHERE {where} ORDER BY file, position"""
    with Index(run).current() as database:
        database.execute(query, {"file": file, "id": example_id})
        for name, key, *rest in database.execute("SELECT * FROM listed ORDER BY rowid"):
            yield Listed(name, key_text(key), *rest)


def overview(run: Run) -> Overview:
    states, fingerprints = defaultdict[int, Counter[str]](Counter), list[int]()
    with Index(run).current() as database, reading(database):
        for file, state, fingerprint in database.execute("SELECT file, state, fingerprint FROM standing"):
            states[file][state] += 1
            if state == "active":
                fingerprints.append(fingerprint)
        cursor = database.execute(
            f"""SELECT number, stored, name, {_KIND} AS kind, case_id AS "case", user, note, added_unix,
                retracted_unix FROM files ORDER BY number"""
        )
        columns = [column[0] for column in cursor.description[2:]]
        files = [
            FileCounts(
                number=number if number > 0 else None,
                sha256=sha256_of(stored),
                **dict(zip(columns, rest, strict=True)),
                **dict(_counts(states[number])),
            )
            for number, stored, *rest in cursor
        ]
    state, listing = run.state(), array("q", sorted(fingerprints)).tobytes()
    return Overview(
        generation_sha256=hashlib.sha256(listing).hexdigest(),
        new_examples=count_new(listing, read_listing(run.root, state.data.trained_generation_sha256)),
        min_new_examples=state.policy.min_new_examples,
        files=files,
        **dict(_counts(sum(states.values(), Counter[str]()))),
    )


def _counts(states: Counter[str]) -> Counts:
    return Counts(
        examples=states["active"],
        left_out=states["leak"],
        too_long=states["too_long"],
        replaced=states["replaced"],
        retracted=states["retracted"],
    )

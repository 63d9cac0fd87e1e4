"""The priority queue: urgent cases, and their reviewed annotations."""

import sqlite3
from itertools import count
from pathlib import Path
from typing import Literal

from ...ledger.errors import Refusal
from ...ledger.values import Value
from ..run import Run, operator
from . import database as db
from .adding import Added, keep_copies, read_incoming, record
from .files import added_files
from .index import Index, changing, require_store
from .retracting import take_out
from .store import OPEN_CASE, RANKING

MAX_ID_CHARACTERS = 200
MAX_TEXT_CHARACTERS = 10_000
MAX_URGENCY = 1_000_000


class QueuedCase(Value):
    id: str
    state: Literal["awaiting_review", "reviewed", "done", "cancelled"]
    urgency: int
    text: str
    """What went wrong, for the reviewer. It is never trained on."""
    user: str
    added_unix: float
    file: int | None
    round: int | None
    outcome: str | None
    candidate_sha256: str | None


def admit(run: Run, text: str, *, case: str | None = None, urgency: int = 0) -> str:
    """Returns the case's id. No id is used twice, so that a late receipt cannot close another case."""
    if not 0 < len(text.strip()) <= MAX_TEXT_CHARACTERS:
        raise Refusal(f"a case needs a text of 1 to {MAX_TEXT_CHARACTERS:,} characters")
    if case is not None and not (case.strip() and len(case) <= MAX_ID_CHARACTERS):
        raise Refusal(f"a case's id has 1 to {MAX_ID_CHARACTERS} characters")
    if abs(urgency) > MAX_URGENCY:
        raise Refusal(f"the urgency must be from {-MAX_URGENCY:,} to {MAX_URGENCY:,}")
    with changing(run) as database, db.writing(database):
        taken = {name for (name,) in database.execute("SELECT id FROM cases")}
        if case in taken:
            raise Refusal(f"there is a case {case!r} already; choose another id")
        case = case or next(name for n in count(len(taken) + 1) if (name := f"case-{n}") not in taken)
        database.execute(
            """INSERT INTO cases (id, text, urgency, state, user, added_unix)
               VALUES (?, ?, ?, 'awaiting_review', ?, ?)""",
            (case, text, urgency, operator(), run.clock.now()),
        )
        db.mark_used(run.root)
    return case


def attach(run: Run, case: str, path: Path, note: str = "") -> Added:
    """The annotation joins the gold data, in the place of any that was attached before."""
    index = Index(run)
    incoming = read_incoming(index, path)
    excluded = [entry.excluded for entry in incoming.contents.entries]
    if all(excluded):
        raise Refusal(
            f"nothing in {path} may be trained on: {excluded.count('leak')} of its examples also occur in a "
            f"dev or held-out set, and {excluded.count('too_long')} are too long. "
            "Attach another annotation, or cancel the case"
        )
    with index.changing() as database, db.writing(database):
        if (state := _state_of(database, case)) in ("done", "cancelled"):
            raise Refusal(f"case {case!r} is {state}; admit a new one, or use `elver data add`")
        _detach(run, database, case)
        added = record(run, database, incoming, note, case)
        database.execute("UPDATE cases SET state = 'reviewed' WHERE id = ?", (case,))
        keep_copies(run.root, incoming)
    return added


def cancel(run: Run, case: str) -> bool:
    """Returns whether the case had an annotation, which is then retracted."""
    with changing(run) as database, db.writing(database):
        if _state_of(database, case) == "done":
            raise Refusal(
                f"case {case!r} is done; `elver data retract RUN --file NUMBER` takes its annotation out"
            )
        database.execute("UPDATE cases SET state = 'cancelled' WHERE id = ?", (case,))
        return _detach(run, database, case)


def _state_of(database: sqlite3.Connection, case: str) -> str:
    if not (row := database.execute("SELECT state FROM cases WHERE id = ?", (case,)).fetchone()):
        raise Refusal(f"there is no case {case!r}; `elver priority list RUN` shows the queue")
    return row[0]


def _detach(run: Run, database: sqlite3.Connection, case: str) -> bool:
    attached = [file for file in added_files(database) if file.case == case]
    for file in attached:
        take_out(database, file, run.clock.now())
    return bool(attached)


def queue(run: Run, *, everything: bool = False) -> list[QueuedCase]:
    """The open cases in the order of their turns, and with `everything` then the closed ones."""
    require_store(run)
    if not db.exists(run.root):
        return []
    query = f"""SELECT {", ".join(QueuedCase.model_fields)} FROM (
                    SELECT *, (SELECT number FROM files WHERE case_id = id AND retracted_unix IS NULL) AS file
                    FROM cases WHERE ? OR {OPEN_CASE}
                ) ORDER BY iif({OPEN_CASE}, 0, number), {RANKING}"""
    with db.connected(run.root) as database:
        rows = database.execute(query, (everything,)).fetchall()
    return [QueuedCase(**dict(zip(QueuedCase.model_fields, row, strict=True))) for row in rows]

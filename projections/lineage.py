"""Where weights came from: each step back to the start, with the data behind it."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Literal, NamedTuple

from ..ledger import events as ev
from ..ledger.errors import Refusal
from ..ledger.kinds import kind_among
from .history import History
from .queries import RoundFilter, find_round, find_rounds, reading
from .rounds import Summary
from .search import nearest
from .views import WEIGHTS_KINDS

SHORTEST_HASH = 8

How = Literal["init", "round", "fit", "approval", "rollback", "adoption", "candidate", "imported"]


class Step(NamedTuple):
    """How weights were made, or became live. A `candidate` never did."""

    seq: int
    unix: float | None
    how: How
    sha256: str | None
    round: int | None = None
    fit: int | None = None
    parent_sha256: str | None = None
    score_before: float | None = None
    score: float | None = None
    heldout_score: float | None = None
    generation_sha256: str | None = None
    examples: int | None = None
    priority_case: str | None = None
    extension: str | None = None
    user: str | None = None
    carried_generations: tuple[str, ...] = ()
    """Other data that rounds trained the working state on since the step before."""
    gap: str | None = None
    """Why nothing proves that the next step in the list led to this one."""


_INSTALL = f"SELECT {', '.join(Step._fields[:-2])} FROM installs WHERE seq = ?"
_IMPORTED_INSTALLS = RoundFilter(outcomes=["installed"], imported=True)
_WEIGHTS_EVENTS = f"FROM events WHERE {kind_among(WEIGHTS_KINDS)}"


def lineage(history: History, name: str | None = None, last: int | None = None) -> list[Step]:
    """Newest first. `name` is a round's index or the start of a hash; by default the live weights."""
    with reading(history) as connection:
        first = _install(connection, _install_seqs(connection)[-1]) if name is None else _named(history, name)
        return list(islice(_steps(history, first), last))


def _steps(history: History, step: Step) -> Iterator[Step]:
    connection = history.log.connection
    seqs = [seq for seq in _install_seqs(connection) if seq < step.seq]
    while step.how not in ("init", "imported"):
        wanted = step.parent_sha256 or step.sha256
        carried, position = _carried(connection, step, seqs[-1]), len(seqs) - 1
        before = _install(connection, seqs[position])
        if before.sha256 != wanted:
            if seq := _last_live(connection, wanted, step.seq):
                before, position = _install(connection, seq), seqs.index(seq)
            else:
                step = step._replace(
                    gap="nothing records how these weights were made; they replaced the next"
                )
        yield step._replace(carried_generations=carried)
        step = before
        del seqs[position:]
    yield from _imported_steps(history, step)


def _install_seqs(connection: sqlite3.Connection) -> list[int]:
    return sorted(seq for (seq,) in connection.execute(f"SELECT seq {_WEIGHTS_EVENTS}"))


def _install(connection: sqlite3.Connection, seq: int) -> Step:
    return Step(*connection.execute(_INSTALL, (seq,)).fetchone())


def _last_live(connection: sqlite3.Connection, sha256: str | None, before: int) -> int | None:
    query = f"SELECT max(seq) {_WEIGHTS_EVENTS} AND seq < ? AND json_extract(payload, '$.weights.sha256') = ?"
    return connection.execute(query, (before, sha256)).fetchone()[0]


def _carried(connection: sqlite3.Connection, step: Step, since_seq: int) -> tuple[str, ...]:
    generations: dict[str | None, None] = {}
    query = """SELECT last_seq, generation_sha256, candidate_sha256 NOTNULL AND resumed_state_sha256 ISNULL
               FROM rounds WHERE "index" <= ? ORDER BY "index" DESC"""
    with closing(connection.execute(query, (step.round,))) as rounds:
        for last_seq, generation, began_afresh in rounds:
            if last_seq <= since_seq:
                break
            generations[generation] = None
            if began_afresh:
                break
    return tuple(other for other in generations if other and other != step.generation_sha256)


def _imported_steps(history: History, step: Step) -> Iterator[Step]:
    """`step`, and the installs that an imported history records before it."""
    installs = find_rounds(history, _IMPORTED_INSTALLS) if history.state().imported else []
    earlier = [_imported(old) for old in reversed(installs) if step.round is None or old.index < step.round]
    while earlier:
        wanted = step.sha256 if step.how == "init" else step.parent_sha256
        position = next((at for at, other in enumerate(earlier) if wanted and other.sha256 == wanted), None)
        if position is None:
            lacking = f"install of {wanted[:12]}" if wanted else "actual parent"
            step = step._replace(gap=f"the imported history records no {lacking}")
        yield step
        step = earlier[position or 0]
        del earlier[: (position or 0) + 1]
    yield step._replace(gap="the imported history ends here") if step.how == "imported" else step


def _imported(summary: Summary) -> Step:
    return Step(
        summary.first_seq,
        summary.reserved_unix,
        "imported",
        summary.installed_sha256 or summary.candidate_sha256,
        round=summary.index,
        parent_sha256=summary.actual_parent_sha256,
        generation_sha256=summary.generation_sha256,
        priority_case=summary.priority_case,
    )


def _named(history: History, name: str) -> Step:
    connection = history.log.connection
    if re.fullmatch(r"[0-9]{1,7}|000[0-9]{5}", name):  # also as in a folder's name
        summary = find_round(history, int(name))
        if not (sha256 := summary.installed_sha256 or summary.candidate_sha256):
            raise Refusal(
                f"round {name} is {summary.outcome}, and records no weights; try `elver show RUN {name}`"
            )
        found = [(summary.last_seq or summary.first_seq, sha256)]
    elif re.fullmatch(f"[0-9a-fA-F]{{{SHORTEST_HASH},64}}", name):
        found = _with_hash(connection, name.lower())
    else:
        raise Refusal(f"{name!r} is neither a round's index nor at least {SHORTEST_HASH} digits of a hash")
    if len(hashes := {sha256 for _, sha256 in found}) != 1:
        problem = "several weights have" if hashes else "the log knows no weights with"
        raise Refusal(f"{problem} a hash that starts with {name}; `elver rounds RUN` lists the candidates")
    return _step_at(history, *found[-1])


def _with_hash(connection: sqlite3.Connection, start: str) -> list[tuple[int, str]]:
    """Sequence numbers and hashes, from the first place that has any."""
    places = (
        f"SELECT seq, json_extract(payload, '$.weights.sha256') AS sha256 {_WEIGHTS_EVENTS}",
        """SELECT coalesce(last_seq, first_seq) AS seq, coalesce(installed_sha256, candidate_sha256) AS sha256
           FROM rounds""",
        f"""SELECT seq, json_extract(payload, '$.trial.candidate_sha256') AS sha256 FROM events
           WHERE {kind_among(["held", "rejected"])}""",
    )
    for place in places:
        query = f"SELECT * FROM ({place}) WHERE instr(sha256, ?) = 1 ORDER BY seq"
        if found := connection.execute(query, (start,)).fetchall():
            return found
    return []


def _step_at(history: History, seq: int, sha256: str) -> Step:
    log = history.log
    record = log.record_at(seq)
    match event := record.event:
        case ev.OldRound() | ev.Abandoned():  # only an imported round can be abandoned with a candidate
            assert event.round is not None
            return _imported(find_round(history, event.round))
        case ev.Held() if approved := nearest(
            log, ev.Installed, after=seq, containing=f'"sha256":"{sha256}"'
        ):
            return _install(log.connection, approved.seq)
        case ev.Held() | ev.Rejected():
            worker, trial = nearest(log, ev.WorkerStarted, before=seq), event.trial
            fit = nearest(log, ev.FitReserved, before=seq) if event.round is None else None
            return Step(
                seq,
                record.at,
                "candidate",
                sha256,
                round=event.round,
                fit=fit.event.fit if fit else None,
                parent_sha256=trial.actual_parent_sha256,
                score_before=trial.before[0],
                score=trial.after[0],
                generation_sha256=trial.generation_sha256,
                examples=worker.event.examples if worker else None,
                priority_case=None if event.round is None else find_round(history, event.round).priority_case,
                extension=trial.extension,
            )
        case _:
            return _install(log.connection, seq)

"""How rounds, events, lineage and query results read as text."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from ..projections.status import clock_time
from .output import Row, figure, plain, print_table, short

if TYPE_CHECKING:
    from ..ledger.records import Record
    from ..projections.lineage import Step
    from ..projections.rounds import Summary

ROUND_COLUMNS = (
    *("index", "reserved_unix", "outcome", "seed", "score_before", "score_after", "heldout_score"),
    *("wall_seconds", "candidate_sha256", "reason"),
)


def when(unix: float | None) -> str:
    return "-" if unix is None else clock_time(unix)


def round_line(summary: "Summary", metric: str, places: int) -> str:
    parts = [f"round {summary.index} {summary.outcome}"]
    if summary.score_after is not None:
        parts.append(f"dev {metric} {change(summary.score_before, summary.score_after, places)}")
    if summary.heldout_score is not None:
        parts.append(f"held-out {figure(summary.heldout_score, places)}")
    parts.append(f"{summary.wall_seconds or 0:.1f} s")
    return ", ".join(parts) + (f": {summary.detail}" if summary.detail else "")


def change(before: float | None, after: float | None, places: int) -> str:
    return figure(after, places) if before is None else f"{figure(before, places)} -> {figure(after, places)}"


def print_rounds(summaries: Iterable["Summary"], places: int) -> None:
    print_round_rows(([getattr(summary, name) for name in ROUND_COLUMNS] for summary in summaries), places)


def print_round_rows(rows: Iterable[Sequence[Any]], places: int) -> None:
    header = ("round", "reserved", "outcome", "seed", "dev before", "dev after", "held-out", "seconds")
    lines = (
        (
            index,
            when(reserved),
            outcome,
            "-" if seed is None else seed,
            figure(before, places),
            figure(after, places),
            figure(heldout, places),
            "-" if seconds is None else f"{seconds:.2f}",
            short(candidate),
            reason or "",
        )
        for index, reserved, outcome, seed, before, after, heldout, seconds, candidate, reason in rows
    )
    print_table(chain([(*header, "candidate", "reason")], lines))


def print_lineage(steps: Iterable["Step"], places: int) -> None:
    lines = (
        (
            short(step.sha256),
            when(step.unix),
            _origin(step),
            change(step.score_before, step.score, places),
            figure(step.heldout_score, places),
            short(step.generation_sha256),
            "-" if step.examples is None else f"{step.examples:,}",
            "; ".join(_notes(step)),
        )
        for step in steps
    )
    print_table(chain([("weights", "when", "from", "dev", "held-out", "data", "examples", "notes")], lines))


def _origin(step: "Step") -> str:
    if step.round is not None:
        return f"round {step.round}"
    return step.how if step.fit is None else f"fit {step.fit}"


def _notes(step: "Step") -> list[str]:
    notes = {
        "candidate": ["never installed"],
        "imported": ["imported"],
        "approval": [f"approved by {step.user}"],
        "rollback": [f"by {step.user}"],
    }.get(step.how, [])
    if step.priority_case:
        notes.append(f"priority case {step.priority_case}")
    if step.extension:
        notes.append(f"spec extended: {step.extension}")
    if step.carried_generations:
        notes.append(f"carries training on {', '.join(map(short, step.carried_generations))}")
    return [*notes, f"GAP: {step.gap}"] if step.gap else notes


def storable(cell: object) -> object:
    """JSON and CSV have no bytes and no infinity."""
    if isinstance(cell, bytes):
        return cell.hex()
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell


def print_query_rows(columns: Sequence[str], rows: Iterable[Row]) -> None:
    print_table(chain([columns], (list(map(_query_cell, row)) for row in rows)))


def _query_cell(cell: object) -> object:
    return "-" if cell is None else f"{cell:.13g}" if isinstance(cell, float) else cell


def event_json(record: "Record") -> str:
    fields = record.event.model_dump(mode="json")
    return json.dumps({"seq": record.seq, "at": record.at, **fields, "hash": record.hash})


def event_line(record: "Record") -> str:
    fields = record.event.model_dump(exclude={"kind", "policy"}, exclude_none=True)
    line = f"{record.seq:>5}  {clock_time(record.at)}  {record.event.kind}  {_brief(fields)[1:-1]}"
    return plain(line.rstrip())


def _brief(value: object) -> str:
    match value:
        case dict():
            return (
                "{"
                + " ".join(f"{key}={_brief(part)}" for key, part in cast(dict[str, object], value).items())
                + "}"
            )
        case tuple() | list():
            return f"[{', '.join(map(_brief, cast(Sequence[object], value)))}]"
        case float():
            return f"{value:.5g}"
        case str():
            return (
                value[:12] if re.fullmatch(r"[0-9a-f]{64}", value) else repr(value) if " " in value else value
            )
        case _:
            return str(value)

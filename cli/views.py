"""How rounds and status read as text."""

import re
from collections.abc import Sequence
from typing import cast

from ..ledger.records import Record
from ..projections.rounds import Summary
from ..projections.status import Status, clock_time
from .output import figure, print_table


def round_line(summary: Summary, metric: str) -> str:
    parts = [f"round {summary.index} {summary.outcome}"]
    if summary.score_after is not None:
        parts.append(f"dev {metric} {figure(summary.score_before)} -> {figure(summary.score_after)}")
    if summary.heldout_score is not None:
        parts.append(f"held-out {figure(summary.heldout_score)}")
    parts.append(f"{summary.wall_seconds or 0:.1f} s")
    return ", ".join(parts) + (f": {summary.detail}" if summary.detail else "")


def print_rounds(summaries: Sequence[Summary]) -> None:
    header = (
        "round",
        "outcome",
        "seed",
        "dev before",
        "dev after",
        "held-out",
        "seconds",
        "candidate",
        "reason",
    )
    rows = (
        (
            summary.index,
            summary.outcome,
            summary.seed,
            figure(summary.score_before),
            figure(summary.score_after),
            figure(summary.heldout_score),
            figure(summary.wall_seconds),
            (summary.candidate_sha256 or "-")[:12],
            summary.reason or "",
        )
        for summary in summaries
    )
    print_table([header, *rows])


def print_status(status: Status) -> None:
    scores = f"dev {status.metric} " + ", ".join(map(figure, status.dev_scores))
    if status.heldout_score is not None:
        scores += f"; held-out {figure(status.heldout_score)}"
    print_table(
        [
            ("state", f"{status.state}: {status.detail}"),
            ("controller", "running" if status.controller_alive else "not running"),
            ("installed", f"{status.installed_sha256[:12]}, {scores}"),
            ("floor", figure(status.floor)),
            ("rounds", f"next is {status.next_round}; reject streak {status.reject_streak}"),
            ("plan", f"{status.plan} on {', '.join(status.devices)}"),
            ("config", status.config_sha256[:12]),
        ]
    )


def event_line(record: Record) -> str:
    fields = record.event.model_dump(exclude={"kind", "policy"}, exclude_none=True)
    return f"{record.seq:>5}  {clock_time(record.at)}  {record.event.kind}  {_brief(fields)[1:-1]}".rstrip()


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

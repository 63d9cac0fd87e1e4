"""The list of rounds as text cells, packed so that months of them fit in a page."""

import base64
import gzip
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

LONGEST_NOTE = 400
FIELDS = (
    *("index", "reserved_unix", "outcome", "score_before", "score_after", "heldout_score", "wall_seconds"),
    *("imported", "priority_case", "reason", "detail"),
)


class Row(NamedTuple):
    round: str
    began: str
    outcome: str
    before: str
    after: str
    heldout: str
    seconds: str
    note: str


def row_of(fields: Sequence[Any], places: int) -> Row:
    index, began, outcome, before, after, heldout, seconds, imported, case, reason, detail = fields
    remarks = ("imported" if imported else None, case and f"priority case {case}", detail or reason)
    note = "; ".join(filter(None, remarks))
    return Row(
        str(index),
        "" if began is None else utc(began),
        outcome,
        _figure(before, places),
        _figure(after, places),
        _figure(heldout, places),
        _figure(seconds, 1),
        note if len(note) <= LONGEST_NOTE else f"{note[:LONGEST_NOTE]}…",
    )


def utc(unix: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.gmtime(unix))
    except (OverflowError, OSError):  # an imported file may hold any number
        return f"{unix:g}"


def _figure(value: float | None, places: int) -> str:
    return "" if value is None else f"{value:.{places}f}"


def pack(rows: Sequence[Row], room_bytes: int) -> tuple[str, int]:
    """As many of the newest rows as fit, and their number. By column, which compresses far better."""
    while True:
        columns = json.dumps(list(zip(*rows, strict=True)), separators=(",", ":"))
        packed = base64.b64encode(gzip.compress(columns.encode(), compresslevel=6, mtime=0)).decode()
        if len(packed) <= room_bytes or len(rows) <= 1:
            return packed, len(rows)
        rows = rows[-max(1, int(0.95 * len(rows) * room_bytes / len(packed))) :]

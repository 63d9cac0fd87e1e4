"""Durations and moments, as people type them."""

import re
from contextlib import suppress
from datetime import datetime

from ...ledger.errors import Refusal

_DURATION_PART = r"([0-9]+(?:\.[0-9]+)?) ?([smhd]) ?"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def duration_seconds(text: str) -> float | None:
    """`text` is like 90s, 20m, 2h, 1h30m or 3d."""
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        return None
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))


def moment_unix(text: str, now: float) -> float:
    """An ISO 8601 time, local unless it has an offset; a duration before `now`; or @ and Unix seconds."""
    if (seconds := duration_seconds(text.removesuffix("ago"))) is not None:
        return now - seconds
    if re.fullmatch(r"@[0-9]+(\.[0-9]+)?", text):
        return float(text[1:])
    # Bare digits could be a date, Unix seconds or a sequence number.
    if not text.replace(".", "").isdecimal():
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(text).timestamp()
    raise Refusal(
        f"{text!r} is not a time; write it like 2027-01-31, '2027-01-31 14:00', 2027-01-31T13:00Z, "
        "2h (that long ago) or @1801400000 (Unix seconds)"
    )

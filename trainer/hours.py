"""The hours in which rounds may run, in local time."""

from collections.abc import Sequence
from datetime import datetime


def outside_hours(hours: Sequence[str], now: float) -> str | None:
    """Why `now` is not allowed, if it is not. A span such as 22:00-07:00 crosses midnight."""
    time = datetime.fromtimestamp(now).strftime("%H:%M")
    spans = (span.split("-") for span in hours)
    if not hours or any(
        start <= time < end if start < end else not end <= time < start for start, end in spans
    ):
        return None
    return f"outside the allowed hours ({', '.join(hours)})"

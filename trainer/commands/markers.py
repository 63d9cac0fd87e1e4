"""Pausing, stopping and resuming."""

import os
import sqlite3
from typing import Literal

from ...ledger.errors import Refusal
from ...ledger.events import MarkerSet, PausedUntil, Resumed
from ...ledger.policy import YEAR_SECONDS
from ...projections.standing import operator_needed
from ..files import disk
from ..reading.times import duration_seconds
from ..reading.vitals import MARKERS
from ..run import Run, operator


def set_marker(run: Run, marker: Literal["PAUSE", "STOP"], note: str = "") -> None:
    run.require_writable()
    # The file comes first, and is empty: it must work when the log cannot be written.
    if not os.path.lexists(run.root / marker):
        disk.write(run.root / marker, b"")
        disk.sync(run.root)
    try:
        run.append(MarkerSet(marker=marker, user=operator(), note=note))
    except (Refusal, OSError, sqlite3.Error) as error:
        raise Refusal(f"{run.root / marker} is in place and is obeyed, but was not logged: {error}") from None
    run.write_status()


def pause_for(run: Run, duration: str, note: str = "") -> float:
    """`duration` is like 90s, 20m, 2h, 1h30m or 3d. Returns when the pause ends."""
    seconds = duration_seconds(duration) or 0
    if not 0 < seconds <= YEAR_SECONDS:
        raise Refusal(f"{duration!r} is not a time of up to a year; write it like 90s, 20m, 2h, 1h30m or 3d")
    run.require_writable()
    until = run.clock.now() + seconds
    run.append(PausedUntil(until=until, user=operator(), note=note))
    run.write_status()
    return until


def resume(run: Run) -> list[str]:
    """Lift the run's own pause and markers. Returns the markers of the lease folder, which stay."""
    run.require_writable()
    state = run.state()
    if state.phase == "uncertain":
        raise Refusal(operator_needed(state))
    state = run.append(Resumed(user=operator()))
    for marker in MARKERS:
        (run.root / marker).unlink(missing_ok=True)
    disk.sync(run.root)
    run.write_status()
    return list(run.markers(state).values())

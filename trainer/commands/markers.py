"""Pausing, stopping and resuming."""

from typing import Literal

from ...ledger.errors import Refusal
from ...ledger.events import MarkerSet, Resumed
from ...projections.status import operator_needed
from .. import disk
from ..run import MARKERS, Run, operator


def set_marker(run: Run, marker: Literal["PAUSE", "STOP"], note: str = "") -> None:
    run.require_writable()
    # The file comes first, and is empty: it must work when the log cannot be written.
    if not (run.root / marker).exists():
        disk.write(run.root / marker, b"")
        disk.sync(run.root)
    run.append(MarkerSet(marker=marker, user=operator(), note=note))
    run.write_status()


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

"""Keeps corrections and retractions in force when the recipe changes.

An export names them by the recipe's input keys, so an index that an earlier recipe made would let them back.
"""

import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from ...ledger.errors import Refusal
from ...projections.state import State
from ..run import Run
from . import database as db
from .index import Index, uses_store

WATCH_SECONDS = 0.1


def refresh_index(run: Run, state: State, watch: Callable[[], None]) -> None:
    """Before an export. Settings that are only being tried leave the index alone."""
    logged = run.state()
    if (state.policy, state.pins) != (logged.policy, logged.pins):
        return
    if not (uses_store(run) and (run.root / db.FILES).exists()) or Index(run).fits_recipe():
        return
    # Any data command rebuilds the index. It gets a process of its own, since a recipe may load torch.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "elver.cli.main", "data", "status", run.root],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        complaint = None
        try:
            while complaint is None:
                watch()
                with suppress(subprocess.TimeoutExpired):
                    _, complaint = child.communicate(timeout=WATCH_SECONDS)
        finally:
            child.kill()
    if child.returncode:
        last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("elver: ")
        raise Refusal(f"the annotations cannot be indexed again: {last_line or f'status {child.returncode}'}")

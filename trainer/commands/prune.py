"""Retention on request, and an account of what it takes and leaves."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ...ledger import events as ev
from ...projections.retention import SNAPSHOTS, attempt_folder, needed_paths, prunable, round_folder
from ...projections.state import State
from ..files import disk, prune
from ..run import Run
from ..settle import settled_turn

_STORES = ("rounds", "fits", "weights", SNAPSHOTS)


@dataclass(frozen=True)
class Holding:
    path: str
    """Relative to the run folder."""
    goes: bool
    why: str
    bytes: int
    """Apart from any holding inside it."""


def retention_plan(run: Run) -> list[Holding]:
    """What retention would do now. It changes nothing and waits for nobody."""
    return _plan(run, run.state())


def prune_now(run: Run) -> list[Holding]:
    """Carry the plan out, and return what was done."""
    with settled_turn(run) as state:
        run.require_logged_config(state)
        plan = _plan(run, state)
        left = set(prune.held_paths(prune.retain(run, state)))
    return [
        Holding(held.path, False, "it became unsafe to delete", held.bytes)
        if held.goes and held.path in left
        else held
        for held in plan
    ]


def _plan(run: Run, state: State) -> list[Holding]:
    hazards = prune.hazards(run, state)
    going = {*prunable(state, hazards), *(path for path in state.holdings.pruning if path not in hazards)}
    reasons = dict.fromkeys(_listed(run), "retention was never given it") | _ages(state, going)
    staying = _unsettled(state) | hazards | needed_paths(state)
    reasons |= {path: why for path, why in staying.items() if path in reasons and path not in going}
    sizes = {path: _bytes(run, path) for path in reasons if os.path.lexists(run.root / path)}
    for path, size in list(sizes.items()):
        if (folder := os.path.dirname(path)) in sizes and not (run.root / folder).is_symlink():
            sizes[folder] -= size
    return [Holding(path, path in going, reasons[path], sizes[path]) for path in sorted(sizes)]


def _listed(run: Run) -> Iterator[str]:
    for store in _STORES:
        with suppress(FileNotFoundError, NotADirectoryError):
            # Names with a dot are the scratch of a copy, a job or a prune.
            yield from (f"{store}/{name}" for name in os.listdir(run.root / store) if name[0] != ".")


def _ages(state: State, going: set[str]) -> dict[str, str]:
    held, keep = state.holdings, f"the newest keep_rounds = {state.policy.keep_rounds}"
    wordings = (
        (held.rounds + held.fits, f"older than {keep}", f"among {keep}"),
        (held.states, "a working state that is no longer used", "the working state"),
        (held.weights, "not installed, previous or pinned", "needed for rollback"),
        (held.snapshots, "old data", "current or recent data"),
    )
    return {path: old if path in going else new for paths, old, new in wordings for path in paths}


def _unsettled(state: State) -> dict[str, str]:
    reasons = {
        round_folder(index): f"evidence of a failure, until `elver resolve RUN {index} --as release`"
        for index in state.holdings.failed_rounds
    }
    if state.attempt and isinstance(state.attempt.reservation, ev.RoundReserved | ev.FitReserved):
        reasons[attempt_folder(state.attempt.reservation)] = f"{state.attempt.name} has not ended"
    return reasons


def _bytes(run: Run, relative: str) -> int:
    path = run.root / relative
    try:
        return disk.tree_bytes(path) if path.is_dir() and not path.is_symlink() else path.lstat().st_size
    except OSError:  # a controller has just pruned it, or it cannot be examined
        return 0

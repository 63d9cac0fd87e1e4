"""Copies of installed weights, kept apart from round folders for rollback."""

import os
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.events import WeightsAdopted
from ...ledger.values import Weights
from ...projections.retention import weights_file
from ...projections.state import State
from ..gates import floor_moves
from ..run import Run
from . import disk


class ChangedWhileCopying(Refusal):
    pass


def keep(root: Path, source: Path, sha256: str) -> None:
    """A copy and not a link, because people overwrite the live file in place."""
    target = root / weights_file(sha256)
    if disk.sha256_if_present(target) == sha256:
        disk.sync(target.parent)
        return
    if source.is_dir() or target.is_dir():
        disk.remove(target)  # damaged, and no rename would replace it
    place(source, target, sha256)


def place(source: Path, target: Path, sha256: str) -> None:
    disk.ensure_folder(target.parent)
    partial = target.with_name(".incoming.partial")
    copy_checked(source, partial, sha256)
    if partial.is_dir():
        disk.sync_tree(partial)
    disk.publish(partial, target)


def copy_checked(source: Path, target: Path, sha256: str) -> None:
    # What a crash left there may be read-only, since a staged file takes the live one's mode.
    if os.path.lexists(target):
        disk.remove(target)
    disk.copy(source, target)
    if disk.sha256(target) != sha256:
        disk.remove(target)
        raise ChangedWhileCopying(f"{source} no longer has the hash {sha256[:12]}")


def adopt(run: Run, state: State, weights: Weights) -> State:
    """Record live weights that someone else put there."""
    keep(run.root, run.model_path(state), weights.sha256)
    return run.append(WeightsAdopted(weights=weights), *floor_moves(state, weights.scores[0]))

"""The folder of a round or a fit: claiming it, and proving later that it is the run's own."""

import json
import os
from pathlib import Path

from ...ledger.values import WorkingState
from ...projections.retention import state_file
from ...projections.state import State
from ..run import Run
from . import disk

OWNER_FILE = "owner.json"
CANDIDATE_FILE = "candidate.safetensors"


def _owner(state: State, folder: Path) -> bytes:
    return json.dumps({"run_id": state.run_id, "folder": folder.name}).encode()


def claim(state: State, folder: Path) -> None:
    """The folder appears with its owner's mark already in it, or not at all."""
    if os.path.lexists(folder):
        raise FileExistsError(folder)
    disk.ensure_folder(folder.parent)
    partial = folder.with_name(".claiming")
    disk.remove(partial)
    disk.make_folder(partial)
    disk.write(partial / OWNER_FILE, _owner(state, folder))
    disk.sync(partial / OWNER_FILE)
    disk.publish(partial, folder)


def is_owned(state: State, folder: Path) -> bool:
    try:
        return not folder.is_symlink() and (folder / OWNER_FILE).read_bytes() == _owner(state, folder)
    except OSError:
        return False


def saved_working_state(run: Run, state: State) -> WorkingState | None:
    """What the open round's worker saved before it ended, made durable. It is whole, or absent."""
    index = state.open_attempt.round
    if index is None or not is_owned(state, (path := run.root / state_file(index)).parent):
        return None
    sha256 = disk.sha256_if_present(path)
    if sha256 is None:
        return None
    disk.sync_tree(path)
    disk.sync(path.parent)
    return WorkingState(round=index, sha256=sha256)

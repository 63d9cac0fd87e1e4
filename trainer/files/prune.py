"""Deletes what retention has released: log the intent, rename into the trash, delete, log the completion."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue

from ...ledger.errors import Refusal
from ...ledger.events import Pruned, PruneIntended
from ...projections.retention import KINDS_HELD, SNAPSHOTS, prunable
from ...projections.state import State
from ..config import read_config
from ..run import Run
from . import disk
from .folders import is_owned

# A path may stand inside a longer text: FILE.py:NAME, --init=PATH, or a line for a shell.
_AROUND_A_PATH = re.compile(r"""[\s=:,;'"<>|&()]+""")


def held_paths(state: State) -> list[str]:
    return [path for kind in KINDS_HELD for path in getattr(state.holdings, kind)]


def hazards(run: Run, state: State) -> dict[str, str]:
    """Those of the run's holdings that are not provably safe to delete, each with the reason."""
    try:
        # The file counts as well as the log: an edit may be waiting for `reconfigure`.
        policies = (state.policy, read_config(run.config_path).policy)
    except Refusal as refusal:
        return dict.fromkeys(held_paths(state), f"the config may name it, and is unusable ({refusal})")
    texts = {text for policy in policies for text in _possible_paths(policy.model_dump())}
    joined = {os.path.join(run.root, text) for text in texts if "\0" not in text}
    named = {f"{form(path)}/" for path in joined for form in (os.path.normpath, os.path.realpath)}
    return {path: hazard for path in held_paths(state) if (hazard := _hazard(run, state, path, named))}


def unsafe_paths(run: Run, state: State) -> frozenset[str]:
    return frozenset(hazards(run, state))


def _possible_paths(setting: JsonValue) -> Iterator[str]:
    if isinstance(setting, str):
        yield from (setting, setting.rpartition(":")[0], setting.partition("=")[2])
        yield from _AROUND_A_PATH.split(setting)
    elif isinstance(setting, list | dict):
        for part in setting.values() if isinstance(setting, dict) else setting:
            yield from _possible_paths(part)


def _hazard(run: Run, state: State, relative: str, named: set[str]) -> str | None:
    path = f"{run.root}/{relative}"
    store, name = relative.split("/")[:2]
    try:
        if os.path.islink(f"{run.root}/{store}"):
            return f"{store} is a link"
        if any(other.startswith(f"{path}/") for other in named):
            return "the config names it, or a path inside it"
        if not os.path.lexists(path):
            return None
        if not _is_plain(path):
            return "it is, or holds, a link, a mount point or a special file"
        if store not in ("weights", SNAPSHOTS) and not is_owned(state, run.root / store / name):
            return "it lacks this run's owner mark"
    except OSError as error:
        return f"it cannot be examined: {error.strerror}"
    return None


def _is_plain(path: str) -> bool:
    """Only ordinary files and folders: no link, mount point or device anywhere inside."""
    mode = os.lstat(path).st_mode
    if stat.S_ISDIR(mode):
        return not _is_mount(path) and all(_is_plain(f"{path}/{name}") for name in os.listdir(path))
    return stat.S_ISREG(mode)


def _is_mount(path: str) -> bool:
    return os.lstat(path).st_dev != os.lstat(os.path.dirname(path)).st_dev


def retain(run: Run, state: State) -> State:
    paths = prunable(state) and prunable(state, unsafe_paths(run, state))
    return prune(run, paths) if paths else state


def prune(run: Run, paths: tuple[str, ...]) -> State:
    return finish_pruning(run, run.append(PruneIntended(paths=paths)))


def finish_pruning(run: Run, state: State) -> State:
    """Safe to repeat after a crash at any point."""
    unsafe = unsafe_paths(run, state)
    spared: list[str] = []
    for relative in state.holdings.pruning:
        path = run.root / relative
        if relative in unsafe and os.path.lexists(path):
            spared.append(relative)
        else:
            _discard(path, run.root / relative.partition("/")[0])
    return run.append(Pruned(spared=tuple(spared)))


def _discard(path: Path, store: Path) -> None:
    # The trash is inside the store, which may be a volume of its own.
    trash = store / ".trash"
    if store.is_symlink() or not store.is_dir():
        return
    disk.remove(trash)
    if os.path.lexists(path):
        disk.rename(path, trash)
        # Otherwise a power cut could bring the folder back half emptied, without its owner's mark.
        disk.sync(path.parent)
        disk.remove(trash)
    if path.parent != store and path.parent.is_dir():
        disk.sync(path.parent)
    disk.sync(store)

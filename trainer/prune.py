"""Deletes what retention has released: log the intent, rename into the trash, delete, log the completion."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ..ledger.errors import Refusal
from ..ledger.events import Pruned, PruneIntended
from ..projections.retention import KINDS_HELD, SNAPSHOTS, prunable
from ..projections.state import State
from . import disk
from .config import read_config
from .folders import is_owned
from .run import Run


def unsafe_paths(run: Run, state: State) -> frozenset[str]:
    """Those of the run's holdings that are not provably safe to delete."""
    paths = [path for kind in KINDS_HELD for path in getattr(state.holdings, kind)]
    try:
        # The file counts as well as the log: an edit may be waiting for `reconfigure`.
        policies = (state.policy, read_config(run.config_path).policy)
    except Refusal:
        return frozenset(paths)
    texts = {text for policy in policies for text in _strings(policy.model_dump())}
    joined = {os.path.join(run.root, text) for text in texts}
    named = {f"{form(path)}/" for path in joined for form in (os.path.normpath, os.path.realpath)}
    return frozenset(path for path in paths if not _is_safe(run, state, path, named))


def _strings(settings: dict[str, object]) -> Iterator[str]:
    for value in settings.values():
        items: list[object] = value if isinstance(value, list) else [value]  # pyright: ignore[reportUnknownVariableType]
        yield from (item for item in items if isinstance(item, str))


def _is_safe(run: Run, state: State, relative: str, named: set[str]) -> bool:
    path = f"{run.root}/{relative}"
    store, name = relative.split("/")[:2]
    try:
        if os.path.islink(f"{run.root}/{store}") or any(other.startswith(f"{path}/") for other in named):
            return False
        if not os.path.lexists(path):
            return True
        return (store in ("weights", SNAPSHOTS) or is_owned(state, run.root / store / name)) and _is_plain(
            path
        )
    except OSError:
        return False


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

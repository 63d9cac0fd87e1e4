"""A consistent copy of a run, taken between rounds."""

import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path

from ...ledger.errors import Refusal
from ...projections.retention import SNAPSHOTS
from ..data import custody
from ..files import disk, inputs
from ..run import Run

_NOT_COPIED = (
    *("ledger.db*", "ledger.head", "controller.lock", "turn.lock", "worker.lock", ".status.*", ".exchange"),
    *("annotations", "annotations.db*", "annotations.lock"),  # the store copies itself
)


def backup(run: Run, target: Path) -> None:
    """The copy is itself a run folder. It appears whole, or not at all."""
    target = target.resolve()
    if os.path.lexists(target):
        raise Refusal(f"{target} already exists; a backup never overwrites")
    if target.is_relative_to(run.root):
        raise Refusal(f"{target} is inside the run folder; choose a place outside it")
    disk.ensure_folder(target.parent)
    turn = run.turn() if run.is_writable() else nullcontext()
    # The log is copied on the local disk first, since the target may be a network share.
    with (
        tempfile.TemporaryDirectory(prefix=".elver-backup-", dir=target.parent) as scratch,
        tempfile.TemporaryDirectory() as local,
    ):
        copy = Path(scratch) / "run"
        with turn:
            run.state()  # refuses a log that was cut short, which a copy with a new head would hide
            run.history.log.copy_to(Path(local) / "ledger.db")
            _copy_files(run.root, copy)
            custody.copy_store(run.root, copy)
        shutil.copytree(local, copy, dirs_exist_ok=True)
        shutil.copymode(run.root, copy)
        copy.chmod(copy.stat().st_mode | 0o700)
        for path in copy.rglob("*"):
            if not path.is_symlink():
                disk.sync(path)
        disk.publish(copy, target)


def outside_files(run: Run) -> list[Path]:
    """What the run uses beyond its folder, which a copy therefore shares with it."""
    policy = run.state().policy
    paths = (run.root / policy.model, *inputs.files_in_use(run.root, policy))
    return [path for path in paths if not path.resolve().is_relative_to(run.root)]


def _copy_files(root: Path, copy: Path) -> None:
    ignore, scratch = shutil.ignore_patterns(*_NOT_COPIED), shutil.ignore_patterns(".exchange")
    copies: dict[tuple[int, int], str] = {}

    def copy_once(source: str, target: str) -> None:
        """Exports share their files as hard links, and separate copies would multiply them."""
        info = os.stat(source)
        first = copies.setdefault((info.st_dev, info.st_ino), target) if info.st_nlink > 1 else target
        if first == target:
            shutil.copy2(source, target)
        else:
            disk.link(Path(first), Path(target))

    copy.mkdir()
    for entry in root.iterdir():
        if ignore(root, [entry.name]):
            continue
        # A store that was linked to another volume is copied; a link inside one stays a link.
        if entry.is_dir():
            how = copy_once if entry.name == SNAPSHOTS else shutil.copy2
            shutil.copytree(entry, copy / entry.name, symlinks=True, ignore=scratch, copy_function=how)
        else:
            shutil.copy2(entry, copy / entry.name, follow_symlinks=False)

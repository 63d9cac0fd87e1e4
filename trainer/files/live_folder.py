"""Live weights that are a folder: where one may stand, and how it is replaced without losing anything.

Beside the live folder NAME stand, at most:

    .NAME.RUN.staged           the candidate, and for a moment after the exchange what was live
    .NAME.RUN.replaced-HASH    what was live before, until the next install, for readers who have it open
    NAME.displaced-HASH        what someone else wrote into one of these; Elver never deletes it
"""

import os
import tempfile
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.policy import Policy
from . import disk
from .inputs import command_folder, files_in_use

_HASH_DIGITS = 16


def refuse_entangled(root: Path, policy: Policy) -> None:
    """An install replaces the whole folder, so nothing else that the run needs may be in it."""
    model = (root / policy.model).resolve()
    folders = (root, root / policy.lease_dir, command_folder(root, policy) or root)
    for path in (*folders, *files_in_use(root, policy)):
        if path.resolve().is_relative_to(model) or Path(os.path.normpath(path)).is_relative_to(model):
            raise Refusal(
                f"the model's folder {model} holds {path}, and an install replaces all of it; "
                f"give the model a folder of its own, such as {model / 'checkpoint'}"
            )


def require_replaceable(model: Path) -> None:
    """Found out before the first install, whose intent could otherwise never be carried out."""
    if os.path.ismount(model):
        raise Refusal(f"{model} is a mount point, which cannot be replaced; name a folder inside it")
    nearest = next(folder for folder in model.parents if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".elver-", dir=nearest) as scratch:
        one, other = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
        try:
            disk.exchange(one, other)
        except OSError as error:
            raise Refusal(
                f"the file system of {nearest} cannot exchange two folders in one step ({error.strerror}); "
                "keep the model on a local disk, or have the trainer write one file"
            ) from None


def swap_in(staged: Path, model: Path, parent_sha256: str | None) -> None:
    """Like a rename, this consumes `staged`."""
    if model.exists() and (model.is_dir() or staged.is_dir()):
        disk.exchange(staged, model)
        put_away(staged, model, parent_sha256)
    else:
        disk.rename(staged, model)


def put_away(staged: Path, model: Path, parent_sha256: str | None) -> None:
    """Move what an exchange left at the staged path. Safe to repeat after a crash at any point."""
    # Otherwise a power cut could undo the exchange and keep what follows.
    disk.sync(model.parent)
    prefix, trash = f"{staged.stem}.replaced-", staged.with_suffix(".trash")
    for older in [path for path in model.parent.iterdir() if path.name.startswith(prefix)]:
        if not _set_aside_if_changed(older, older.name.removeprefix(prefix), model):
            # Or half of it would look like someone's change.
            disk.remove(trash)
            disk.rename(older, trash)
            disk.sync(model.parent)
    disk.remove(trash)
    expected = (parent_sha256 or "")[:_HASH_DIGITS]
    if not _set_aside_if_changed(staged, expected, model):
        disk.rename(staged, staged.with_name(prefix + expected))


def _set_aside_if_changed(path: Path, expected: str, model: Path) -> bool:
    """`cp` takes no lock, and a shell that stood in the live folder goes on writing into it."""
    found = disk.sha256(path)[:_HASH_DIGITS]
    if found != expected:
        target = model.with_name(f"{model.name}.displaced-{found}")
        while os.path.lexists(target):
            target = target.with_name(f"{target.name}+")
        disk.rename(path, target)
    return found != expected

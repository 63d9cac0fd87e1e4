"""The run's copies of a private file stay private."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from ..files import disk


def keep_private(root: Path, origins: Iterable[Path], copies: Iterable[Path]) -> None:
    """Unless anyone may read all `origins`, only those who may change the run can read the `copies`."""
    if all(is_public(origin, root) for origin in origins):
        return
    for copy in filter(Path.exists, copies):
        info = copy.stat()
        # In a group's run only the owner can change a mode, so what is closed to the world is left alone.
        if info.st_uid == os.geteuid() or info.st_mode & stat.S_IROTH:
            disk.make_private(copy)


def is_public(path: Path, root: Path) -> bool:
    """A folder above both the file and the run shields them alike, and does not count."""
    path = path.resolve()
    folders = (folder for folder in path.parents if not root.is_relative_to(folder))
    return bool(path.stat().st_mode & stat.S_IROTH) and all(
        folder.stat().st_mode & stat.S_IXOTH for folder in folders
    )

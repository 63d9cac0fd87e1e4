"""Every change that Elver makes to files that matter. Crash tests cut in around the primitives."""

import errno
import hashlib
import os
import shutil
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def _whole_or_absent(path: Path) -> Generator[None]:
    """Half a file would keep a full disk full, and then not even the failure could be logged."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            with suppress(OSError):
                path.unlink()
        raise


def write(path: Path, data: bytes) -> None:
    with _whole_or_absent(path):
        path.write_bytes(data)


def copy(source: Path, target: Path) -> None:
    with _whole_or_absent(target):
        shutil.copyfile(source, target)


def make_folder(path: Path) -> None:
    path.mkdir()


def rename(source: Path, target: Path) -> None:
    source.replace(target)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(path).free


def ensure_folder(path: Path) -> None:
    if not path.is_dir():
        if not path.parent.is_dir():
            ensure_folder(path.parent)
        make_folder(path)
    # Also when it exists: whoever made it may have died before this.
    sync(path.parent)


def publish(partial: Path, target: Path) -> None:
    """Give a finished file or folder its real name, durably."""
    sync(partial)
    rename(partial, target)
    sync(target.parent)


def put(path: Path, data: bytes) -> None:
    """Replace `path` durably; a reader sees the old bytes or the new."""
    partial = path.with_name(f".{path.name}.partial")
    write(partial, data)
    publish(partial, path)


def put_unsynced(path: Path, data: bytes) -> None:
    """For workers: a process cannot be killed while it syncs, and would hold its device meanwhile."""
    partial = path.with_name(f".{path.name}.partial")
    write(partial, data)
    rename(partial, path)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_if_present(path: Path) -> str | None:
    try:
        return sha256(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def tree_bytes(folder: Path | str) -> int:
    total = 0
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                total += (
                    tree_bytes(entry.path)
                    if entry.is_dir(follow_symlinks=False)
                    else entry.stat(follow_symlinks=False).st_size
                )
            except (FileNotFoundError, PermissionError):  # such as lost+found
                continue
    return total

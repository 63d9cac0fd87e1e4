"""Every change that Elver makes to files that matter. Crash tests cut in around the primitives.

Weights and working state may be folders, so copying, hashing, sizing and syncing take either.
"""

import ctypes
import errno
import hashlib
import os
import shutil
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from .members import members, plain_members

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def _whole_or_absent(path: Path) -> Generator[None]:
    """Half a file would keep a full disk full, and then not even the failure could be logged."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            with suppress(OSError):
                _delete(path)
        raise


def write(path: Path, data: bytes) -> None:
    with _whole_or_absent(path):
        path.write_bytes(data)


def copy(source: Path, target: Path) -> None:
    """The copy of a folder has no links, and its target must not exist yet."""
    with _whole_or_absent(target):
        if not source.is_dir():
            shutil.copyfile(source, target)
            return
        found = plain_members(source)
        make_folder(target)
        for member in found:
            path = target / member.name
            if member.kind == "folder":
                make_folder(path)
            else:
                copy(source / member.name, path)
                if executable := member.info.st_mode & 0o111:
                    path.chmod(path.stat().st_mode | executable)


def link(source: Path, target: Path) -> None:
    """A second name for a file that never changes, or a copy where the volume or its owner allows none."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            raise
        copy(source, target)
        sync(target)


def make_folder(path: Path) -> None:
    path.mkdir()


def make_private(path: Path) -> None:
    """Close a file or folder to those who may not write in the folder that holds it."""
    outer = path.parent.stat().st_mode
    shut_out = sum(bits for bits in (0o070, 0o007) if not outer & bits & 0o222)
    path.chmod(path.stat().st_mode & ~shut_out)


def rename(source: Path, target: Path) -> None:
    source.replace(target)


def exchange(one: Path, other: Path) -> None:
    """Swap two names in one step. A rename cannot replace a folder that holds anything."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE):
        raise OSError(number := ctypes.get_errno(), os.strerror(number), str(other))


def remove(path: Path) -> None:
    _delete(path)


def _delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # a checkpoint may have read-only folders
        for folder, _, _ in os.walk(path):
            os.chmod(folder, 0o700)
        shutil.rmtree(path)


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(path: Path) -> None:
    """Make a file, or a folder with all that it holds, survive a power cut. Its own name is not synced."""
    for member in members(path) if path.is_dir() else ():
        if member.kind != "other":
            sync(path / member.name)
    sync(path)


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
    """For a folder, the hash of what `sha256sum --zero` prints for its files, in the order of their names."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # Through the descriptor, so that an install meanwhile cannot mix two folders.
        folder, listing = Path(f"/proc/self/fd/{descriptor}"), hashlib.sha256()
        for member in members(folder):
            if member.kind != "folder":
                digest = sha256(folder / member.name) if member.kind == "file" else "other"
                listing.update(os.fsencode(f"{digest}  ./{member.name}\0"))
        return listing.hexdigest()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def sha256_if_present(path: Path) -> str | None:
    try:
        return sha256(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def size(path: Path) -> int:
    """The bytes that a copy of the file or folder takes."""
    if not path.is_dir():
        return path.stat().st_size
    return sum(member.info.st_size for member in members(path) if member.kind == "file")


def tree_bytes(*folders: Path) -> int:
    """A file with several names counts once."""
    sizes: dict[tuple[int, int], int] = {}
    waiting = list(map(str, folders))
    while waiting:
        # Such as a folder that is being pruned, or lost+found.
        with suppress(FileNotFoundError, PermissionError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                    continue
                with suppress(FileNotFoundError):
                    info = entry.stat(follow_symlinks=False)
                    sizes[info.st_dev, info.st_ino] = info.st_size
    return sum(sizes.values())

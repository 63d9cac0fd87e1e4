"""Locks that last until their last holder exits.

They are released by closing, never by unlocking, so a child that inherited one keeps it. They use
flock directly, because filelock has no shared mode and takes a while to load.
"""

import fcntl
import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # loaded where it is used, because `elver exec` waits for this module
    import psutil

# A command that inherits a lock may be a shell script, which takes 3 to 9 for its own.
FIRST_DESCRIPTOR = 10


def open_lock(path: Path) -> int:
    """Reading is enough to flock, so any user who can read the file can contend."""
    while True:
        # In a sticky folder, O_CREAT is denied on another user's file even though it exists.
        with suppress(FileNotFoundError):
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with suppress(FileExistsError):
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o644)
            os.fchmod(descriptor, 0o644)
            return descriptor


def acquire(path: Path, timeout_seconds: float = 0, *, shared: bool = False) -> int | None:
    """A descriptor that holds the lock, or None if someone else kept it."""
    descriptor = open_lock(path)
    deadline = monotonic() + timeout_seconds
    try:
        # Cleaners of /var/tmp go by age, and a read is how any user can mark a file as still in use.
        with suppress(OSError):
            os.pread(descriptor, 1, 0)
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR)
            if monotonic() >= deadline:
                return None
            sleep(0.003)
    finally:
        os.close(descriptor)


@contextmanager
def holding(path: Path, timeout_seconds: float = 0, *, shared: bool = False) -> Generator[bool]:
    descriptor = acquire(path, timeout_seconds, shared=shared)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    # A moment's patience, so that two who test at once do not take each other for a holder.
    with holding(path, 0.005) as free:
        return not free


def held_descriptors() -> list[int]:
    """New descriptors of every flock that this process holds, for a child to inherit."""
    found: list[int] = []
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            if " FLOCK " in Path(f"/proc/self/fdinfo/{name}").read_text():
                found.append(int(name))
    return [fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR) for descriptor in found]


def takers(path: Path) -> list[int]:
    """The PIDs that took the lock, other users' too. Only for naming them: a taker may have exited."""
    try:
        # By inode alone, since btrfs and overlayfs give another device here than `stat` does.
        inode = f":{path.stat().st_ino}"
        rows = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    except OSError:
        return []
    return sorted({int(row[4]) for row in rows if row[1] == "FLOCK" and row[5].endswith(inode)} - {0})


def holders(path: Path) -> "list[psutil.Process]":
    """The visible processes that hold the lock. Found by the lock, so a reused PID cannot mislead."""
    import psutil

    target = os.path.realpath(path)
    found: list[psutil.Process] = []
    for process in psutil.process_iter():
        with suppress(OSError):
            if any(_locks(process.pid, name, target) for name in os.listdir(f"/proc/{process.pid}/fd")):
                found.append(process)
    return found


def _locks(pid: int, descriptor: str, target: str) -> bool:
    try:
        if os.readlink(f"/proc/{pid}/fd/{descriptor}") != target:
            return False
        return "\nlock:" in Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text()
    except FileNotFoundError:
        return False


def end_holders(path: Path, timeout_seconds: float) -> bool:
    """Kill whatever holds the lock, and say whether it is free."""
    import psutil

    deadline = monotonic() + timeout_seconds
    while is_held(path):
        if monotonic() >= deadline:
            return False
        for process in holders(path):
            with suppress(psutil.Error):
                if process.pid != os.getpid():
                    process.kill()
        sleep(0.01)
    return True

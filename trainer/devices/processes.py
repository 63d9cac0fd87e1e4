"""Telling a job's processes from other people's, naming those, and matching `ignore_processes`."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

import psutil

# The kernel gives its first PID namespace this fixed inode number.
_HOST_PID_NAMESPACE = 0xEFFFFFFC
# Names go into the log with every change.
MOST_NAMES = 3
# NVIDIA's driver starts this thread in each process that uses a GPU. A fork does not inherit it.
_CUDA_THREAD = "cuda-EvtHandlr"


def shares_host_pids() -> bool:
    """In a container NVML may give the host's PIDs, which name other processes or none."""
    return os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE


def belongs_to(pid: int, leader: int | None) -> bool:
    """Launchers start new groups, but a job adopts its orphans, so all its processes descend from it."""
    if pid <= 0 or leader is None:
        return False
    with suppress(OSError, OverflowError, psutil.Error):
        return os.getpgid(pid) == leader or any(up.pid == leader for up in psutil.Process(pid).parents())
    return False


def with_descendants(pids: Iterable[int]) -> list[int]:
    """Parents come before their children."""
    families: list[list[int]] = []
    for pid in pids:
        with suppress(psutil.Error):
            families.append([pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))])
    return list(dict.fromkeys(pid for family in sorted(families, key=len, reverse=True) for pid in family))


def count_cuda_users(leader: int) -> int:
    """How many of a job's processes NVML lists, where its PIDs cannot say."""
    count = 0
    for pid in with_descendants([leader]):
        with suppress(OSError):
            names = [path.read_bytes().strip() for path in Path(f"/proc/{pid}/task").glob("*/comm")]
            count += _CUDA_THREAD.encode() in names
    return count


def describe(pid: int) -> str:
    try:
        process = psutil.Process(pid)
        return f"{process.name()} (pid {pid}, {process.username()})"
    except psutil.Error:
        return f"pid {pid}"


def describe_all(pids: Iterable[int]) -> str:
    ordered = sorted(set(pids))
    more = f" and {len(ordered) - MOST_NAMES} more" if len(ordered) > MOST_NAMES else ""
    return ", ".join(map(describe, ordered[:MOST_NAMES])) + more


def is_ignored(pid: int, rules: Sequence[str]) -> bool:
    """A rule matches a PID, a program's name, or the name of the script that it runs."""
    if not rules:
        return False
    names = [str(pid)]
    try:
        process = psutil.Process(pid)
        names += [process.name(), *(PurePath(word).name for word in process.cmdline()[:2])]
    except psutil.Error:
        pass
    return any(fnmatchcase(name, rule) for rule in rules for name in names)

"""Other people's processes: naming them, and matching them against `ignore_processes`."""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

import psutil

# The kernel gives its first PID namespace this fixed inode number.
_HOST_PID_NAMESPACE = 0xEFFFFFFC
# Names go into the log with every change.
MOST_NAMES = 3


def shares_host_pids() -> bool:
    """In a container NVML may give the host's PIDs, which name other processes or none."""
    return os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE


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

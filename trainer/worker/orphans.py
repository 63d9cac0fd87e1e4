"""Keeps hold of a job's processes, also those that left its group and closed its lock."""

import ctypes
import os
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_adopters: set[int] = set()


def adopt() -> None:
    """Orphaned descendants become this process's children. Only for a process that exists for jobs."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _adopters.add(os.getpid())


def kill_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def end() -> None:
    """Kill and reap every descendant, but only after `adopt`: any other process has children of its own."""
    with suppress(ChildProcessError):  # none is left
        while os.getpid() in _adopters:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                kill_descendants(os.getpid())
                os.wait()

"""Runs a command as a whole process, and takes its time and peak memory. Needs GNU time."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

ELVER = Path(sys.executable).with_name("elver")
NOWHERE = Path(os.devnull)


class Failed(Exception):
    pass


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int
    """The peak resident memory of the command's largest process."""


def timed(
    command: Sequence[object], output: Path = NOWHERE, *, verdicts: Sequence[int] = (), endless: bool = False
) -> Timing:
    """`verdicts` are exit statuses that are answers. An `endless` command is timed to its first line."""
    words = list(map(str, command))
    with tempfile.NamedTemporaryFile() as peak, tempfile.TemporaryFile() as errors, output.open("wb") as file:
        # A child of this process would inherit its peak; a child of GNU time starts from next to nothing.
        measured = ["time", "--format=%M", f"--output={peak.name}", *words]
        began = time.perf_counter()
        with subprocess.Popen(
            measured, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE if endless else file, stderr=errors
        ) as process:
            answered = bool(process.stdout.readline()) if endless else process.wait() == 0
            seconds = time.perf_counter() - began
            if endless and answered:
                psutil.Process(process.pid).children()[0].terminate()
        errors.seek(0)
        complaint = errors.read().decode(errors="replace")
        if not answered and (complaint or process.returncode not in verdicts):
            raise Failed(f"{shlex.join(words)} exited with {process.returncode}:\n{complaint[-2000:]}")
        return Timing(seconds, 1024 * int(peak.read().split()[-1]))


def elver(*arguments: object) -> str:
    """The output of a command that is not timed."""
    with tempfile.NamedTemporaryFile() as output:
        timed([ELVER, *arguments], Path(output.name))
        return output.read().decode()


def machine() -> str:
    threads = os.environ.get("OMP_NUM_THREADS")
    return f"{len(os.sched_getaffinity(0))} cores" + (f" with OMP_NUM_THREADS={threads}" if threads else "")


def table_line(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"

"""Runs the user's command for one request, within a budget, and leaves none of its processes behind."""

import os
import signal
import subprocess
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import monotonic
from typing import Literal

from ....ledger.events import FailureReason
from ....ledger.names import CPU
from ....ledger.policy import ANY_GPU
from ....recipes.command import CommandOptions
from ...files import locks
from .. import orphans
from ..steps import JobFailed
from .exchange import InvalidResult, Request

LOG_FILE = "command.log"
TAIL_BYTES, TAIL_LINES = 1000, 5
TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Limit:
    seconds: float = inf
    settings: str = ""
    """Where the seconds come from."""
    renewed_by_output: bool = False
    tick: Callable[[float], None] = lambda elapsed: None
    """Called while the command runs, which tells the controller that the budget is being watched here."""


@dataclass(frozen=True)
class Child:
    options: CommandOptions
    root: Path
    device: str
    folder: Path
    """Takes the latest request and result of each task, and all output."""
    passes_locks: bool = True

    @property
    def device_kind(self) -> Literal["cpu", "cuda"]:
        return CPU if self.device == CPU else "cuda"

    def result_path(self, task: str) -> Path:
        return self.folder / f"{task}-result.json"

    @contextmanager
    def running(self, request: Request, limit: Limit, fault: FailureReason) -> Generator[None]:
        """The block reads the result. If it is invalid, the job fails for `fault`."""
        path = self.folder / f"{request.task}-request.json"
        path.write_text(request.model_dump_json(indent=2) + "\n", encoding="utf-8")
        request.result.unlink(missing_ok=True)
        command = (request.task == "score" and self.options.score_command) or self.options.command
        with (self.folder / LOG_FILE).open("a+b", buffering=0) as log:
            log.write(f"--- {request.task}\n".encode())
            start = log.tell()

            def failure(reason: FailureReason, problem: str) -> JobFailed:
                said = _tail(log.fileno(), start)
                output = f"; its output ends: {said}" if said else "; it printed nothing"
                return JobFailed(reason, f"asked to {request.task}, the command {problem}{output}")

            try:
                status = _wait(self._start([*command, str(path)], log.fileno()), log.fileno(), limit)
            except InvalidResult as error:  # a tick collects early state
                raise failure(fault, str(error)) from None
            if status is None:
                how = "printing nothing for" if limit.renewed_by_output else "overrunning"
                raise failure("overran", f"was killed for {how} {limit.seconds:g} s ({limit.settings})")
            if status == -signal.SIGKILL:
                raise failure("out_of_memory", "was killed by SIGKILL, most likely for lack of memory")
            if status:
                how = f"signal {-status}" if status < 0 else f"status {status}"
                raise failure("crashed", f"exited with {how}")
            try:
                yield
            except InvalidResult as error:
                raise failure(fault, str(error)) from None

    def _start(self, arguments: list[str], log: int) -> subprocess.Popen[bytes]:
        directory = (self.root / self.options.directory).resolve()
        # Unbuffered, or a killed trainer's last words would be lost and a busy one would seem silent.
        environment = {"PYTHONUNBUFFERED": "1", **os.environ, **self.options.environment}
        environment["PWD"] = str(directory)
        if self.device != ANY_GPU:  # or else Slurm has set it
            environment["CUDA_VISIBLE_DEVICES"] = "" if self.device == CPU else self.device
        inherited = locks.held_descriptors() if self.passes_locks else []
        try:
            return subprocess.Popen(
                arguments,
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=inherited,
            )
        except OSError as error:
            raise JobFailed("bad_input", _unstartable(arguments[0], directory, error)) from None
        finally:
            for descriptor in inherited:
                os.close(descriptor)


def _unstartable(program: str, directory: Path, error: OSError) -> str:
    if not directory.is_dir():
        return f"the command's folder {directory} is missing; set the option directory"
    is_there = os.path.isfile(directory / program)
    if is_there and "/" not in program and isinstance(error, FileNotFoundError):
        advice = f"write ./{program}, or put its interpreter before it"
    elif is_there:
        advice = "make it executable and check its first line, or put its interpreter before it"
    else:
        advice = f"give its path, in full or from {directory}"
    return f"the command {program!r} cannot be started ({error.strerror}); {advice}"


def _wait(process: subprocess.Popen[bytes], log: int, limit: Limit) -> int | None:
    """The exit status, or None if it ran out of time."""
    began = renewed = monotonic()
    printed = 0
    try:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(TICK_SECONDS)
            now = monotonic()
            if limit.renewed_by_output and (size := os.fstat(log).st_size) != printed:
                renewed, printed = now, size
            if now - renewed > limit.seconds:
                return None
            limit.tick(now - began)
    finally:
        if process.poll() is None:
            orphans.kill_descendants(process.pid)
            process.kill()
            process.wait()
        # What it left running could go on changing the files that are about to be hashed.
        orphans.end()


def _tail(log: int, start: int) -> str:
    text = os.pread(log, TAIL_BYTES, max(start, os.fstat(log).st_size - TAIL_BYTES)).decode(errors="replace")
    lines = (line.strip() for line in text.replace("\0", "").splitlines())
    # Without the lines by which a traceback or a compiler underlines others.
    return " | ".join([line for line in lines if line.strip("^~")][-TAIL_LINES:])

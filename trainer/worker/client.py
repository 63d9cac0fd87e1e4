"""The controller's side of a worker: hands over a job, enforces its budgets, and proves it gone."""

import ctypes
import os
import select
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Self, TypeVar

import psutil

from ...ledger.errors import Refusal
from ...ledger.events import PreemptionReason
from ..children import socket_pair, spawn
from ..files import locks
from . import messages as msg

SERVER_MODULE = f"{__package__}.server"
WATCH_SECONDS = 0.05
EXIT_SECONDS = 30
FORK_SECONDS = 0.2
# The number is the same on every architecture that CUDA runs on.
_PROCESS_MRELEASE = 448

# glibc would hand each step's tensors back to the kernel, and fault them in again for the next.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
# By default OpenMP's threads spin for so long that, beside other work, one step can take half a minute.
_SPIN_BRIEFLY = {"GOMP_SPINCOUNT": "2000"}
# A recipe may ask whether there is a GPU, or tokenize, in the server. Neither may spoil its forks.
_SAFE_TO_FORK = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", "TOKENIZERS_PARALLELISM": "false"}

Watch = Callable[[], None]
"""Called many times a second while a job runs. It raises `Interrupted` to end the job."""
Expected = TypeVar("Expected", msg.Ready, msg.Scored)


def unwatched() -> None:
    """For jobs that nothing interrupts."""


class Interrupted(Exception):
    def __init__(self, reason: PreemptionReason, detail: str) -> None:
        super().__init__(detail)
        self.reason: PreemptionReason = reason
        self.detail = detail


class Worker:
    """A server that keeps torch and the data loaded, and forks a process for each job.

    Every process of a job holds `lock`, so a free lock proves that none is left.
    """

    def __init__(self, lock: Path) -> None:
        self._lock = lock
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._recipe: msg.RecipeName | None = None
        self._job_process: psutil.Process | None = None
        self.gpu_bytes: int | None = None
        """The most that the current job has reserved on its GPU."""
        self.on_gone: Callable[[], None] = lambda: None
        """Called as soon as nothing of a job can be on a device, and perhaps again later."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._end_server()

    def release(self) -> None:
        """Give back the server's memory. The next job starts another."""
        self._end_server()

    def expect(self, kind: type[Expected], job: msg.Job, watch: Watch) -> Expected:
        result = self.run(job, watch)
        if not isinstance(result, kind):
            self._recipe = None  # the fault may be in a module that the user is about to mend
            raise Refusal(
                result.detail if isinstance(result, msg.Failure) else f"the worker answered {result.kind}"
            )
        return result

    def run(
        self, job: msg.Job, watch: Watch, on_progress: Callable[[msg.Progress], None] = lambda progress: None
    ) -> msg.Result:
        """However this ends, the job's processes are gone by then."""
        with self._submit(job) as channel:
            try:
                return self._follow(job, channel, watch, on_progress)
            except BaseException as error:
                displaced = isinstance(error, Interrupted) and error.reason in ("busy", "unknown", "wanted")
                if displaced and self._job_process is None:
                    self._withdraw(channel)
                else:
                    self._kill(channel)
                raise
            finally:
                self._job_process = self.gpu_bytes = None
                self._require_gone()
                self.on_gone()

    def _require_gone(self) -> None:
        if not locks.end_holders(self._lock, EXIT_SECONDS):
            raise Refusal(f"a worker still holds {self._lock} and cannot be ended; waiting for it to exit")

    def _submit(self, job: msg.Job) -> socket.socket:
        self._require_gone()
        if self._server is None or self._server[0].poll() is not None or self._recipe != job.dataset.recipe:
            self._end_server()
            self._server = spawn(SERVER_MODULE, _KEEP_MEMORY | _SPIN_BRIEFLY | _SAFE_TO_FORK)
            self._recipe = job.dataset.recipe
        lock = locks.acquire(self._lock, EXIT_SECONDS)
        if lock is None:
            raise Refusal(f"another process holds {self._lock}")
        ours, theirs = socket_pair()
        # The lock travels with the job, so there is no moment when a job exists without it.
        with theirs, open(lock), suppress(ConnectionError):
            msg.send_job(self._server[1], job, [theirs.fileno(), lock])
        return ours

    def _follow(
        self, job: msg.Job, channel: socket.socket, watch: Watch, on_progress: Callable[[msg.Progress], None]
    ) -> msg.Result:
        result: msg.Result | None = None
        stage: msg.Stage = "loading"
        deadline = monotonic() + job.budgets.loading
        while True:
            if result is None:  # a finished job is about to free the device anyway
                watch()
            readable = select.select([channel], [], [], WATCH_SECONDS)[0]
            data = channel.recv(msg.MAX_MESSAGE_BYTES) if readable else None
            match reply := msg.unpack(data) if data else None:
                case None | msg.GpuMemory() if data != b"":
                    self.gpu_bytes = reply.reserved_bytes if reply else self.gpu_bytes
                    if monotonic() > deadline:
                        self._kill(channel)
                        return _overran(stage, job.budgets)
                case msg.Forked():
                    with suppress(psutil.NoSuchProcess):
                        self._job_process = psutil.Process(reply.pid)
                case msg.Progress():
                    stage, deadline = reply.stage, monotonic() + job.budgets.seconds(reply.stage)
                    on_progress(reply)
                case msg.Exited() | None:
                    if result is None:
                        watch()  # a signal meant for the whole service may have reached the worker first
                    return result or _died(reply, stage, job.budgets)
                case _:
                    assert isinstance(reply, msg.Result)
                    result = reply

    def _kill(self, channel: socket.socket) -> None:
        if self._job_process is None:
            self._end_server()
            return
        with suppress(ProcessLookupError):
            if self._job_process.is_running():  # false if the PID has been reused
                _kill_quickly(self._job_process.pid)
        # The server closes the channel once it has reaped the process, and with it the device's memory.
        _closes(channel, EXIT_SECONDS)

    def _withdraw(self, channel: socket.socket) -> None:
        """Let the server finish loading, or a run that is displaced often would never get to train."""
        channel.shutdown(socket.SHUT_WR)  # the server then forks nothing, and a fork ends itself
        if not _closes(channel, FORK_SECONDS):
            self.on_gone()
            if not _closes(channel, EXIT_SECONDS):
                self._end_server()

    def _end_server(self) -> None:
        if self._server:
            (process, control), self._server = self._server, None
            control.close()
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_SECONDS)

    @property
    def job_pid(self) -> int | None:
        return self._job_process.pid if self._job_process else None

    def pids(self) -> list[int]:
        """Elver's own processes, which are no foreign load."""
        return list(filter(None, (self.job_pid, self._server and self._server[0].pid)))


def _kill_quickly(leader: int) -> None:
    """A process frees its own memory, at its own priority: a niced one dies slowly on a busy machine."""
    with suppress(OSError):  # only privileged users may
        os.setpriority(os.PRIO_PGRP, leader, os.getpriority(os.PRIO_PROCESS, 0))
    os.killpg(leader, signal.SIGKILL)
    # Anyone may free it on the process's behalf, from Linux 5.15.
    with suppress(OSError, AttributeError), open(os.pidfd_open(leader), "rb", buffering=0) as process:
        ctypes.CDLL(None).syscall(_PROCESS_MRELEASE, process.fileno(), 0)


def _closes(channel: socket.socket, seconds: float) -> bool:
    channel.settimeout(seconds)
    try:
        while channel.recv(msg.MAX_MESSAGE_BYTES):
            pass
    except OSError as error:
        return not isinstance(error, TimeoutError)
    return True


def _overran(stage: msg.Stage, budgets: msg.Budgets) -> msg.Failure:
    setting = {"training": "step_seconds", "scoring": "score_seconds"}.get(stage, "load_seconds")
    detail = f"the worker was killed for overrunning {setting} = {budgets.seconds(stage):g} while {stage}"
    return msg.Failure(reason="overran", detail=detail)


def _died(exited: msg.Exited | None, stage: msg.Stage, budgets: msg.Budgets) -> msg.Failure:
    if exited is None:
        return msg.Failure(reason="crashed", detail=f"the worker's server died while {stage}")
    if exited.status == -signal.SIGALRM:
        return _overran(stage, budgets)
    if exited.status == -signal.SIGKILL:
        detail = (
            f"the worker was killed by SIGKILL while {stage}, most likely for lack of memory; see `dmesg`"
        )
        return msg.Failure(reason="out_of_memory", detail=detail)
    how = f"signal {-exited.status}" if exited.status < 0 else f"status {exited.status}"
    return msg.Failure(
        reason="crashed", detail=f"the worker exited with {how} while {stage}, without a result"
    )

"""The fork server. It keeps the recipe's engine and its data loaded, and never touches a device itself."""

import gc
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from ...ledger.names import CPU
from . import jobs, orphans
from . import messages as msg

# The controller's own deadline should come first, since it can say more.
OWN_DEADLINE_GRACE_SECONDS = 5
MEMORY_REPORT_SECONDS = 0.04


def serve() -> None:
    control = socket.socket(fileno=sys.stdin.fileno())
    orphans.adopt()
    while received := msg.receive_job(control):
        job, (reply_to, lock) = received
        with socket.socket(fileno=reply_to) as channel, open(lock), suppress(ConnectionError):
            _handle(job, channel)


def _handle(job: msg.Job, channel: socket.socket) -> None:
    jobs.engine(job.dataset).before_fork()
    if not isinstance(job, msg.Score):
        ready = jobs.outcome(lambda: jobs.prepare(job))
        if isinstance(job, msg.Prepare):  # earlier data may have been dropped
            gc.unfreeze()
            gc.collect()
        gc.freeze()  # or each fork would copy the pages that the collector touches
        if isinstance(job, msg.Prepare) or isinstance(ready, msg.Failure):
            channel.send(msg.pack(ready))
            return
    if select.select([channel], [], [], 0)[0]:  # withdrawn meanwhile
        return
    pid = os.fork()
    if pid == 0:
        _work(job, channel)
    os.setpgid(pid, pid)
    with suppress(ConnectionError):
        channel.send(msg.pack(msg.Forked(pid=pid)))
    # Until it is reaped, the process's number cannot be reused, so its group is safe to kill.
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    os.killpg(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    orphans.end()
    channel.send(msg.pack(msg.Exited(status=status)))


def _work(job: msg.Score | msg.Train, channel: socket.socket) -> NoReturn:
    engine = jobs.engine(job.dataset)

    def report(progress: msg.Progress) -> None:
        signal.setitimer(signal.ITIMER_REAL, job.budgets.seconds(progress.stage) + OWN_DEADLINE_GRACE_SECONDS)
        channel.send(msg.pack(progress))

    def end_with_controller() -> None:
        with suppress(OSError):
            # Where PIDs are hidden, this is how the controller tells the worker's memory from anyone else's.
            while isinstance(job, msg.Train) and job.device != CPU:
                if select.select([channel], [], [], MEMORY_REPORT_SECONDS)[0]:
                    break
                channel.send(msg.pack(msg.GpuMemory(reserved_bytes=engine.gpu_bytes(job))))
            channel.recv(1)
        os.killpg(0, signal.SIGKILL)

    try:
        os.setpgid(0, 0)
        orphans.adopt()  # so that the guards can trace each of the job's processes back to it
        threading.Thread(target=end_with_controller, daemon=True).start()
        report(msg.Progress(stage="loading"))
        engine.after_fork()
        result = jobs.outcome(lambda: jobs.perform(job, report))
        channel.send(msg.pack(result))
        os._exit(0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    serve()

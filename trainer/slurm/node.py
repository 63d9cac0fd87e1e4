"""What a Slurm job runs: the ordinary worker, on copies in the shared folder. It never sees the run."""

import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep, time

from ...ledger.errors import Refusal
from ...ledger.names import CPU
from ..files import disk
from ..worker import messages as msg
from ..worker.client import Interrupted, Worker
from . import exchange
from .exchange import Order, Report, Started

LOOK_SECONDS = 1


class Job:
    def __init__(self, folder: Path, file_seconds: float) -> None:
        self._folder, self._file_seconds = folder, file_seconds
        self._signalled = False
        self._looked_at = self._reported_at = float("-inf")

    def on_signal(self, *_: object) -> None:
        self._signalled = True

    def run(self) -> None:
        if not self._claim():
            print("this job has run before, and a round is never repeated")
            return
        try:
            result = self._train()
        except Interrupted:
            result = None
        except Refusal as refusal:
            result = msg.Failure(reason="job_lost", detail=str(refusal))
        out = self._folder / exchange.OUT
        names = [path.name for path in out.glob("[!.]*")]
        files = {name: disk.sha256(out / name) for name in names}
        exchange.write(self._folder / exchange.REPORT_FILE, Report(result=result, files=files))

    def _claim(self) -> bool:
        node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        started = Started(job_id=os.environ["SLURM_JOB_ID"], node=node, unix=time())
        try:
            with (self._folder / exchange.STARTED_FILE).open("x") as file:
                file.write(started.model_dump_json())
        except FileExistsError:
            return False
        return True

    def _train(self) -> msg.Result:
        path = self._folder / exchange.ORDER_FILE
        self._wait_for(path, lambda: exchange.read(Order, path) is not None)
        order = Order.model_validate_json(path.read_bytes())
        job = order.job
        # Slurm sets it for the GPUs that it allocates. Without it, torch would take someone else's.
        if job.device != CPU and not os.environ.get("CUDA_VISIBLE_DEVICES"):
            return msg.Failure(reason="wrong_device", detail="Slurm gave the job no GPU; check slurm_gpus")
        for needed, sha256 in order.needs.items():
            self._wait_for(needed, partial(exchange.has_arrived, needed, sha256))
        job.folder.mkdir()
        # torch would start a thread for each core of the node.
        os.environ["OMP_NUM_THREADS"] = os.environ.get("SLURM_CPUS_PER_TASK", "1")
        with (
            tempfile.TemporaryDirectory(prefix="elver-") as local,
            Worker(Path(local, "worker.lock")) as worker,
        ):
            return worker.run(
                job, self._watch, self._report if job.experiment.plan == "fit" else lambda _: None
            )

    def _wait_for(self, path: Path, has_arrived: Callable[[], bool]) -> None:
        deadline = monotonic() + self._file_seconds
        while not has_arrived():
            if monotonic() > deadline:
                raise Refusal(
                    f"{path} did not show whole on {socket.gethostname()} within "
                    f"slurm_file_seconds = {self._file_seconds:g}"
                )
            sleep(LOOK_SECONDS)
            self._watch()

    def _watch(self) -> None:
        if monotonic() - self._looked_at >= LOOK_SECONDS:
            self._looked_at = monotonic()
            if exchange.is_there(self._folder / exchange.WITHDRAWN_FILE):
                self._signalled = True
        if self._signalled:
            raise Interrupted("scheduler", "the job was told to end")

    def _report(self, progress: msg.Progress) -> None:
        if monotonic() - self._reported_at >= LOOK_SECONDS:
            self._reported_at = monotonic()
            with suppress(OSError):  # hours of training must not end over a progress bar
                exchange.write(self._folder / exchange.PROGRESS_FILE, progress)


if __name__ == "__main__":
    this_job = Job(Path(sys.argv[1]), float(sys.argv[2]))
    # SIGCONT ends a suspension, which has used up the worker's budgets.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCONT):
        signal.signal(number, this_job.on_signal)
    this_job.run()

"""Controllers with the real probe, and workers that stand in for one on a GPU."""

import subprocess
import sys
import time
from contextlib import contextmanager

from elver.trainer.clock import Clock
from elver.trainer.controller import Controller
from elver.trainer.decide import Train
from elver.trainer.devices.nvml import GpuProcess, Sample
from elver.trainer.devices.probe import Probe
from elver.trainer.devices.sensors import Sensors
from elver.trainer.run import Run
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Interrupted, Worker

from .gpus import MB, A
from .world import ScriptedClock, ScriptedWorker, World, create_scripted_run

# What the installed `elver` script runs.
LAUNCH = [sys.executable, "-P", "-m", "elver.cli.launch"]
WORKER_BYTES = 900 * MB


def flock_succeeds(path, *options):
    return subprocess.run(["flock", "--nonblock", *options, path, "true"]).returncode == 0


@contextmanager
def started(*command, **options):
    """A process whose standard streams are pipes, and which does not outlive the block."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(list(map(str, command)), text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def holding(*wrapper):
    """`wrapper` is a command such as `flock FILE`, which runs another until the block ends."""
    with started(*wrapper, "sh", "-c", "echo ready; exec cat") as process:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        yield process
        process.communicate(timeout=60)


class ProcesslessWorker(ScriptedWorker):
    job_pid = gpu_bytes = None

    def pids(self):
        return []


@contextmanager
def probed_world(root, clock=None, nvml=None, **settings):
    """A scripted run whose probe is the real one. By default it is on the first stub GPU."""
    world = World(root, clock or ScriptedClock())
    create_scripted_run(root, world.clock, **{"device": A} | settings)
    world.worker = ProcesslessWorker()
    with Probe(world.worker, world.clock, Sensors(nvml)) as world.probe:
        try:
            yield world.start()
        finally:
            world.close()


def step_until_round(controller, limit=100):
    """Returns the summary of the round."""
    for _ in range(limit):
        if isinstance(result := controller.step(), Train):
            return controller.run.history.rounds(result.reservation.round)[0]
        controller.run.clock.sleep(getattr(result, "seconds", 1))
    raise AssertionError(f"no round started: {result}")


class SkippingClock(Clock):
    """Real time, but sleeping takes none of it."""

    skipped = 0.0

    def now(self):
        return super().now() + self.skipped

    def elapsed(self):
        return super().elapsed() + self.skipped

    def sleep(self, seconds):
        self.skipped += seconds


class RelabellingWorker(Worker):
    """Trains on the CPU, under the lease of the stub GPU, and says that it was that GPU.

    `during(job)` is called many times a second from the first training step on.
    """

    def __init__(self, lock, gpus):
        super().__init__(lock)
        self.gpus, self.running, self.gone_at = gpus, False, None
        self.as_usual()

    def as_usual(self):
        self.changes = {}
        self.on_start = self.during = lambda job: None
        self.shown_as = lambda pid: {"compute": [(pid, WORKER_BYTES)]}

    def run(self, job, watch, on_progress=lambda progress: None):
        if not isinstance(job, msg.Train):
            return super().run(job, watch, on_progress)

        def follow(progress):
            if progress.stage == "training" and self.gpu_bytes is None and self.job_pid:
                self.gpu_bytes = WORKER_BYTES // 2
                self.gpus.show_worker(self.job_pid, **self.shown_as(self.job_pid), utilization=100)
            on_progress(progress)

        def watch_and_act():
            if self.gpu_bytes:
                self.during(job)
            watch()

        self.running = True
        self.on_start(job)
        try:
            result = super().run(job.but(device="cpu", **self.changes), watch_and_act, follow)
        finally:
            self.running, self.gone_at = False, time.monotonic()
        if isinstance(result, msg.Trained):
            return result.but(trial=result.trial.but(device=job.device))
        return result


@contextmanager
def stub_gpu_controller(root, gpus, before=lambda run, worker: None):
    """The real controller, probe and training. `gpus.environment` must be this process's."""
    with (
        Run(root, SkippingClock()) as run,
        RelabellingWorker(run.worker_lock, gpus) as worker,
        Probe(worker, run.clock) as probe,
    ):
        before(run, worker)
        controller = Controller(run, probe, worker)
        controller.start()
        yield controller, worker


class FlappingNvml:
    """A GPU that is busy and idle by turns, each for `seconds`, with a new process every time."""

    def __init__(self, clock, seconds):
        self._clock, self._seconds, self._began = clock, seconds, clock.elapsed()

    def sample(self, uuid):
        turn = int((self._clock.elapsed() - self._began) / self._seconds)
        # So that the log holds a name and a user, as it would for a real process.
        busy = [GpuProcess(pid=1, used_bytes=MB), GpuProcess(pid=5_000_000 + turn, used_bytes=MB)]
        compute = [] if turn % 2 else busy
        return Sample(compute=compute, graphics=[], utilization=0, used_bytes=0, includes_reserved=False)

    def poll(self, uuid, wait_seconds):
        return self.sample(uuid)

    def close(self):
        pass


def wait_beside_flapping(world, nvml, seconds):
    """No round gets to finish, so all that is logged is the price of waiting."""

    def until_displaced(job):
        while not nvml.sample(A).compute:
            world.clock.sleep(0.1)
        return Interrupted("busy", f"{A} is in use")

    until = world.clock.elapsed() + seconds
    while world.clock.elapsed() < until:
        if not world.worker.script:
            world.worker.script.append(until_displaced)
        world.clock.sleep(getattr(world.controller.step(), "seconds", 0))

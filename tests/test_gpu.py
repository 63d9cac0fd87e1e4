"""What only a real GPU can show. `make gpu-check` runs this, and it fails without an idle GPU.

ELVER_TEST_GPU picks the GPU, by index or UUID; by default it is the first.
"""

import os
import runpy
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from elver.ledger.policy import Policy
from elver.trainer.commands.init import init
from elver.trainer.commands.serve import controller_for
from elver.trainer.controller import Controller
from elver.trainer.devices.choice import choose_device
from elver.trainer.devices.nvml import Nvml
from elver.trainer.devices.probe import Probe
from elver.trainer.devices.sensors import Sensors
from elver.trainer.run import Run
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Worker
from support.gpus import MB
from support.real import QUICK, init_tiny_run, wait_until
from support.sharing import LAUNCH, SkippingClock, started, step_until_round

pytestmark = pytest.mark.gpu

# Less than any CUDA context takes.
SLACK_BYTES = 64 * MB
COMPLETED = ("installed", "held", "rejected")
# Large, because where PIDs are hidden a small intruder could pass for the worker's own context.
FOREIGN = """
import sys, torch
print("loaded", flush=True)
sys.stdin.readline()
held = torch.ones(2**29, device="cuda")
torch.cuda.synchronize()
print("allocated", flush=True)
sys.stdin.readline()
"""


class Gpu:
    def __init__(self, uuid, nvml):
        self.uuid, self._nvml = uuid, nvml
        self._sensors = Sensors(nvml)
        self._policy = Policy(train=["-"], dev=["-"], floor=0, device=uuid)
        self.empty_bytes = None

    def reading(self):
        return self._sensors.read(self.uuid, self._policy)

    def require_idle(self):
        deadline = time.monotonic() + 30
        while (reading := self.reading()).verdict != "idle":
            assert time.monotonic() < deadline, f"this check needs an idle GPU: {reading.detail}"
            time.sleep(0.2)
        self.empty_bytes = reading.used_bytes

    def added_bytes(self):
        return self._nvml.sample(self.uuid).used_bytes - self.empty_bytes


@pytest.fixture
def gpu():
    uuid, description = choose_device(os.environ.get("ELVER_TEST_GPU", "auto"))
    assert uuid != "cpu", "this machine has no NVIDIA GPU, so nothing was checked"
    with closing(Nvml()) as nvml:
        found = Gpu(uuid, nvml)
        found.require_idle()
        print(f"\non {description}")
        yield found


class WatchedWorker(Worker):
    """The real worker. With `endless`, a round goes on until something ends it."""

    endless = training = False
    most_bytes = 0

    def run(self, job, watch, on_progress=lambda progress: None):
        if self.endless and isinstance(job, msg.Train):
            job = job.but(experiment=job.experiment.but(epochs=10**9, seconds=120.0))

        def note_memory():
            self.most_bytes = max(self.most_bytes, self.gpu_bytes or 0)
            watch()

        def note_training(progress):
            self.training = progress.stage == "training" and progress.share_done > 0

        try:
            return super().run(job, note_memory, note_training)
        finally:
            self.training = False


@contextmanager
def controller_on(gpu, root, **settings):
    init_tiny_run(root, device=gpu.uuid, **{"slice_seconds": 10} | settings)
    with Run(root, SkippingClock()) as run, WatchedWorker(run.worker_lock) as worker:  # noqa: SIM117
        with Probe(worker, run.clock) as probe:
            controller = Controller(run, probe, worker)
            controller.start()
            yield controller, worker


@contextmanager
def foreign_process(gpu):
    """Yields a function that makes the process take 2 GB, and returns once it has them."""
    with started(
        sys.executable, "-c", FOREIGN, env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu.uuid}
    ) as process:
        assert process.stdout.readline() == "loaded\n", process.stderr.read()

        def allocate():
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "allocated\n", process.stderr.read()

        yield allocate


def disturb_round(controller, worker, disturb):
    """Calls `disturb` from another thread once the round is training. Returns the round and its result."""
    worker.endless = True
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(lambda: wait_until(lambda: worker.training, 180) and disturb())
        summary = step_until_round(controller)
        assert summary.outcome == "preempted", summary
        return summary, result.result()


def test_r2_the_probe_tells_an_idle_gpu_from_one_with_a_cuda_process(gpu):
    with foreign_process(gpu) as allocate:
        assert gpu.reading().verdict == "idle", "importing torch must not count as use"
        allocate()
        reading = gpu.reading()
        print(reading.detail)
        assert reading.verdict == "busy" and reading.cause != "utilization"
    gpu.require_idle()


@pytest.mark.parametrize("plan", ["carry", "restart"])
def test_rounds_train_on_cuda_and_nothing_stays_on_the_gpu_between_them(gpu, tmp_path, plan):
    with controller_on(gpu, tmp_path / "run", plan=plan) as (controller, worker):
        for _ in range(3):
            summary = step_until_round(controller)
            assert summary.outcome in COMPLETED, summary
            left = gpu.added_bytes()
            print(f"{plan}: {summary.outcome} in {summary.wall_seconds:.1f} s, {left // MB} MB left behind")
            assert worker.pids() and left < SLACK_BYTES, "the fork server lives on, and must hold nothing"
        events = [record.event for record in controller.run.history.log.records()]
    assert {event.trial.device for event in events if getattr(event, "trial", None)} == {gpu.uuid}
    assert worker.most_bytes > 0


def test_a_foreign_cuda_process_gets_the_workers_memory(gpu, tmp_path):
    with foreign_process(gpu) as allocate:
        allocate()
        foreign_bytes = gpu.added_bytes()
    gpu.require_idle()

    with controller_on(gpu, tmp_path / "run") as (controller, worker), foreign_process(gpu) as allocate:

        def intrude():
            began = time.monotonic()
            allocate()
            allocated = time.monotonic()
            wait_until(lambda: gpu.added_bytes() < foreign_bytes + SLACK_BYTES)
            return allocated - began, time.monotonic() - allocated

        summary, (starting, after) = disturb_round(controller, worker, intrude)
    print(f"the intruder took {starting:.3f} s to allocate; the worker's memory was free {after:.3f} s later")
    assert summary.reason == "busy"


def test_a_command_under_exec_starts_on_an_empty_gpu(gpu, tmp_path):
    def execute():
        began = time.monotonic()
        with started(*LAUNCH, "exec", "--run", tmp_path / "run", "sh", "-c", "echo; exec cat") as command:
            assert command.stdout.readline(), command.stderr.read()
            return time.monotonic() - began, gpu.added_bytes()

    with controller_on(gpu, tmp_path / "run") as (controller, worker):
        summary, (seconds, left) = disturb_round(controller, worker, execute)
    print(
        f"the command started {seconds:.3f} s after `elver exec`, with {left // MB} MB of the worker's left"
    )
    assert summary.reason == "wanted" and left < SLACK_BYTES


def test_a_round_keeps_within_the_memory_cap(gpu, tmp_path):
    with controller_on(gpu, tmp_path / "roomy", gpu_memory_gb=2.0) as (controller, worker):
        assert step_until_round(controller).outcome in COMPLETED
        print(f"torch reserved at most {worker.most_bytes // MB} MB under a cap of 2 GB")
        assert 0 < worker.most_bytes <= 2 * 10**9
    with controller_on(gpu, tmp_path / "tight", gpu_memory_gb=0.004) as (controller, worker):
        summary = step_until_round(controller)
        assert (summary.outcome, summary.reason) == ("failed", "out_of_memory")


HALF_PRECISION = "\nrecipe.autocast, recipe.loader_workers = torch.{}, 2\n"


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_users_recipe_learns_in_mixed_precision_with_loader_workers(gpu, tmp_path, monkeypatch, precision):
    monkeypatch.chdir(tmp_path)
    example = Path(__file__).parents[1] / "examples" / "spirals.py"
    runpy.run_path(str(example), run_name="__main__")
    Path("mine.py").write_text(example.read_text() + HALF_PRECISION.format(precision))
    settings = QUICK | {"lease_dir": "leases", "slice_seconds": 10}
    files = [Path("train.csv")], [Path("dev.csv")]
    init(Path("run"), *files, recipe="mine.py:recipe", device=gpu.uuid, overrides=settings)
    with Run(Path("run"), SkippingClock()) as run, controller_for(run) as controller:
        controller.start()
        summary = step_until_round(controller)
    assert (summary.outcome, summary.device) == ("installed", gpu.uuid), summary

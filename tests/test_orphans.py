"""A controller that is killed while a real worker trains, and what becomes of that worker."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from elver.ledger.events import ControllerStarted
from elver.trainer.commands.verify import verify
from elver.trainer.files import locks
from elver.trainer.run import Run
from support.faulty_disk import Crash
from support.real import ELVER, init_tiny_run, wait_until

PATIENCE_SECONDS = 180


@pytest.fixture(scope="module")
def long_template(tmp_path_factory):
    """A run whose rounds last far longer than these tests need to kill them."""
    from elver.recipes.parser.generated import generate_treebank

    root = tmp_path_factory.mktemp("long") / "run"
    init_tiny_run(root, slice_seconds=4000, fraction=0.25)
    (root / "train.conllu").write_text(generate_treebank(3000, 0))
    return root


@pytest.fixture
def run(long_template, tmp_path):
    with Run(shutil.copytree(long_template, tmp_path / "run")) as run:
        yield run


@pytest.fixture
def spawn():
    started = []

    def start(*command, **options):
        started.append(psutil.Popen(command, stdout=subprocess.DEVNULL, **options))
        return started[-1]

    start.also_end = started.append
    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
            process.wait(PATIENCE_SECONDS)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_training(run, spawn):
    """The controller, its worker and all its helpers, once the worker holds the lease."""
    controller = spawn(*ELVER, "run", run.root)

    def worker():
        assert controller.poll() is None
        lease = run.lease_dir(run.state()) / "cpu.lock"
        holders = locks.holders(lease) if run.state().attempt else []
        return next((process for process in holders if process.pid != controller.pid), None)

    return controller, wait_until(worker, PATIENCE_SECONDS), controller.children(recursive=True)


def assert_the_next_round_follows(run, spawn):
    controller = spawn(*ELVER, "run", run.root)
    wait_until(lambda: len(run.history.rounds()) == 2 or controller.poll() is not None, PATIENCE_SECONDS)
    controller.terminate()
    controller.wait(PATIENCE_SECONDS)
    lost, following = run.history.rounds()
    assert (lost.outcome, lost.seed, following.seed) == ("abandoned", 42, 43)
    assert verify(run).ok


def test_r16_the_worker_goes_with_its_controller_and_the_round_is_abandoned(run, spawn):
    controller, _, helpers = start_training(run, spawn)
    controller.kill()
    wait_until(lambda: all(map(is_gone, helpers)), PATIENCE_SECONDS)
    assert not list(run.root.glob("rounds/*/candidate*")), "the worker trained on to the end"
    assert_the_next_round_follows(run, spawn)


def test_r16_an_orphan_that_survives_is_ended_before_its_round_is_settled(run, spawn):
    controller, worker, _ = start_training(run, spawn)
    spawn.also_end(worker)
    worker.send_signal(signal.SIGSTOP)
    wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
    controller.kill()
    controller.wait()
    assert locks.is_held(run.worker_lock) and locks.is_held(run.lease_dir(run.state()) / "cpu.lock")
    assert_the_next_round_follows(run, spawn)
    assert is_gone(worker)


def test_r16_only_the_holder_of_the_lock_is_taken_for_the_worker(make_world, spawn):
    world = make_world()
    with pytest.raises(Crash):
        world.play(Crash())
    lock = locks.acquire(world.run.worker_lock)
    orphan = spawn("sleep", "600", stdin=lock)
    os.close(lock)
    # It has the same command line, the lock's file open, and a PID that the log names.
    with world.run.worker_lock.open() as file:
        bystander = spawn("sleep", "600", stdin=file)
    world.run.append(ControllerStarted(pid=bystander.pid, host="here"))

    world.start().controller.step()
    assert world.run.history.rounds()[0].outcome == "abandoned"
    assert orphan.wait(PATIENCE_SECONDS) == -signal.SIGKILL
    assert not is_gone(bystander)

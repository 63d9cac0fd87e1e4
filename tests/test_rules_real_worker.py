"""R7, R10 and resource failures, with the real parser in a real worker process."""

import os
import shutil
import signal
from contextlib import closing

import psutil
import pytest

from elver.trainer.decide import Train
from elver.trainer.files import disk
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Worker
from support.desk import asked, done, edit_config, outcomes, step
from support.volumes import fill, small_volume
from support.world import ScriptedClock, World

ENDLESS = {"epochs": 10**6, "seconds": 3600}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """One server for all of these tests, since loading torch is most of their cost."""
    with Worker(tmp_path_factory.mktemp("worker") / "worker.lock") as worker:
        yield worker


@pytest.fixture
def open_world(worker):
    worlds = []

    def start(root):
        worlds.append(world := World(root, ScriptedClock()))
        world.worker.run = worker.run
        edit_config(root, plan="restart", slice_seconds=10)
        done(world, "reconfigure")
        return world.start()

    yield start
    for world in worlds:
        world.close()


@pytest.fixture
def world(open_world, tiny_run):
    return open_world(tiny_run)


def play(world, worker, change=lambda job: job, once_training=lambda: None, **experiment):
    """One round, whose job is changed on its way to the worker."""
    pending = [once_training]

    def follow(progress):
        if progress.stage == "training" and pending:
            pending.pop()()

    def run(job, watch, on_progress=None):
        if isinstance(job, msg.Train):
            job = change(job.but(experiment=job.experiment.but(**experiment)))
        return worker.run(job, watch, follow)

    world.worker.run = run
    assert isinstance(step(world), Train)
    return world.run.history.rounds()[-1]


def assert_failed_and_paused(world, summary, reason):
    assert (summary.outcome, summary.reason) == ("failed", reason), summary.detail
    status = asked(world, "status")
    assert status["state"] == "paused" and summary.detail in status["detail"]
    assert disk.sha256(world.model) == summary.proposed_parent_sha256
    done(world, "verify")


def test_r7_one_epoch_covers_the_sample_once(world, worker):
    summary = play(world, worker, seconds=3600)
    (ending,), (started,) = world.events(summary.outcome), world.events("worker_started")
    assert abs(ending.trial.effort.examples - 0.15 * started.examples) <= 1


def test_r7_the_deadline_ends_training_after_a_whole_step_and_the_candidate_is_scored(world, worker):
    summary = play(world, worker, epochs=10**6, seconds=1e-6)
    assert summary.outcome in ("installed", "rejected") and summary.steps == 1
    assert summary.candidate_sha256 != summary.actual_parent_sha256


def test_r7_a_worker_that_overruns_its_budget_is_killed_and_the_round_fails(world, worker):
    frozen = []

    def freeze():
        frozen.append(psutil.Process(worker.job_pid))
        frozen[0].suspend()

    summary = play(
        world, worker, lambda job: job.but(budgets=job.budgets.but(training=0.3)), freeze, **ENDLESS
    )
    assert_failed_and_paused(world, summary, "overran")
    assert "step_seconds" in summary.detail and not frozen[0].is_running()


def test_r10_a_loss_that_is_not_a_number_fails_the_round(world, worker):
    assert_failed_and_paused(world, play(world, worker, rate=1e30, epochs=3, seconds=3600), "diverged")
    assert not (world.root / "rounds/round-00000000/candidate.safetensors").exists()


def test_r10_a_gpu_that_torch_cannot_use_is_never_replaced_by_the_cpu(world, worker):
    absent = "GPU-00000000-0000-0000-0000-000000000000"
    summary = play(world, worker, lambda job: job.but(device=absent), lambda: pytest.fail("it trained"))
    assert_failed_and_paused(world, summary, "wrong_device")


def test_r10_a_candidate_that_does_not_reload_fails_the_round(world, worker):
    def lose_the_bytes(job):
        (job.folder / ".candidate.safetensors.partial").symlink_to(os.devnull)
        return job

    assert_failed_and_paused(world, play(world, worker, lose_the_bytes), "bad_candidate")


def test_r13_a_worker_killed_as_for_memory_fails_the_round_and_the_next_one_works(world, worker):
    summary = play(world, worker, once_training=lambda: os.kill(worker.job_pid, signal.SIGKILL), **ENDLESS)
    assert_failed_and_paused(world, summary, "out_of_memory")
    done(world, "resume")
    assert play(world, worker).outcome in ("installed", "rejected")


def test_a_worker_that_fills_the_disk_pauses_the_run_until_there_is_room(
    open_world, worker, tiny_template, tmp_path
):
    model_bytes = (tiny_template / "model/model.safetensors").stat().st_size
    with (
        small_volume(tmp_path / "volume", 12 * model_bytes // 2**20 + 4) as volume,
        closing(open_world(shutil.copytree(tiny_template, volume / "run"))) as world,
    ):
        summary = play(world, worker, lambda job: fill(volume, model_bytes // 2) and job)
        assert_failed_and_paused(world, summary, "disk_full")
        assert step(world).condition == "storage"
        (volume / "filler").unlink()
        play(world, worker)
        assert outcomes(world)[1] in ("installed", "rejected")


def test_real_weights_are_restored_over_a_truncated_file(world):
    whole = world.model.read_bytes()
    world.model.write_bytes(whole[: len(whole) // 2])
    assert "cannot be scored" in step(world).detail
    done(world, "rollback")
    assert world.model.read_bytes() == whole

"""A fit has the gates, the install and the log of a round, but no index."""

import os

import pytest

from elver.ledger.errors import Refusal
from elver.trainer.commands.fit import fit
from elver.trainer.files import locks
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Worker
from support.desk import crash_in_round, edit_config, outcomes


@pytest.fixture
def fit_to(monkeypatch):
    def run_fit(world, score):
        monkeypatch.setattr(Worker, "run", lambda self, *job: world.worker.run(*job))
        world.worker.script.append(score)
        return fit(world.run)

    return run_fit


def test_r6_a_fit_takes_no_round_index_and_no_seed_twice(make_world, fit_to):
    world = make_world()
    assert [fit_to(world, score).kind for score in (85, 90)] == ["installed"] * 2
    (summary,) = world.play(91)
    assert (summary.index, summary.seed, summary.score_before) == (0, 42, 90)
    assert len({job.experiment.seed for job in world.worker.trainings}) == 3


def test_r12_a_fit_meets_the_same_gates_and_leaves_the_streak_alone(make_world, fit_to):
    world = make_world(floor=79.8)
    before = world.model.read_bytes()
    assert [fit_to(world, score).reason for score in (70, 79.7)] == ["first_dev_loss", "below_floor"]
    assert (world.model.read_bytes(), world.state.pace.reject_streak) == (before, 0)


@pytest.mark.parametrize(
    ("settings", "spoil", "message"),
    [
        ({"min_free_gb": 1e9}, lambda world: None, "min_free_gb"),
        ({}, lambda world: world.model.unlink(), "elver rollback"),
        ({}, lambda world: edit_config(world.root, seed=1), "elver reconfigure"),
    ],
    ids=["r4", "missing weights", "r18"],
)
def test_a_fit_that_cannot_start_logs_nothing(make_world, fit_to, settings, spoil, message):
    world = make_world(**settings)
    spoil(world)
    before = world.events()
    with pytest.raises(Refusal, match=message):
        fit_to(world, 90)
    assert world.events() == before


def test_r15_a_fit_settles_an_open_round_first_or_does_not_start(make_world, fit_to):
    world, manual = make_world(), make_world(recovery="manual")
    crash_in_round(world, "before")
    assert fit_to(world, 90).trial.before == (81,) and outcomes(world) == ["installed"]
    crash_in_round(manual, "before")
    with pytest.raises(Refusal, match="round 0 is unresolved"):
        fit_to(manual, 90)


def test_r3_a_fit_that_loses_the_race_for_its_device_gives_up_the_turn_and_tries_again(
    make_world, monkeypatch
):
    world, rival, turn_held = make_world(), [], []

    def lose_the_first_race(worker, job, watch, on_progress=None):
        if isinstance(job, msg.Train) and not turn_held:
            rival.append(locks.acquire(job.lease, shared=True))
            on_progress(msg.Progress(stage="waiting"))
        return world.worker.run(job, watch)

    def let_the_rival_finish():
        if rival:
            turn_held.append(locks.is_held(world.run.turn_lock))
            os.close(rival.pop())

    monkeypatch.setattr(Worker, "run", lose_the_first_race)
    assert fit(world.run, watch=let_the_rival_finish).kind == "installed"
    assert turn_held == [False] and len(world.events("preempted")) == 1

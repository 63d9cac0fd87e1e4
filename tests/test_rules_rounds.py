"""Reservations, data snapshots, the counter and the cooldown."""

import pytest

from elver.ledger import events as ev
from elver.ledger.errors import Refusal
from elver.ledger.values import MAX_SEED
from elver.trainer.commands.serve import serve
from elver.trainer.controller import Blocked
from elver.trainer.decide import Train, Wait
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Interrupted
from support.desk import asked, crash_in_round, done, failure, outcomes, round_folders, step
from support.world import sha256, weights_bytes


def rest_seconds(world):
    return round(world.state.pace.cooldown_until - world.clock.now(), 3)


def test_r6_the_reservation_and_the_folder_exist_before_any_work(make_world):
    world = make_world(plan="restart")
    start = world.state

    def train(job):
        (reserved,) = world.events("round_reserved")
        assert (reserved.round, reserved.config_sha256) == (0, start.config_sha256)
        assert reserved.proposed_parent_sha256 == sha256(world.model.read_bytes())
        assert reserved.experiment == job.experiment and reserved.reading.verdict == "idle"
        assert job.folder == world.root / "rounds/round-00000000" and job.folder.is_dir()
        return 81

    assert world.play(train)[0].outcome == "installed"


def test_r6_no_outcome_lets_an_index_or_a_seed_be_used_again(make_world):
    world = make_world()
    world.play(81, 70, msg.LeaseTaken(), Interrupted("busy", ""), failure())
    done(world, "resume")
    crash_in_round(world)
    world.start().controller.step()
    world.play(82)
    rounds = asked(world, "rounds")
    assert [(found["index"], found["seed"]) for found in rounds] == [(i, 42 + i) for i in range(7)]
    assert round_folders(world) == list(range(7))


def test_r6_a_seed_that_would_overflow_is_refused(make_world):
    world = make_world(seed=MAX_SEED)
    assert world.play(81)[0].seed == MAX_SEED
    world.wait_out_cooldown()
    with pytest.raises(Refusal, match="round would pass"):
        serve(world.controller, once=True)
    assert outcomes(world) == ["installed"]


def test_r6_a_folder_that_is_already_there_is_left_alone(make_world):
    world = make_world()
    (folder := world.root / "rounds/round-00000000").mkdir(parents=True)
    assert world.play(81)[0].reason == "folder_exists"
    assert (list(folder.iterdir()), world.worker.trainings) == ([], [])


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        ("r6", {"fraction": 0.009}),
        ("r6", {"fraction": 0.26}),
        ("r7", {"slice_seconds": 9, "plan": "restart"}),
        ("r7", {"slice_seconds": 21, "plan": "restart"}),
        ("r9", {"cooldown_seconds": 1.9}),
        ("r9", {"reject_cooldown_seconds": 29}),
        ("r12", {"floor": float("nan")}),
        ("r12", {"floor": float("-inf")}),
    ],
)
def test_a_setting_outside_its_rule_is_refused(make_world, rule, settings):
    with pytest.raises(Refusal, match=next(iter(settings))):
        make_world(**settings)


def test_r6_the_actual_parent_is_a_fact_apart_from_the_proposed_one(make_world):
    world = make_world(plan="restart")
    proposed, theirs, run = world.state.installed.sha256, weights_bytes(90), world.worker.run

    def win_the_lease_gap(job, *rest):
        if isinstance(job, msg.Train):
            world.model.write_bytes(theirs)
        return run(job, *rest)

    world.worker.run = win_the_lease_gap
    (summary,) = world.play(85)
    assert (summary.proposed_parent_sha256, summary.actual_parent_sha256) == (proposed, sha256(theirs))
    # 85 would beat the proposed parent; it is the actual one that counts.
    assert (summary.outcome, world.model.read_bytes()) == ("rejected", theirs)


def test_r7_restart_is_one_epoch_from_the_installed_weights_at_the_reference_rate(make_world):
    world = make_world(plan="restart")
    first, second = world.play(81, 82)
    assert second.actual_parent_sha256 == first.installed_sha256
    for job in world.worker.trainings:
        plan = job.experiment
        assert (plan.fraction, plan.epochs, plan.rate, plan.seconds, job.resume) == (0.15, 1, 3e-5, 20, None)


def test_r8_a_round_trains_on_a_snapshot_that_edits_cannot_reach(make_world):
    world = make_world()

    def edit_meanwhile(job):
        (world.root / "train.txt").write_text("edited")
        (snapshot,) = job.dataset.train
        assert (snapshot.path.read_bytes(), snapshot.sha256) == (b"train.txt", sha256(b"train.txt"))
        assert not snapshot.path.stat().st_mode & 0o222
        return 81

    first, second, third = world.play(edit_meanwhile, 82, 83)
    assert first.generation_sha256 != second.generation_sha256 == third.generation_sha256
    assert world.worker.trainings[1].dataset.train[0].path.read_text() == "edited"


def test_r8_the_exported_generation_counts_and_not_the_polled_one(make_world):
    world = make_world()
    polled, read = world.state.data.generation_sha256, world.probe.read

    def edit_after_the_poll(*arguments):
        (world.root / "train.txt").write_text("edited")
        return read(*arguments)

    world.probe.read = edit_after_the_poll
    (summary,) = world.play(81)
    assert summary.generation_sha256 != polled and world.events("worker_started")[0].files == (
        sha256(b"edited"),
    )


def test_r8_training_data_that_goes_missing_is_waited_out(make_world):
    world = make_world()
    world.play(81)
    (world.root / "train.txt").unlink()
    assert isinstance(step(world), Blocked)
    assert "train.txt: cannot be read" in asked(world, "status")["detail"]
    (world.root / "train.txt").write_text("back")
    assert isinstance(step(world), Train)


def test_r9_a_completed_round_advances_and_yields_even_over_a_restart(make_world):
    world = make_world()
    world.play(81)
    status = asked(world, "status")
    assert (status["state"], status["next_round"], rest_seconds(world)) == ("yielding", 1, 5)
    world.clock.sleep(4.9)
    assert isinstance(world.start().controller.step(), Wait)
    assert (world.probe.reads, len(world.worker.trainings)) == (2, 1)
    world.clock.sleep(0.2)
    assert world.controller.step().reservation.round == 1


def test_r9_three_rejections_raise_the_cooldown_and_it_outlasts_a_restart(make_world):
    world = make_world(plan="restart")
    assert [world.play(70) and rest_seconds(world) for _ in range(3)] == [5, 5, 30]
    world.clock.sleep(29)
    assert "after 3 rejections in a row" in world.start().controller.step().detail
    world.clock.sleep(1.1)
    assert isinstance(world.controller.step(), Train)
    assert (world.state.pace.reject_streak, rest_seconds(world)) == (0, 5)


@pytest.mark.parametrize(
    ("entry", "outcome", "streak"),
    [
        (70, "rejected", 3),
        (81, "installed", 0),
        (80.01, "held", 0),
        (msg.LeaseTaken(), "deferred", 2),
        (failure(), "failed", 2),
        (Interrupted("busy", ""), "preempted", 2),
    ],
)
def test_r9_what_each_outcome_does_to_a_streak_of_two(make_world, entry, outcome, streak):
    world = make_world()
    assert world.play(70, 70, entry)[-1].outcome == outcome
    assert (world.state.pace.reject_streak, world.state.pace.next_round) == (streak, 3)


def test_r9_an_abandoned_round_keeps_the_streak_and_too_little_data_resets_it(make_world):
    world = make_world()
    world.play(70, 70)
    crash_in_round(world)
    world.start().controller.step()
    assert (outcomes(world)[-1], world.state.pace.reject_streak) == ("abandoned", 2)
    last = world.events("round_reserved")[-1]
    state = world.run.append(
        last.but(round=3, experiment=last.experiment.but(seed=45)),
        ev.BelowThreshold(round=3, wall_seconds=0, reason="too_little_new_data", detail=""),
    )
    assert (state.pace.reject_streak, state.pace.next_round) == (0, 4)


def test_run_with_rounds_stops_after_that_many(make_world):
    world = make_world()
    serve(world.controller, rounds=3)
    assert outcomes(world) == ["installed"] * 3
    assert world.events()[-1] == ev.ControllerStopped(reason="done")

"""The gates, what a rejection and a failure lead to, and the conditional install."""

import pytest

from elver.ledger.errors import Refusal
from elver.ledger.values import Metric
from elver.trainer.commands.serve import serve
from elver.trainer.controller import Blocked
from elver.trainer.decide import Train, Wait
from elver.trainer.files import disk, locks
from support.desk import asked, crash_in_round, done, failure, outcomes, step
from support.world import sha256, weights_bytes


def verdicts(summaries):
    return [summary.reason or summary.outcome for summary in summaries]


def test_r10_a_candidate_trained_on_another_device_fails_however_well_it_scores(make_world):
    world = make_world(device="GPU-00000000-0000-0000-0000-000000000000")
    before, run = world.model.read_bytes(), world.worker.run
    world.worker.run = lambda job, *rest: run(job.but(device="cpu"), *rest)
    (summary,) = world.play(99)
    assert (summary.outcome, summary.reason, world.model.read_bytes()) == ("failed", "wrong_device", before)


def test_r10_a_candidate_that_is_not_the_scored_file_fails(make_world):
    world = make_world()
    world.play(81)
    before, run = world.model.read_bytes(), world.worker.run

    def damage_afterwards(job, *rest):
        result = run(job, *rest)
        (job.folder / "candidate.safetensors").write_bytes(b"torn")
        return result

    world.worker.run = damage_afterwards
    assert (verdicts(world.play(99)), world.model.read_bytes()) == (["bad_candidate"], before)


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ((79.6, 70.0), "installed"),
        ((79.59, 99.0), "first_dev_loss"),
        ((99.0, 69.99), "later_dev_loss"),
    ],
)
def test_r11_the_first_dev_set_may_lose_half_a_point_and_later_ones_nothing(make_world, after, verdict):
    assert verdicts(make_world(scores=(80.1, 70.0), plan="restart").play(after)) == [verdict]


def test_r11_a_recipe_declares_its_direction_and_tolerance(make_world):
    loss = Metric(name="loss", higher_is_better=False, tolerance=0.1)
    world = make_world(scores=(2.0,), metric=loss, floor=2.15, plan="restart")
    assert verdicts(world.play(2.11, 2.1, 2.19, 1.0)) == [
        "first_dev_loss",
        "installed",
        "below_floor",
        "installed",
    ]


def test_r11_a_changed_dev_file_is_refused_at_the_start_and_nothing_is_logged(make_world):
    world = make_world()
    before = world.events()
    (world.root / "dev0.txt").write_text("easier")
    with pytest.raises(Refusal, match=r"dev0.txt has changed.*--new-dev"):
        serve(world.controller, once=True)
    assert (world.events(), world.worker.jobs) == (before, [])


def test_r11_a_dev_file_changed_under_a_controller_holds_rounds_until_it_is_restored(make_world):
    world = make_world()
    world.play(81)
    (world.root / "dev0.txt").write_text("easier")
    assert isinstance(world.controller.step(), Blocked)
    assert asked(world, "status")["state"] == "paused"
    (world.root / "dev0.txt").write_text("dev0.txt")
    world.controller.step()
    assert asked(world, "status")["state"] == "yielding"
    assert isinstance(step(world), Train)


def test_r12_the_floor_stops_a_drift_that_each_step_would_allow(make_world):
    world = make_world(scores=(85.44,), floor=84.94, plan="restart")
    assert verdicts(world.play(85.00, 84.60, 84.94)) == ["installed", "below_floor", "installed"]


@pytest.mark.parametrize(
    ("rises", "floors", "last"), [(True, [59.5, 89.5], "below_floor"), (False, [], "installed")]
)
def test_r12_the_floor_rises_as_a_logged_fact_unless_it_is_fixed(make_world, rises, floors, last):
    world = make_world(scores=(5.0,), floor=4.5, floor_rises=rises, plan="restart")
    assert verdicts(world.play(60, 90, 89.6, 89.2)) == ["installed"] * 3 + [last]
    assert [event.floor for event in world.events("floor_moved")] == floors


def test_r12_carry_holds_improving_candidates_below_a_fixed_floor_and_status_says_so(make_world):
    world = make_world(scores=(5.0,), floor=80)
    assert [summary.outcome for summary in world.play(40, 79.9)] == ["held", "held"]
    assert "held until one reaches the floor of 80" in asked(world, "status")["detail"]
    assert verdicts(world.play(80)) == ["installed"]
    assert "floor" not in asked(world, "status")["detail"]


def test_r13_a_rejection_keeps_its_evidence_and_advances_to_a_new_seed_without_a_pause(make_world):
    world = make_world(plan="restart")
    before = world.model.read_bytes()
    (summary,) = world.play(70)
    assert (summary.reason, summary.score_before, summary.score_after) == ("first_dev_loss", 80, 70)
    assert disk.sha256(world.root / "rounds/round-00000000/candidate.safetensors") == summary.candidate_sha256
    assert world.model.read_bytes() == before and not (world.root / "PAUSE").exists()
    assert world.play(81)[0].seed == summary.seed + 1


@pytest.mark.parametrize("reason", ["out_of_memory", "overran", "crashed", "bad_candidate", "diverged"])
def test_r13_a_resource_failure_pauses_until_an_operator_resumes(make_world, reason):
    world = make_world(plan="restart")
    world.play(failure(reason))
    world.clock.sleep(86_400)
    assert isinstance(world.start().controller.step(), Wait)
    status = asked(world, "status")
    assert status["state"] == "paused" and status["needs_operator"] and reason in status["detail"]
    with pytest.raises(Refusal, match="elver resume"):
        serve(world.controller, rounds=1)
    done(world, "resume")
    assert isinstance(step(world), Train) and (world.root / "rounds/round-00000000").is_dir()


def test_r13_only_the_third_round_in_a_row_lost_with_its_controller_pauses(make_world):
    world = make_world()

    def lose_round():
        crash_in_round(world)
        world.start().controller.step()
        return asked(world, "status")["state"]

    assert [lose_round(), lose_round()] == ["yielding"] * 2
    world.play(81)
    assert [lose_round(), lose_round(), lose_round()] == ["yielding", "yielding", "paused"]


def test_r13_a_diverged_carry_state_is_reset_and_only_the_third_in_a_row_pauses(make_world):
    world = make_world()
    world.play(81, failure("diverged"), failure("diverged"), failure("diverged"))
    assert [job.resume is not None for job in world.worker.trainings] == [False, True, False, False]
    assert "diverged three times" in step(world).detail


def test_r14_weights_replaced_during_a_round_are_never_overwritten(make_world):
    world = make_world()
    theirs = weights_bytes(75)
    assert verdicts(world.play(lambda job: world.model.write_bytes(theirs) and 99)) == ["parent_changed"]
    assert world.model.read_bytes() == theirs and not world.events("install_intended")
    done(world, "resume")
    assert world.play(76)[0].actual_parent_sha256 == sha256(theirs)


def test_r14_the_parent_is_checked_and_replaced_under_the_installer_lock(make_world, monkeypatch):
    world = make_world()
    model, locked = world.model, []
    for real in (disk.sha256_if_present, disk.rename):

        def spy(*paths, real=real):
            if paths[-1] == model:
                locked.append((real.__name__, locks.is_held(model.with_name(".elver-model.lock"))))
            return real(*paths)

        monkeypatch.setattr(disk, real.__name__, spy)
    world.play(81)
    assert locked[-2:] == [("sha256_if_present", True), ("rename", True)]


def test_r14_a_reader_keeps_the_whole_old_model_through_an_install(make_world):
    world = make_world()
    old = world.model.read_bytes()
    with world.model.open("rb", buffering=0) as reader:
        start = reader.read(5)
        (summary,) = world.play(81)
        assert start + reader.read() == old
    assert (outcomes(world), disk.sha256(world.model)) == (["installed"], summary.installed_sha256)

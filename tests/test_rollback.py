"""Going back to earlier weights, pinning them, and weights that someone else put in place."""

import threading

import pytest

from elver.trainer.commands.pin import pin
from elver.trainer.commands.rollback import rollback
from elver.trainer.controller import Blocked
from elver.trainer.decide import Train, Wait
from elver.trainer.files import disk
from elver.trainer.run import Run
from elver.trainer.worker import messages as msg
from support.desk import asked, done, outcomes, refused, round_folders, step
from support.world import sha256, weights_bytes

THEIRS = weights_bytes(90, salt="theirs")


def kept(world):
    return {found["origin"]: found["roles"] for found in asked(world, "weights")}


def test_rollback_installs_the_previous_weights_past_the_tolerance_and_pauses(make_world):
    world = make_world(floor_rises=True)
    first, _ = world.play(81, 95)
    text = done(world, "rollback")
    assert "dev LAS 81.00" in text and "floor is now 80.50" in text and "elver resume" in text
    assert disk.sha256(world.model) == asked(world, "status")["installed_sha256"] == first.installed_sha256
    assert isinstance(step(world.start()), Wait) and asked(world, "status")["state"] == "paused"
    done(world, "verify")
    done(world, "resume")
    (summary,) = world.play(82)
    # The working state had learned what was just undone.
    assert (summary.actual_parent_sha256, summary.resumed_state_sha256) == (first.installed_sha256, None)


def test_rollback_takes_a_round_or_a_hash_and_can_itself_be_undone(make_world):
    world = make_world()
    start = world.state.installed.sha256
    world.play(81, 82, 83)
    for target, score in [([], 82), ([], 83), (["0"], 81), (["00000001"], 82), ([start[:8]], 80)]:
        done(world, "rollback", *(f"--to={name}" for name in target))
        assert world.state.installed.scores == (score,)


def test_a_round_that_installs_while_rollback_waits_does_not_change_its_target(make_world):
    world, waiting = make_world(), threading.Event()
    good, _ = world.play(81, 82)

    def undo():
        with Run(world.root, world.clock, on_wait=waiting.set) as run:
            rollback(run, world.worker)

    thread = threading.Thread(target=undo)
    world.play(lambda job: thread.start() or (waiting.wait(60) and 83))
    thread.join()
    assert (outcomes(world)[-1], disk.sha256(world.model)) == ("installed", good.installed_sha256)


def test_a_pin_that_waits_for_a_round_keeps_the_weights_that_were_live_when_it_was_asked_for(make_world):
    world, waiting = make_world(), threading.Event()
    (good,) = world.play(81)

    def keep():
        with Run(world.root, world.clock, on_wait=waiting.set) as run:
            pin(run, None)

    thread = threading.Thread(target=keep)
    world.play(lambda job: thread.start() or (waiting.wait(60) and 83))
    thread.join()
    assert world.state.holdings.pinned[-1] == good.installed_sha256 != world.state.installed.sha256


def test_rollback_refuses_what_it_cannot_do(make_world):
    world = make_world(scores=(70.0,), floor=80, keep_rounds=1, plan="restart")
    start = world.state.installed.sha256
    assert "nothing to go back to" in refused(world, "rollback")
    world.play(81, 60, 82, 83)
    for name, reason in {
        "0": "pruned",
        "1": "neither a round that installed",
        "None": "neither a round that installed",
        "3": "already live",
        start: "short of the configured floor",
    }.items():
        assert reason in refused(world, "rollback", "--to", name)
    (world.root / f"weights/{world.state.previous_sha256}.safetensors").write_bytes(THEIRS)
    assert "damaged" in refused(world, "rollback")


def test_r19_the_first_the_previous_and_pinned_weights_outlive_their_folders(make_world):
    world = make_world(keep_rounds=1)
    world.play(81)
    done(world, "pin")
    world.play(82, 83, 84)
    assert round_folders(world) == [3]
    assert kept(world) == {
        "init": ["pinned"],
        "round 0": ["pinned"],
        "round 2": ["previous"],
        "round 3": ["installed"],
    }
    assert "not pinned" in refused(world, "unpin", 2)
    done(world, "unpin", 0)
    world.play(85)
    assert list(kept(world)) == ["init", "round 3", "round 4"]
    assert len(list((world.root / "weights").iterdir())) == 3


def test_weights_can_be_pinned_from_a_round_folder(make_world):
    world = make_world(keep_rounds=3)
    world.play(81, 82, 83)
    done(world, "pin", 0)
    world.play(84)
    assert "dev LAS 81.00" in done(world, "rollback", "--to", 0)


def test_weights_replaced_between_rounds_are_scored_recorded_and_kept(make_world):
    world = make_world(keep_rounds=1, floor_rises=True)
    world.play(81)
    world.model.write_bytes(THEIRS)
    world.controller.step()
    assert (world.state.installed.scores, world.state.floor) == ((90,), 89.5)
    assert "replaced from outside; they score 90.00" in world.notes[-1]
    summary = world.play(91, 92, 93)[0]
    assert (summary.proposed_parent_sha256, summary.resumed_state_sha256) == (sha256(THEIRS), None)
    done(world, "rollback", "--to", sha256(THEIRS))
    assert world.model.read_bytes() == THEIRS


def test_weights_replaced_in_the_lease_gap_are_recorded_before_their_child_is_installed(make_world):
    world = make_world()
    run = world.worker.run

    def win_the_lease_gap(job, *rest):
        if isinstance(job, msg.Train):
            world.model.write_bytes(THEIRS)
        return run(job, *rest)

    world.worker.run = win_the_lease_gap
    assert world.play(91)[0].outcome == "installed"
    assert kept(world)["outside"] == ["previous", "pinned"]
    done(world, "verify")


def test_weights_replaced_during_a_rejected_round_are_noticed_at_the_next_step(make_world):
    world = make_world()
    world.play(lambda job: world.model.write_bytes(THEIRS) and 70)
    world.controller.step()
    assert (outcomes(world), world.state.installed.sha256) == (["rejected"], sha256(THEIRS))


def test_rollback_over_weights_from_outside_restores_the_logged_ones_and_keeps_theirs(make_world):
    world = make_world()
    world.play(81)
    world.model.write_bytes(THEIRS)
    assert "dev LAS 81.00" in done(world, "rollback")
    assert kept(world)["outside"] == ["previous", "pinned"]


@pytest.mark.parametrize("junk", [b"", b"half a copy"])
def test_junk_in_place_of_the_weights_stops_rounds_and_is_set_aside_by_rollback(make_world, junk):
    world = make_world()
    world.play(81)
    world.model.write_bytes(junk)
    assert [type(step(world)) for _ in range(3)] == [Blocked] * 3
    assert sum(isinstance(job, msg.Score) for job in world.worker.jobs) == 1
    assert "elver rollback RUN --to" in asked(world, "status")["detail"] and world.model.read_bytes() == junk
    aside = world.root / f"weights/{sha256(junk)}.safetensors"
    assert f"kept as {aside}" in done(world, "rollback")
    done(world, "resume")
    assert world.play(82, 83)[0].score_before == 81 and aside.read_bytes() == junk


def test_a_missing_model_folder_stops_rounds_until_rollback_restores_it(make_world):
    world = make_world()
    world.play(81)
    disk.remove(world.model.parent)
    assert "is missing; `elver rollback RUN`" in step(world).detail
    assert "dev LAS 81.00" in done(world, "rollback")
    done(world, "resume")
    assert isinstance(step(world), Train)

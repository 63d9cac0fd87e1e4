"""Candidates that wait for an operator, and the commands that run after an install or a pause."""

import sys

import pytest

from elver.ledger.errors import Refusal
from elver.trainer.commands.approve import approve, decline
from elver.trainer.commands.markers import resume, set_marker
from elver.trainer.commands.rollback import rollback
from elver.trainer.commands.verify import verify
from elver.trainer.files import disk
from elver.trainer.files.earlier import earlier_weights
from elver.trainer.worker import messages as msg
from support.in_process import call, refusal
from support.world import weights_bytes

NOTE_SCORE = ["sh", "-c", 'echo "$ELVER_SCORE $(sha256sum < "$ELVER_MODEL")" >> seen']


def test_a_passing_candidate_waits_unpruned_while_rounds_go_on_and_is_then_installed(make_world):
    world = make_world(approval=True, keep_rounds=1)
    before = world.model.read_bytes()
    first, *_ = rounds = world.play(81.0, 82.0, 70.0, 83.0)
    assert [summary.outcome for summary in rounds] == ["held", "held", "rejected", "held"]
    assert world.model.read_bytes() == before and "elver approve" in world.run.status().detail
    assert "is the one in rounds/round-00000000" in refusal("approve", world.root, 3)

    assert "80.00 -> 81.00" in call("approve", world.root, 0).stdout
    assert disk.sha256(world.model) == first.candidate_sha256 == world.state.installed.sha256
    assert earlier_weights(world.run.history)[-1].origin == "round 0" and verify(world.run).ok
    assert "no candidate waits" in refusal("approve", world.root)


def test_approving_keeps_the_working_state_and_declining_drops_it(make_world):
    world = make_world(approval=True)
    world.play(81.0)
    approve(world.run)
    world.play(82.0)
    decline(world.run)
    world.play(83.0)
    assert [job.resume is not None for job in world.worker.trainings] == [False, True, False]
    assert world.state.installed.scores == (81.0,) and world.state.awaiting_approval.round == 2


def test_r14_a_candidate_is_not_approved_over_weights_that_it_was_not_compared_with(make_world):
    world = make_world(approval=True)
    world.play(81.0)
    world.model.write_bytes(weights_bytes(90.0))
    with pytest.raises(Refusal, match="no longer those"):
        approve(world.run)
    world.controller.step()
    assert world.state.awaiting_approval is None and world.model.read_bytes() == weights_bytes(90.0)


def test_an_approval_that_dies_before_its_rename_is_finished_by_the_next_controller(make_world, monkeypatch):
    world = make_world(approval=True)
    (summary,) = world.play(81.0)
    rename = disk.rename
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            disk,
            "rename",
            lambda old, new: sys.exit() if new.name == "model.safetensors" else rename(old, new),
        )
        approve(world.run)
    assert world.state.phase == "installing"
    world.start().controller.step()
    assert disk.sha256(world.model) == summary.candidate_sha256 and verify(world.run).ok


def test_on_install_sees_each_new_model_and_no_other_round(make_world):
    world = make_world(on_install=NOTE_SCORE)
    first, _, third = world.play(81.0, 81.0, 82.0)
    rollback(world.run, world.worker)
    seen = [line.split()[:2] for line in (world.root / "seen").read_text().splitlines()]
    once = ["81.0", first.installed_sha256]
    assert seen == [once, ["82.0", third.installed_sha256], once]


@pytest.mark.parametrize(
    ("command", "detail"),
    [
        (["sh", "-c", "echo no room >&2; exit 3"], "status 3: no room"),
        (["no-such-program"], "cannot be started"),
        (["sleep", "600"], "overran hook_seconds"),
    ],
)
def test_a_failing_command_is_logged_and_harms_nothing(make_world, command, detail):
    world = make_world(on_install=command, hook_seconds=0.2 if "sleep" in command else 60)
    assert [summary.outcome for summary in world.play(81.0, 82.0)] == ["installed", "installed"]
    assert [(ran.ok, detail in ran.detail) for ran in world.events("hook_ran")] == [(False, True)] * 2


def test_on_pause_runs_once_for_each_pause_with_its_reason(make_world):
    world = make_world(on_pause=["sh", "-c", 'echo "$ELVER_DETAIL" >> seen'])
    world.play(msg.Failure(reason="crashed", detail="boom $(touch hacked)"))
    world.controller.step()
    resume(world.run)
    world.play(81.0)
    set_marker(world.run, "PAUSE")
    for _ in range(3):
        world.start().controller.step()
    failure, marker = (world.root / "seen").read_text().splitlines()
    assert "boom $(touch hacked)" in failure and "PAUSE" in marker and not (world.root / "hacked").exists()

"""What is pruned, and above all what is not."""

import shutil

import pytest

from elver.ledger.errors import Refusal
from elver.trainer.files.storage import GB, refuse_small_cap
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Interrupted
from support.desk import (
    asked,
    crash_in_round,
    done,
    edit_config,
    failure,
    outcomes,
    refused,
    round_folders,
    step,
)


def folder(world, index):
    return world.root / f"rounds/round-{index:08}"


def test_r19_one_folder_goes_while_the_database_the_evidence_and_eight_others_stay(make_world, tmp_path):
    world = make_world(plan="restart")
    world.play(81, 82, 83, 84, failure())
    done(world, "resume")
    (database := folder(world, 0) / "source.db").write_text("annotations")
    edit_config(world.root, train=[str(database)])
    done(world, "reconfigure")
    (folder(world, 1) / "owner.json").write_text('{"run_id": "another run"}')
    folder(world, 2).symlink_to(shutil.move(folder(world, 2), tmp_path / "elsewhere"))
    (folder(world, 3) / "link").symlink_to(tmp_path / "elsewhere")
    (folder(world, 999) / "notes").mkdir(parents=True)
    world.play(*range(85, 94))
    crash_in_round(world)
    world.model.write_bytes(b"other weights")
    step(world.start())
    assert outcomes(world)[14] == "uncertain"
    assert round_folders(world) == [0, 1, 2, 3, 4, *range(6, 15), 999]
    assert database.read_text() == "annotations" and (tmp_path / "elsewhere/candidate.safetensors").exists()


def test_r19_every_safely_terminal_folder_goes_in_its_turn_and_its_summary_stays(make_world):
    world = make_world(keep_rounds=1)
    world.play(81, 70, 81.01, msg.LeaseTaken(), Interrupted("busy", ""))
    crash_in_round(world)
    world.start().controller.step()
    before = asked(world, "rounds")
    world.play(82)
    assert round_folders(world) == [6]
    assert asked(world, "rounds")[:6] == before and len({found["outcome"] for found in before}) == 6


def test_r19_a_path_in_an_edit_that_awaits_reconfigure_is_safe_already(make_world):
    world = make_world(keep_rounds=1, plan="restart")
    world.play(81)
    (world.root / "alias").symlink_to(folder(world, 0) / "candidate.safetensors")
    world.play(lambda job: edit_config(world.root, heldout="alias") or 82)
    assert round_folders(world) == [0, 1]


def test_r19_nothing_is_deleted_while_the_config_cannot_be_read(make_world):
    world = make_world(keep_rounds=1, plan="restart")
    text = (world.root / "elver.toml").read_text()
    world.play(81, lambda job: (world.root / "elver.toml").write_text("train = [") and 82)
    assert round_folders(world) == [0, 1]
    (world.root / "elver.toml").write_text(text)
    world.play(83)
    assert round_folders(world) == [2]


def test_r19_the_working_state_outlives_newer_folders(make_world):
    world = make_world(keep_rounds=1)
    world.play(80.01, msg.LeaseTaken(), msg.LeaseTaken())
    assert round_folders(world) == [0, 2] and (folder(world, 0) / "state.safetensors").exists()


def test_r19_a_failed_folder_stays_until_an_operator_releases_it(make_world):
    world = make_world(keep_rounds=1, plan="restart")
    world.play(failure())
    done(world, "resume")
    world.play(81, 82)
    assert "can be released: 0" in refused(world, "resolve")
    assert "scripted crashed" in done(world, "resolve", 0) and round_folders(world) == [0, 2]
    done(world, "resolve", 0, "--as", "release")
    world.play(83)
    assert (round_folders(world), outcomes(world)[0]) == ([3], "failed")


def test_r19_the_kept_rounds_must_fit_the_cap():
    refuse_small_cap(8, 50, 2 * GB)
    with pytest.raises(Refusal, match="keep fewer rounds or raise the cap"):
        refuse_small_cap(9, 50, 2 * GB)

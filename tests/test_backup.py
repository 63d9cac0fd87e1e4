"""A backup is a run of its own."""

import threading
from contextlib import closing

import pytest

from elver.trainer.commands.backup import backup
from elver.trainer.run import Run
from support.desk import crash_in_round, done, edit_config, outcomes, refused, step
from support.world import ScriptedClock, World


def opened(root, clock):
    return closing(World(root, ScriptedClock(clock.now())).start())


def test_a_backup_verifies_and_goes_on_without_touching_the_original(make_world, tmp_path):
    world = make_world()
    world.play(81, 70)
    done(world, "backup", tmp_path / "new/copy")
    with opened(tmp_path / "new/copy", world.clock) as copy:
        done(copy, "verify")
        (summary,) = copy.play(82)
        assert summary.seed == 44 and summary.resumed_state_sha256
    assert outcomes(world) == ["installed", "rejected"]
    done(world, "verify")


def test_a_backup_asked_for_in_mid_round_waits_for_the_round_to_end(make_world, tmp_path):
    world, waiting = make_world(), threading.Event()

    def take():
        with Run(world.root, world.clock, on_wait=waiting.set) as run:
            backup(run, tmp_path / "copy")

    thread = threading.Thread(target=take)
    world.play(lambda job: thread.start() or (waiting.wait(60) and 81))
    thread.join()
    with opened(tmp_path / "copy", world.clock) as copy:
        assert outcomes(copy) == ["installed"]
        done(copy, "verify")


def test_a_backup_of_a_crashed_run_holds_the_evidence_that_settles_it(make_world, tmp_path):
    world = make_world()
    crash_in_round(world, "before")
    done(world, "backup", tmp_path / "copy")
    with opened(tmp_path / "copy", world.clock) as copy:
        step(copy)
        assert outcomes(copy)[0] == "installed"


def test_a_backup_names_the_files_that_it_would_share_with_the_original(make_world, tmp_path):
    world = make_world()
    edit_config(world.root, model=str(tmp_path / "served.bin"))
    done(world, "reconfigure")
    assert f"Not copied: {world.model}" in done(world, "backup", tmp_path / "copy")


@pytest.mark.parametrize(("target", "reason"), [("..", "never overwrites"), ("copy", "inside the run")])
def test_a_backup_neither_overwrites_nor_nests(make_world, target, reason):
    world = make_world()
    assert reason in refused(world, "backup", world.root / target)

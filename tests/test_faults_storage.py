"""Full, read-only, moved and remote folders, and a database from the future."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from elver.ledger.errors import Refusal
from elver.trainer.commands.serve import serve
from elver.trainer.controller import Blocked
from elver.trainer.decide import Train
from elver.trainer.files import locks
from elver.trainer.files.storage import refuse_network_volume
from support.desk import asked, command, done, failure, outcomes, read_json, refused, step
from support.volumes import fill, read_only_view, small_volume
from support.world import ScriptedClock, World, create_scripted_run

READING_COMMANDS = ("status", "rounds", "events", "weights", "verify", "replay", "lineage")


@pytest.fixture
def cramped(tmp_path):
    """A world with one round behind it, on a volume of its own."""
    with small_volume(tmp_path / "volume", 4) as volume:
        world = World(volume / "run", ScriptedClock())
        create_scripted_run(world.root, world.clock)
        with closing(world.start()):
            world.play(81)
            yield world


def test_a_log_that_cannot_grow_holds_the_run_and_status_says_why(cramped):
    filler = fill(cramped.root.parent)
    with locks.holding(cramped.run.controller_lock):
        blocked = step(cramped)
        assert isinstance(blocked, Blocked) and "disk is full" in blocked.detail
        for status in (asked(cramped, "status"), read_json(cramped.root / "status.json")):
            assert status["state"] == "paused" and "is full" in status["detail"]
            assert status["heartbeat_unix"] == int(cramped.clock.now())
    filler.unlink()
    assert isinstance(step(cramped), Train) and outcomes(cramped) == ["installed"] * 2
    done(cramped, "verify")


@pytest.mark.parametrize("pages", range(0, 48, 3))
def test_wherever_in_a_round_the_disk_fills_up_the_run_goes_on_once_there_is_room(cramped, pages):
    volume = cramped.root.parent
    cramped.worker.script.append(lambda job: fill(volume, pages * 4096) and 82)
    for _ in range(3):
        step(cramped)
    (volume / "filler").unlink()
    step(cramped)
    assert isinstance(step(cramped), Train) and outcomes(cramped)[-1] == "installed"
    assert not cramped.events("weights_adopted", "found_uncertain")
    done(cramped, "verify")


def test_a_run_at_rest_on_a_full_disk_can_be_read_and_paused(cramped):
    cramped.close()
    filler = fill(cramped.root.parent)
    for name in READING_COMMANDS:
        done(cramped, name)
    command(cramped, "pause")
    filler.unlink()
    assert cramped.start().controller.step().condition == "marker"


def test_a_round_that_ran_out_of_room_needs_no_operator(make_world):
    world = make_world()
    world.worker.script.append(failure("disk_full"))
    with pytest.raises(Refusal, match="round 0 failed"):
        serve(world.controller, once=True)
    status = asked(world, "status")
    assert (status["state"], status["needs_operator"]) == ("paused", False)
    assert isinstance(step(world), Train)


@pytest.mark.parametrize("controller", ["running", "gone"])
def test_a_read_only_run_can_be_read_and_copied_but_not_changed(make_world, tmp_path, controller):
    world = make_world()
    world.play(81, 82)
    rounds = asked(world, "rounds")
    if controller == "gone":
        world.close()
    with read_only_view(world.root, tmp_path / "view") as view:
        viewed = World(view, world.clock)
        for name in READING_COMMANDS:
            done(viewed, name)
        assert asked(viewed, "rounds") == rounds
        for arguments in ("pause", "stop", "resume", "rollback", "pin", "reconfigure", "replay --rebuild"):
            answer = command(viewed, *arguments.split())
            assert answer.code == 1 and "is read-only" in answer.err
        done(viewed, "backup", tmp_path / "copy")
    done(World(tmp_path / "copy", world.clock), "verify")


def test_a_controller_waits_out_a_folder_that_turns_read_only(make_world):
    world = make_world()
    world.run.controller_lock.touch()
    with read_only_view(world.root, world.root):
        assert "is read-only" in step(world).detail
        with locks.holding(world.run.controller_lock):
            assert "is read-only" in world.run.status().detail
        with pytest.raises(Refusal, match="is read-only"):
            serve(world.controller, once=True)
    assert isinstance(step(world), Train)


def test_a_moved_run_goes_on_with_its_working_state_and_its_retention(make_world, tmp_path):
    world = make_world(keep_rounds=1)
    world.play(81)
    world.close()
    old, world.root = world.root, world.root.rename(tmp_path / "a name with 'spaces', ? and #")
    assert world.start().play(82)[0].resumed_state_sha256
    assert [path.name for path in (world.root / "rounds").iterdir()] == ["round-00000001"]
    done(world, "rollback")
    done(world, "verify")
    assert not old.exists()


@pytest.mark.parametrize("when", ["between rounds", "in a round"])
def test_a_run_moved_under_its_controller_ends_it_and_loses_nothing(make_world, tmp_path, when):
    world = make_world()
    world.play(81)
    old, new = world.root, tmp_path / "moved"
    if when == "in a round":
        world.worker.script.append(lambda job: old.rename(new) and 82)
    else:
        old.rename(new)
    with pytest.raises(Refusal, match="was moved"):
        step(world)
    world.controller.stop("error")
    assert not old.exists()
    world.root = new
    step(world.start())
    assert isinstance(step(world), Train) and outcomes(world)[0] == "installed"
    done(world, "verify")


def test_a_backup_restored_under_a_live_controller_is_not_written_to(make_world, tmp_path):
    world = make_world()
    done(world, "backup", tmp_path / "copy")
    world.play(81)
    shutil.rmtree(world.root)
    (tmp_path / "copy").rename(world.root)
    with pytest.raises(Refusal, match="replaced"):
        step(world)
    world.controller.stop("error")
    done(world.start(), "verify")


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "lustre", "fuse.sshfs"])
def test_a_run_on_a_network_file_system_is_refused_with_the_reason(make_world, monkeypatch, kind):
    world = make_world()
    table = [("/", "ext4"), (world.root, "autofs"), (world.root, kind), (world.root / "local", "xfs")]
    mounts = [SimpleNamespace(mountpoint=str(point), fstype=fstype) for point, fstype in table]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert f"network file system ({kind}), where SQLite" in refused(world, "resume")
    refuse_network_volume(world.root / "local/run")
    refuse_network_volume(world.root.with_name(world.root.name + "-beside"))


def test_a_database_from_a_newer_release_is_refused_and_untouched(make_world):
    world = make_world()
    world.play(81)
    world.close()
    with closing(sqlite3.connect(world.root / "ledger.db")) as connection:
        connection.execute("PRAGMA user_version = 99")

    def files():
        return {path: path.read_bytes() for path in world.root.rglob("*") if path.is_file()}

    before = files()
    for name in (*READING_COMMANDS, "run", "resume", "rollback", "reconfigure", "resolve"):
        answer = command(world, name)
        assert answer.code == 1 and "newer release" in answer.err
    assert files() == before


@pytest.mark.parametrize("contents", [b"", b"not a database, but long enough to be taken for one" * 9])
def test_a_database_that_is_none_gets_one_message(make_world, contents):
    world = make_world()
    world.close()
    (world.root / "ledger.db").write_bytes(contents)
    answer = command(world, "verify")
    assert answer.code == 1 and "restore a backup" in answer.out + answer.err

"""R16: an open round is closed automatically only where the evidence leaves one history."""

import errno
import os
from pathlib import Path

import pytest

from elver.projections.retention import weights_file
from elver.trainer.commands.resolve import examine, resolve
from elver.trainer.decide import Wait
from elver.trainer.files import disk
from elver.trainer.files.install import staged_path
from support.faulty_disk import Crash
from support.world import sha256, weights_bytes


def crash(world, moment):
    """Leave a round open, with a candidate that scores 81. Returns the staged file's path."""
    rename, sync, staged = disk.rename, disk.sync, staged_path(world.run, world.state)

    def crashing_rename(source, target):
        if (source, moment) != (staged, "before the rename"):
            rename(source, target)
        if source == staged:
            raise Crash

    def crashing_sync(path):
        if (path, moment) == (staged, "before the intent"):
            raise Crash
        sync(path)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        patch.setattr(disk, "rename", crashing_rename)
        patch.setattr(disk, "sync", crashing_sync)
        world.play(81.0)
    return staged


def recover(world):
    result = world.start().controller.step()
    assert isinstance(result, Wait)
    return world.run.history.rounds()[-1].outcome


@pytest.mark.parametrize(
    ("moment", "outcome", "score"),
    [
        ("before the intent", "abandoned", 80),
        ("before the rename", "installed", 81),
        ("after the rename", "installed", 81),
    ],
)
def test_r16_one_possible_history_is_settled_without_an_operator(make_world, moment, outcome, score):
    world = make_world()
    staged = crash(world, moment)
    assert recover(world) == outcome
    assert not staged.exists()
    (following,) = world.play(82.0)
    assert (following.index, following.seed, following.score_before) == (1, 43, score)


OTHER = weights_bytes(85.0)


@pytest.mark.parametrize(
    ("moment", "meddle"),
    [
        ("before the intent", lambda model, staged: model.write_bytes(OTHER)),
        ("before the rename", lambda model, staged: staged.unlink()),
        ("before the rename", lambda model, staged: staged.write_bytes(b"damaged")),
        ("before the rename", lambda model, staged: model.write_bytes(OTHER)),
        ("before the rename", lambda model, staged: model.write_bytes(staged.read_bytes())),
        ("after the rename", lambda model, staged: model.write_bytes(weights_bytes(80.0))),
        ("after the rename", lambda model, staged: model.write_bytes(OTHER)),
    ],
    ids=["replaced", "unstaged", "damaged", "overtaken", "copied by hand", "reverted", "replaced after"],
)
@pytest.mark.parametrize("choice", [0, -1])
def test_r16_several_possible_histories_pause_until_resolved(make_world, moment, meddle, choice):
    world = make_world()
    meddle(world.model, crash(world, moment))
    live = world.model.read_bytes()
    assert [recover(world), recover(world)] == ["uncertain", "uncertain"]
    assert world.run.status().state == "paused"

    resolve(world.run, 0, list(examine(world.run, 0).choices)[choice])
    assert world.model.read_bytes() == live
    assert world.play(90.0)[0].outcome == "installed"


@pytest.mark.parametrize("moment", ["before the intent", "before the rename", "after the rename"])
def test_r16_manual_recovery_pauses_on_every_open_round(make_world, moment):
    world = make_world(recovery="manual")
    crash(world, moment)
    assert recover(world) == "uncertain"


def test_r16_a_crash_while_a_decision_is_carried_out_does_not_ask_again(make_world, monkeypatch):
    def die(run, state):
        raise Crash

    world = make_world(recovery="manual")
    crash(world, "before the rename")
    recover(world)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("elver.trainer.files.install.record_install", die)
        resolve(world.run, 0, "finish")
    assert recover(world) == "installed"


def test_weights_that_an_operator_calls_installed_are_kept_for_rollback(make_world):
    world = make_world()
    staged = crash(world, "before the rename")
    candidate = staged.read_bytes()
    kept = world.root / weights_file(sha256(candidate))
    kept.unlink()  # as if the crash had come a moment sooner
    staged.unlink()
    recover(world)
    resolve(world.run, 0, "installed")
    assert kept.read_bytes() == candidate


def test_a_read_only_staged_file_left_by_a_crash_is_replaced_and_not_written_to(make_world):
    world = make_world()
    staged, witness = staged_path(world.run, world.state), world.root / "witness"
    staged.write_bytes(b"stale")
    staged.chmod(0o444)
    os.link(staged, witness)
    assert world.play(81.0)[0].outcome == "installed"
    assert witness.read_bytes() == b"stale"


def test_a_write_that_fills_the_disk_gives_its_room_back(tmp_path, monkeypatch):
    def write_half(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="full"):
        disk.put_unsynced(tmp_path / "candidate", b"weights")
    assert not list(tmp_path.iterdir())


def test_making_a_folder_does_not_open_the_one_above_the_run(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(disk, "sync", synced.append)
    disk.ensure_folder(tmp_path / "rounds")
    assert synced == [tmp_path]

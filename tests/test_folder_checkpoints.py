"""Weights that are a folder: their hash, their install through kills and power cuts, and others' files."""

import os
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from random import Random
from unittest import mock

import pytest

from elver.ledger.errors import Refusal
from elver.ledger.log import Log
from elver.recipes.errors import RecipeError
from elver.trainer.commands.approve import approve
from elver.trainer.commands.verify import verify
from elver.trainer.files import disk, inputs, install, storage
from elver.trainer.run import Run
from elver.trainer.settle import settled_turn
from support import faulty_disk, kills
from support.command_run import CommandWorld, init_levels_run, level_of, write_levels
from support.desk import done, edit_config, refused
from support.sharing import flock_succeeds, holding
from support.templates import scratch_folder

LIVE = "model/checkpoint"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """It has installed once, so the next install also has a replaced folder to clear away."""
    root = init_levels_run(tmp_path_factory.mktemp("levels") / "run", keep_rounds=1)
    with closing(CommandWorld(root).start()) as world:
        world.round()
    return root


@pytest.fixture
def root(template):
    with scratch_folder() as folder:
        yield shutil.copytree(template, folder / "run")


@pytest.fixture
def world(root):
    with closing(CommandWorld(root).start()) as world:
        yield world


def test_a_folders_hash_is_the_one_that_the_manual_computes(tmp_path):
    folder = write_levels(tmp_path / "checkpoint", 1)
    for name in ("part.txt", "Z", "odd\nname", os.fsdecode(b"\xff"), ".hidden"):
        (folder / name).write_text("text")
    (folder / "latest").symlink_to("level")
    recipe = "find -L . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum -z | sha256sum"
    expected = subprocess.check_output(["sh", "-c", recipe], cwd=folder, text=True)[:64]
    disk.copy(folder, tmp_path / "copy")
    assert disk.sha256(folder) == disk.sha256(tmp_path / "copy") == expected
    assert disk.size(folder) == storage.measure(tmp_path, folder).model_bytes == 26


def test_polling_a_folder_reads_it_only_when_something_in_it_changed(tmp_path, monkeypatch):
    folder, hashes = write_levels(tmp_path / "checkpoint", 1), inputs.Hashes()
    monkeypatch.setattr(inputs, "_RACY_SECONDS", -1)
    seen = {hashes.of_weights(folder)}
    with mock.patch.object(disk, "sha256", side_effect=AssertionError):
        assert hashes.of_weights(folder) in seen
    (folder / "part/level").write_text("22\n")
    assert hashes.of_weights(folder) == disk.sha256(folder) not in seen


def settle_and_check(root):
    """Returns the level that is live once the run has settled by itself."""
    assert level_of(root / LIVE) in (20, 30)
    with Run(root, CommandWorld(root).clock) as run, settled_turn(run) as state:
        assert verify(run).problems == []
        assert disk.sha256(root / f"weights/{state.installed.sha256}.safetensors") == state.installed.sha256
    assert level_of(root / LIVE) == state.installed.scores[0]
    assert not [
        path for path in (root / "model").iterdir() if "displaced" in path.name or "staged" in path.name
    ]
    return level_of(root / LIVE)


def killed_at(number, root, action):
    """SIGKILL at step `number` from the moment that the installer lock is asked for.

    A kill after one step leaves what a kill before the next does, and a sync changes nothing for it.
    """
    steps, armed = count(), []

    def before(owner, name):
        real = getattr(owner, name)

        def step(*arguments):
            if name == "staged_path":
                armed.append(True)
            elif armed and next(steps) == number:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments)

        setattr(owner, name, step)

    def work():
        for name in set(faulty_disk.PRIMITIVES) - {"sync"}:
            before(disk, name)
        before(Log, "writing")
        before(install, "staged_path")
        action(CommandWorld(root).start())

    return kills._was_killed(kills._fork(work))


def test_r16_kills_at_every_step_of_a_rounds_folder_install_and_its_prune(root):
    copy, found = root.with_name("copy"), Counter()
    for number in count():
        shutil.copytree(root, copy)
        if not killed_at(number, copy, CommandWorld.round):
            break
        left = (
            level_of(copy / LIVE),
            [level_of(path) for path in copy.glob("model/.*.staged") if level_is_whole(path)],
        )
        level = settle_and_check(copy)
        kind = left[0], *left[1], level
        if not found[kind]:
            with closing(CommandWorld(copy).start()) as world:
                assert world.round().outcome == "installed" and verify(world.run).ok
                assert len(list(copy.glob("model/.checkpoint.*"))) == 1
        found[kind] += 1
        shutil.rmtree(copy)
    # Live, staged if whole, and live once settled. The middle two lie on either side of the intent.
    assert found.keys() == {(20, 20), (20, 30, 20), (20, 30, 30), (30, 20, 30), (30, 30)}


def level_is_whole(folder):
    return (folder / "part/level").exists()


def test_r16_kills_in_the_recovery_from_a_kill_after_the_exchange(root):
    def die_after_the_exchange(world):
        exchange = disk.exchange
        disk.exchange = lambda *paths: (exchange(*paths), os.kill(os.getpid(), signal.SIGKILL))
        world.round()

    def recover(world):
        with settled_turn(world.run):
            pass

    assert killed_at(-1, root, die_after_the_exchange)
    for number in count():
        copy = shutil.copytree(root, root.with_name(f"copy{number}"))
        killed = killed_at(number, copy, recover)
        assert settle_and_check(copy) == 30
        if not killed:
            break
    assert number > 4


def test_r16_power_cuts_at_every_step_of_a_folder_install(world):
    edit_config(world.root, approval=True)
    done(world, "reconfigure")
    assert world.round().outcome == "held"
    world.close()
    root, levels = world.root.with_name("copy"), set()

    def cut_power(number, loss):
        steps = count()

        def before(*operation):
            if next(steps) == number:
                model.dead = True
                raise faulty_disk.Crash

        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(world.root, root, ignore=shutil.ignore_patterns("snapshots", "round-00000000"))
        model = faulty_disk.FaultyDisk(root, faulty_disk.load(root), before)
        with ExitStack() as stack, suppress(faulty_disk.Crash), Run(root, world.clock) as run:
            for patch in model.patches():
                stack.enter_context(mock.patch.object(*patch))
            approve(run)
        model.lose_power(loss, Random(number))
        levels.add(settle_and_check(root))
        return model.dead

    for number in count():
        cuts = [cut_power(number, loss) for loss in ("everything", "some")]
        if not any(cuts):
            break
    assert levels == {20, 30} and number > 30


def test_r16_a_folder_that_was_exchanged_and_put_back_is_left_to_the_operator(world):
    exchange = disk.exchange

    def then_crash(*paths):
        exchange(*paths)
        raise faulty_disk.Crash

    with mock.patch.object(disk, "exchange", then_crash), pytest.raises(faulty_disk.Crash):
        world.round()
    write_levels(world.model, 20)
    world.start().controller.step()
    assert world.state.phase == "uncertain" and level_of(world.model) == 20
    done(world, "resolve", 1, "--as", "abandon")
    assert verify(world.run).ok


def test_r14_a_reader_who_entered_the_folder_keeps_the_old_model_through_an_install(world, monkeypatch):
    monkeypatch.chdir(world.model)
    world.round()
    assert (level_of(Path()), level_of(world.model)) == (20, 30)


def test_r14_the_installer_lock_has_the_configured_name_and_contends_with_flock(world, monkeypatch):
    edit_config(world.root, installer_lock=".peta-model.lock")
    done(world, "reconfigure")
    lock, exchange, free = world.root / "model/.peta-model.lock", disk.exchange, []
    monkeypatch.setattr(
        disk, "exchange", lambda *paths: (free.append(flock_succeeds(lock)), exchange(*paths))
    )
    world.round()
    assert free == [False] and flock_succeeds(lock)

    monkeypatch.setattr(install, "INSTALLER_WAIT_SECONDS", 0.05)
    with holding("flock", "--shared", lock):
        world.wait_out_cooldown()
        assert f"another installer has held {lock}" in world.controller.step().detail
    assert level_of(world.model) == 30


def texts_in(root, pattern):
    return [path.read_text() for path in root.glob(pattern)]


def test_a_file_put_into_the_live_folder_is_pinned_with_it_and_outlives_retention(world):
    (world.model / "notes.txt").write_text("mine")
    assert [world.round().outcome for _ in range(3)] == ["installed"] * 3
    assert not (world.model / "notes.txt").exists() and texts_in(world.root, "weights/*/notes.txt") == [
        "mine"
    ]
    assert [path.name for path in (world.root / "rounds").glob("round-*")] == ["round-00000003"]


def test_files_written_during_the_exchange_or_into_the_replaced_folder_are_set_aside(world, monkeypatch):
    (replaced,) = world.root.glob("model/.*.replaced-*")
    (replaced / "notes.txt").write_text("late")
    exchange = disk.exchange
    monkeypatch.setattr(
        disk, "exchange", lambda *paths: ((world.model / "notes.txt").write_text("racing"), exchange(*paths))
    )
    assert world.round().outcome == "installed"
    assert sorted(texts_in(world.root, "model/checkpoint.displaced-*/notes.txt")) == ["late", "racing"]


def test_a_link_to_a_folder_blocks_the_run_and_nothing_behind_it_is_touched(world, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    (world.model / "home").symlink_to(tmp_path)
    world.wait_out_cooldown()
    assert "home is neither a file" in world.controller.step().detail
    assert "home is neither a file" in refused(world, "rollback")
    (world.model / "home").unlink()
    assert world.round().outcome == "installed" and (tmp_path / "thesis.txt").read_text() == "mine"


def test_a_model_folder_of_links_is_replaced_without_touching_what_they_name(tmp_path):
    blobs, model = write_levels(tmp_path / "blobs", 40), tmp_path / "served"
    (model / "part").mkdir(parents=True)
    for name in ("level", "part/level"):
        (model / name).symlink_to(blobs / name)
    model.chmod(0o750)
    with closing(CommandWorld(init_levels_run(tmp_path / "run", model=model)).start()) as world:
        assert [world.round().score_after for _ in range(2)] == [50, 60]
    assert (level_of(blobs), level_of(model), model.stat().st_mode & 0o777) == (40, 60, 0o750)


@pytest.mark.parametrize("place", ["", "run", "tools"], ids=["around the run", "the run", "the trainer"])
def test_a_model_folder_that_holds_what_the_run_needs_is_refused(tmp_path, place):
    write_levels(tmp_path / "tools", 10)
    options = {"command": ["sh", "levels.sh"], "sources": [str(tmp_path / "tools/level")]}
    with pytest.raises(Refusal, match="an install replaces all of it"):
        init_levels_run(tmp_path / "run", model=tmp_path / place, options=options)
    assert level_of(tmp_path / "tools") == 10


def test_a_start_that_holds_the_run_is_refused(tmp_path):
    with pytest.raises(RecipeError, match="holds the run itself"):
        init_levels_run(tmp_path / "run", start_from=tmp_path)


def test_a_file_system_that_cannot_exchange_folders_is_refused_at_init(tmp_path):
    with (
        mock.patch.object(disk, "exchange", side_effect=OSError(22, "Invalid argument")),
        pytest.raises(Refusal, match="cannot exchange two folders"),
    ):
        init_levels_run(tmp_path / "run")


def test_verify_rollback_backup_and_a_move_work_on_a_folder(world, tmp_path):
    (world.model / "part/level").unlink()
    assert not verify(world.run).ok
    done(world, "rollback")
    assert level_of(world.model) == 20
    shutil.rmtree(world.model)
    done(world, "rollback", "--to", world.events("run_created")[0].weights.sha256)
    assert level_of(world.model) == 10

    assert "Not copied" not in done(world, "backup", tmp_path / "copy")
    with closing(CommandWorld(tmp_path / "copy").start()) as copy:
        done(copy, "resume")
        assert copy.round().score_after == 20 and verify(copy.run).ok

    edit_config(world.root, model=str(tmp_path))
    assert "other weights" in refused(world, "reconfigure")
    edit_config(world.root, model=str(tmp_path / "served"))
    done(world, "reconfigure")
    assert level_of(tmp_path / "served") == 10

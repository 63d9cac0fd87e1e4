"""What must not pile up, loop or slip through in a run that is left alone for months."""

import threading

import pytest

from elver.ledger.errors import Refusal
from elver.trainer.commands.rollback import rollback
from elver.trainer.decide import Stop
from elver.trainer.devices import choice
from elver.trainer.devices.nvml import Gpu
from elver.trainer.files import locks, storage, vault
from elver.trainer.run import Run
from elver.trainer.worker import messages as msg
from support.real import wait_until
from support.world import ScriptedWorker, sha256, weights_bytes


def test_old_snapshots_are_pruned_and_the_training_file_is_not(make_world):
    world = make_world(keep_rounds=2)
    versions = [f"version {number}".encode() for number in range(6)]
    for number, version in enumerate(versions):
        (world.root / "train.txt").write_bytes(version)
        world.play(81.0 + number)
    listings = {summary.generation_sha256 for summary in world.run.history.rounds(3)}
    kept = {path.name for path in (world.root / "snapshots").iterdir()}
    assert kept == {*map(sha256, versions[-3:]), *listings}
    assert (world.root / "train.txt").read_bytes() == versions[-1]


def test_a_quota_that_free_space_does_not_show_needs_an_operator_on_the_third_failure(make_world):
    world, full = make_world(), msg.Failure(reason="disk_full", detail="Disk quota exceeded")
    world.play(full, full)
    assert not world.run.status().needs_operator
    world.play(full)
    assert world.run.status().needs_operator


def test_a_store_linked_to_another_place_counts_toward_the_cap(make_world, tmp_path):
    world = make_world()
    before = storage.measure(world.root, world.model).run_bytes
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "large").write_bytes(bytes(10**6))
    (world.root / "rounds").symlink_to(tmp_path / "elsewhere")
    assert storage.measure(world.root, world.model).run_bytes >= before + 10**6


def test_r14_weights_copied_in_after_the_intent_are_not_overwritten(make_world, monkeypatch):
    world, theirs, keep = make_world(), weights_bytes(90.0), vault.keep
    monkeypatch.setattr(vault, "keep", lambda *arguments: (keep(*arguments), world.model.write_bytes(theirs)))
    world.controller.step()
    world.controller.step()
    assert world.model.read_bytes() == theirs
    assert world.state.phase == "uncertain"


def test_r5_stop_is_honoured_while_a_command_has_the_turn(make_world):
    world = make_world()
    (world.root / "STOP").touch()
    with locks.holding(world.run.turn_lock):
        assert isinstance(world.controller.step(), Stop)


def test_a_rollback_that_waits_for_an_installing_round_keeps_its_target(make_world):
    world = make_world(keep_rounds=1)
    target = world.play(81.0, 82.0, 82.0)[0].installed_sha256

    def roll_back():
        with Run(world.root, world.clock) as run:
            rollback(run, ScriptedWorker())

    command = threading.Thread(target=roll_back)

    def install_once_it_waits(job):
        command.start()
        wait_until(lambda: target in world.state.holdings.pinned)
        return 83.0

    world.play(install_once_it_waits)
    command.join()
    assert world.state.installed.sha256 == target and target not in world.state.holdings.pinned


@pytest.mark.parametrize(
    ("visible", "names", "chosen"),
    [
        ("1,0", "AA", "GPU-1"),
        ("GPU-1", "AB", "GPU-1"),
        ("", "AA", "cpu"),
        ("1", "AB", None),
        ("7", "AA", None),
    ],
)
def test_auto_chooses_among_the_gpus_that_the_user_was_given(monkeypatch, visible, names, chosen):
    gpus = [Gpu(uuid=f"GPU-{index}", name=name) for index, name in enumerate(names)]
    monkeypatch.setattr(choice.Nvml, "gpus", lambda self: gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    if chosen:
        assert choice.choose_device("auto")[0] == chosen
    else:
        with pytest.raises(Refusal, match="pass --device"):
            choice.choose_device("auto")

"""When a round may start: one controller, the order of a step, storage and markers."""

import pytest

from elver.ledger.errors import Refusal
from elver.ledger.values import Reading
from elver.trainer.commands.serve import serve
from elver.trainer.decide import Do, Inputs, Prune, Seen, Stop, Train, Wait, decide
from elver.trainer.files import disk, inputs, locks
from elver.trainer.files.storage import GB, Storage
from support.desk import asked, crash_in_round, done, outcomes, refused, round_folders, step


def test_r1_a_second_controller_is_refused_and_logs_nothing(make_world):
    world = make_world()
    before = world.events()
    with locks.holding(world.run.controller_lock), pytest.raises(Refusal, match="already has a controller"):
        serve(world.controller, once=True)
    assert world.events() == before


def test_r1_each_concern_outranks_all_later_ones(make_world):
    world = make_world()
    world.play(81, 82)
    calm = world.state
    crash_in_round(world)
    crowded = calm.but(policy=calm.policy.but(keep_rounds=1))
    found = Inputs(calm.config_sha256, calm.installed.sha256, {}, None, calm.data.hint_sha256)

    def action(state, markers=(), wait=-1, free=0, verdict="busy"):
        reading = Reading(device="cpu", verdict=verdict, idle_seconds=99)
        storage, now = Storage(0, 1, {world.root: free}), calm.pace.cooldown_until + wait
        return decide(
            state, Seen(now, {m: m for m in markers}, found, frozenset(), storage, reading, batches=1)
        )

    assert action(world.state, ["STOP", "PAUSE"]) == Do.SETTLE
    assert isinstance(action(crowded, ["STOP", "PAUSE"]), Stop)
    assert action(crowded, ["PAUSE"]).condition == "marker"
    assert action(crowded).detail.startswith("cooling down")
    assert action(crowded, wait=0) == Prune(("rounds/round-00000000",))
    assert action(calm, wait=0).condition == "storage"
    assert action(calm, wait=0, free=GB).condition == "busy"
    assert isinstance(action(calm, wait=0, free=GB, verdict="idle"), Train)


def test_r1_retention_runs_again_straight_after_a_round(make_world):
    world = make_world(keep_rounds=1)
    world.play(70, 70)
    assert [event.kind for event in world.events()][-3:] == ["rejected", "prune_intended", "pruned"]
    assert round_folders(world) == [1]


@pytest.mark.parametrize("verdict", ["busy", "unknown"])
def test_r1_a_busy_or_unknown_device_never_gets_a_job(make_world, verdict):
    world = make_world()
    world.probe.verdict = verdict
    for _ in range(5):
        assert step(world).condition == verdict
    assert (world.worker.jobs, outcomes(world)) == ([], [])
    assert asked(world, "status")["state"] == "waiting_for_gpu"
    world.probe.verdict = "idle"
    assert isinstance(step(world), Train)


@pytest.mark.parametrize("volume", ["", "model", "rounds"])
def test_r4_no_round_starts_below_the_free_space_floor_of_any_volume(make_world, monkeypatch, volume):
    world = make_world(min_free_gb=10)
    (world.root / "rounds").mkdir()
    free = {world.root / volume: 10 * GB - 1}
    monkeypatch.setattr(disk, "free_bytes", lambda path: free.get(path, 10 * GB))
    assert step(world).condition == "storage"
    status = asked(world, "status")
    assert status["state"] == "paused" and f"free for {world.root / volume}," in status["detail"]
    assert (world.probe.reads, outcomes(world)) == (0, [])
    free.clear()
    assert isinstance(step(world), Train)


def test_r4_no_round_starts_above_the_cap_of_fifty_gigabytes(make_world):
    world = make_world()
    with (world.root / "sparse").open("wb") as file:
        file.truncate(50 * GB)
    assert "max_run_gb = 50" in step(world).detail
    (world.root / "sparse").unlink()
    assert isinstance(step(world), Train)


@pytest.mark.parametrize("folder", ["", "leases"])
@pytest.mark.parametrize(("name", "state"), [("PAUSE", "paused"), ("STOP", "stopped")])
def test_r5_a_marker_is_obeyed_left_alone_and_keeps_the_data_untouched(
    make_world, monkeypatch, folder, name, state
):
    world = make_world()
    marker = world.root / folder / name
    marker.parent.mkdir(exist_ok=True)
    marker.write_bytes(b"back on Monday\xff")
    monkeypatch.setattr(inputs.Hashes, "of", lambda self, path: pytest.fail(f"{path} was read"))
    serve(world.controller, once=True)
    status = asked(world, "status")
    assert status["state"] == state and str(marker) in status["detail"]
    assert marker.read_bytes() == b"back on Monday\xff"
    assert (world.worker.jobs, world.probe.reads, outcomes(world)) == ([], 0, [])
    assert not (world.root / "rounds").exists()


@pytest.mark.parametrize("name", ["pause", "stop"])
def test_r5_a_command_ends_the_open_round_and_resume_goes_on(make_world, name):
    world = make_world()
    (summary,) = world.play(lambda job: done(world, name) and 81)
    assert (summary.outcome, summary.reason) == ("preempted", name)
    assert isinstance(step(world), Wait | Stop)
    done(world, "resume")
    assert isinstance(step(world), Train)


def test_r5_resume_leaves_the_marker_that_other_runs_share(make_world):
    world = make_world()
    (world.root / "leases").mkdir()
    (world.root / "leases/PAUSE").touch()
    assert "leases/PAUSE still holds back every run" in done(world, "resume")
    assert step(world).condition == "marker"


def test_r5_a_timed_pause_lifts_itself_even_over_a_restart(make_world):
    world = make_world()
    done(world, "pause", "--for", "1h30m")
    world.clock.sleep(5399)
    assert world.start().controller.step().detail.startswith("paused until")
    world.clock.sleep(2)
    assert isinstance(world.controller.step(), Train)


@pytest.mark.parametrize("duration", ["", "soon", "5", "0s", "-1h", "400d"])
def test_a_pause_of_no_sensible_length_is_refused(make_world, duration):
    assert "write it like" in refused(make_world(), "pause", f"--for={duration}")

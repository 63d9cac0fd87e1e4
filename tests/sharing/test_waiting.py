"""The CPU's load, allowed hours, timed pauses, taking turns, and what waiting adds to the log."""

import os
import sys
from datetime import datetime
from types import SimpleNamespace

import psutil
import pytest

from elver.ledger.errors import Refusal
from elver.trainer.commands.markers import pause_for
from elver.trainer.decide import Train, Wait
from elver.trainer.devices import cpu, turns
from elver.trainer.hours import outside_hours
from support.gpus import MB, A
from support.real import wait_until
from support.sharing import FlappingNvml, holding, started, step_until_round, wait_beside_flapping
from support.world import ScriptedClock


def at(time):
    return datetime.fromisoformat(f"2020-01-15 {time}").timestamp()


def test_r2_other_processes_load_keeps_a_round_off_the_cpu(probed):
    world = probed(device="cpu", max_utilization=0)
    with started(sys.executable, "-c", "while True: pass"):
        wait_until(lambda: world.probe.read(world.state.policy, world.run.lease_dir(world.state)).utilization)
        assert world.controller.step().cause == "utilization"
        assert "above max_utilization = 0" in world.run.status().detail
        assert probed("unchecked", device="cpu", max_utilization=100).play(81)[0].outcome == "installed"


@pytest.mark.parametrize(("rules", "load"), [([], 50), (["flock"], 20)])
def test_the_cpus_load_leaves_out_the_worker_and_ignored_processes(
    probed, monkeypatch, tmp_path, rules, load
):
    """The kernel's counters are scripted, since the real ones show whatever else the machine does."""
    clock, world = ScriptedClock(), probed(device="cpu", ignore_processes=rules)

    def spent(share):
        seconds = share * clock.elapsed()
        return SimpleNamespace(user=seconds, nice=0, system=0, children_user=0, children_system=0)

    with holding("flock", tmp_path / "resident") as resident, started("cat") as worker:
        shares = {worker.pid: 0.8, resident.pid: 0.6}
        world.worker.pids = lambda: [worker.pid]
        monkeypatch.setattr(cpu, "monotonic", clock.elapsed)
        monkeypatch.setattr(cpu, "sleep", clock.sleep)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 2})
        monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [spent(0.9), spent(1), spent(0.9)])
        monkeypatch.setattr(psutil.Process, "cpu_times", lambda process: spent(shares.get(process.pid, 0)))
        reading = world.probe.read(world.state.policy, world.run.lease_dir(world.state))
    assert reading.utilization == pytest.approx(load)
    assert reading.verdict == ("busy" if load > 30 else "idle")


@pytest.mark.parametrize(
    ("hours", "inside", "outside"),
    [
        (["09:00-17:00"], ["09:00", "16:59"], ["08:59", "17:00"]),
        (["22:00-07:00"], ["22:00", "00:00", "06:59"], ["07:00", "21:59"]),
        (["00:00-01:00", "23:00-24:00"], ["00:30", "23:59"], ["01:00", "12:00"]),
        ([], ["12:00"], []),
    ],
)
def test_allowed_hours_include_their_start_and_may_cross_midnight(hours, inside, outside):
    assert [time for time in inside + outside if outside_hours(hours, at(time))] == outside


def test_rounds_start_and_end_with_the_allowed_hours(probed):
    world = probed(clock=ScriptedClock(at("21:59")), hours=["22:00-07:00"])
    assert world.controller.step().condition == "hours"
    assert "outside the allowed hours (22:00-07:00)" in world.run.status().detail
    world.clock.sleep(60)
    rounds = world.play(81, lambda job: world.clock.sleep(9 * 3600) or 82)
    assert [(found.outcome, found.reason) for found in rounds][1:] == [("preempted", "hours")]
    assert rounds[0].outcome == "installed"


def test_a_timed_pause_ends_the_round_survives_a_restart_and_lifts_itself(probed):
    world = probed()
    (ended,) = world.play(lambda job: pause_for(world.run, "1h30m") and 81)
    assert (ended.outcome, ended.reason) == ("preempted", "pause")
    world.clock.sleep(90 * 60 - 1)
    assert isinstance(world.start().controller.step(), Wait)
    assert world.run.status().state == "paused"
    world.clock.sleep(1)
    assert world.play(81)[0].outcome == "installed"


@pytest.mark.parametrize("duration", ["", "2", "0s", "-1h", "2 weeks", "400d"])
def test_a_timed_pause_needs_a_time(make_world, duration):
    world = make_world()
    with pytest.raises(Refusal, match="write it like 90s"):
        pause_for(world.run, duration)
    assert not world.events("paused_until")


@pytest.mark.parametrize("count", [2, 3])
def test_runs_on_one_device_take_turns_and_do_not_mistake_each_other_for_load(gpus, probed, count):
    clock, order = ScriptedClock(), []
    worlds = [probed(f"run{n}", clock=clock, idle_seconds=10, cooldown_seconds=2) for n in range(count)]

    def train(job):
        order.append(mine := next(world for world in worlds if job.folder.is_relative_to(world.root)))
        gpus.set(compute=[(os.getpid(), 900 * MB)], utilization=100)
        for _ in range(3):
            clock.sleep(1)
            assert not any(
                isinstance(other.controller.step(), Train) for other in worlds if other is not mine
            )
        gpus.set()
        return 80 + len(order)

    for world in worlds:
        world.worker.script.extend([train] * 10)
    for _ in range(20):
        # The first run is always the first to look, so without a queue it would win every time.
        any(isinstance(world.controller.step(), Train) for world in worlds)
        clock.sleep(2.1)
        if len(order) == 3 * count:
            break
    assert order == worlds * 3
    assert {event.cause for world in worlds for event in world.events("observed")} == {"turn", A}


def test_a_run_that_is_paused_or_suspended_loses_its_place(probed, leases):
    first, second = probed("first", idle_seconds=100), probed("second")
    first.controller.step()
    assert second.controller.step().cause == "turn"
    (first.root / "PAUSE").touch()
    first.controller.step()
    second.play(81)

    (first.root / "PAUSE").unlink()
    first.controller.step()
    second.wait_out_cooldown()
    assert second.controller.step().cause == "turn"
    oldest = min(leases.glob("*.turn"))
    os.utime(oldest, (0, oldest.stat().st_mtime - turns.STALE_SECONDS - 1))
    assert second.play(82)[0].outcome == "installed"


def test_the_ticket_of_a_dead_run_holds_nobody_up(probed, leases):
    (leases / f"{A}.{0:020}-1.turn").touch()
    assert step_until_round(probed().controller, limit=1).outcome == "installed"


def test_rounds_that_are_displaced_again_and_again_wait_for_longer_gaps(probed):
    clock = ScriptedClock()
    nvml = FlappingNvml(clock, 4)
    world = probed(clock=clock, nvml=nvml, idle_seconds=1, cooldown_seconds=2)
    wait_beside_flapping(world, nvml, 120)
    # After the fourth the run needs 2 s of idleness, and after the fifth more than any gap has.
    assert [found.outcome for found in world.run.history.rounds()] == ["preempted"] * 5


@pytest.mark.parametrize("seconds", [1, 60, 10**9])
def test_a_busy_or_flapping_gpu_adds_to_the_log_at_under_20_mb_a_week(probed, seconds):
    clock = ScriptedClock()
    nvml = FlappingNvml(clock, seconds)
    world = probed(clock=clock, nvml=nvml, idle_seconds=100)
    wait_beside_flapping(world, nvml, 620)
    events = world.events("observed", "observed_again")
    assert len(events) >= 2
    row_bytes = 130  # the hash, the time, the kind, and SQLite's own
    assert sum(len(event.model_dump_json()) + row_bytes for event in events) / 620 * 7 * 86_400 < 20e6

"""The real controller, probe and pynvml, on a stub driver."""

import os

import psutil
import pynvml
import pytest

from elver.ledger.errors import Refusal
from elver.trainer.decide import Wait
from elver.trainer.devices import nvml
from elver.trainer.devices.choice import choose_device
from support.gpus import HOST_PID, MB, NOT_AVAILABLE, A, B, uuid_of
from support.sharing import holding, step_until_round

UNSUPPORTED = pynvml.NVML_ERROR_NOT_SUPPORTED
DESKTOP = [(HOST_PID, 1500 * MB)]


def waits(world, condition):
    """Takes a step that must start no round, and returns the reason that `status` gives."""
    trainings = len(world.worker.trainings)
    result = world.controller.step()
    assert isinstance(result, Wait) and result.condition == condition, result
    assert len(world.worker.trainings) == trainings
    status, reason = world.run.status(), world.state.observation.detail
    assert status.state == "waiting_for_gpu" and status.detail.startswith(reason)
    return reason


@pytest.mark.parametrize(
    "facts",
    [
        {},
        {"utilization": 5},
        {"graphics": DESKTOP},
        {"graphics": [(HOST_PID, NOT_AVAILABLE)], "hidden": DESKTOP},
        {"hidden": [(0, 200 * MB)]},
        {"memory_v2_error": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND},
        {"mps_error": UNSUPPORTED, "graphics_error": UNSUPPORTED},
    ],
    ids=["empty", "at threshold", "desktop", "desktop of N/A size", "crumbs", "old driver", "fewer queries"],
)
def test_r2_an_idle_gpu_gets_a_round_whose_reservation_holds_the_reading(gpus, probed, facts):
    gpus.set(**facts)
    world = probed()
    world.play(81)
    reading = world.events("round_reserved")[0].reading
    assert (reading.device, reading.verdict, reading.utilization) == (A, "idle", facts.get("utilization", 0))


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"compute": [(HOST_PID, MB)]}, f"in use by pid {HOST_PID}"),
        ({"compute": [(HOST_PID, NOT_AVAILABLE)]}, f"in use by pid {HOST_PID}"),
        ({"compute": [(2**32 - 1, MB), (0, MB)]}, "in use by pid 0, pid 4294967295"),
        ({"compute": [(HOST_PID + n, MB) for n in range(40)]}, "and 37 more"),
        ({"mps": [(HOST_PID, MB)]}, f"in use by pid {HOST_PID}"),
        ({"utilization": 6}, "6% busy, above max_utilization = 5"),
        ({"graphics": DESKTOP, "utilization": 40}, "40% busy"),
        ({"hidden": [(0, 3000 * MB)]}, "3000 MB in use by processes that cannot be seen"),
    ],
    ids=["process", "N/A size", "odd PIDs", "crowd", "MPS", "load", "active desktop", "hidden PIDs"],
)
def test_r2_a_busy_gpu_gets_no_round_until_it_is_free(gpus, probed, facts, reason):
    gpus.set(**facts)
    world = probed()
    assert reason in waits(world, "busy")
    gpus.set()
    assert world.play(81)[0].outcome == "installed"


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"error": pynvml.NVML_ERROR_GPU_IS_LOST}, "GPU is lost"),
        ({"init_error": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}, "version mismatch"),
        ({"compute_error": pynvml.NVML_ERROR_NO_PERMISSION}, "Insufficient Permissions"),
        ({"compute_error": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND}, "driver is too old"),
        ({"mps_error": pynvml.NVML_ERROR_UNKNOWN}, "Unknown Error"),
        ({"error": 4242}, "stub error"),
        ({"utilization": 101}, "odd utilization"),
        ({"hidden": [(0, 2**40)]}, "more memory in use than there is"),
        ({"serial": 9}, "no GPU with that UUID"),
        ({"mig": 1}, "MIG is on"),
        ({"compute_error": UNSUPPORTED}, "WSL2"),
        ({"utilization_error": UNSUPPORTED}, "WSL2"),
        ({"memory_error": UNSUPPORTED, "memory_v2_error": UNSUPPORTED}, "idleness cannot be judged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_r2_an_error_or_odd_reading_is_unknown_and_starts_no_round(gpus, probed, facts, reason):
    gpus.set(**facts)
    world = probed()
    assert reason in waits(world, "unknown")
    gpus.set()
    assert world.play(81)[0].outcome == "installed"


def helpers():
    found = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return {child.pid for child in found if child.cmdline()[-1].endswith("nvml_process")}


def test_r2_a_hanging_driver_is_unknown_and_is_left_alone_for_a_while(gpus, probed, monkeypatch):
    world = probed(idle_seconds=5)
    waits(world, "idle")
    with monkeypatch.context() as patch:
        patch.setattr(nvml, "ANSWER_SECONDS", 0.2)
        patch.setattr(nvml, "REST_SECONDS", 600)
        gpus.set(hang=1)
        assert "did not answer in time" in waits(world, "unknown")
        gpus.set()
        assert "did not answer in time" in waits(world, "unknown")
    monkeypatch.setattr(nvml, "REST_SECONDS", 0)
    assert step_until_round(world.controller, 10_000).outcome == "installed"


def test_one_process_asks_nvml_until_it_dies_or_an_error_lasts(gpus, probed, monkeypatch):
    others, world = helpers(), probed(idle_seconds=5)
    waits(world, "idle")
    (first,) = helpers() - others
    gpus.set(error=pynvml.NVML_ERROR_UNINITIALIZED)
    waits(world, "unknown")
    assert helpers() - others == {first}
    monkeypatch.setattr(nvml, "RESTART_SECONDS", 0)
    waits(world, "unknown")
    gpus.set()
    waits(world, "idle")
    (second,) = helpers() - others - {first}
    psutil.Process(second).kill()
    assert "died" in waits(world, "unknown")
    waits(world, "idle")


def test_status_names_the_process_on_the_gpu(gpus, probed):
    gpus.set(compute=[(os.getpid(), MB)])
    me = psutil.Process()
    assert f"{me.name()} (pid {me.pid}, {me.username()})" in waits(probed(), "busy")


@pytest.mark.parametrize("rule", ["flock", "fl*", str(HOST_PID)])
def test_an_ignored_resident_blocks_only_when_it_works_or_has_company(gpus, probed, tmp_path, rule):
    with holding("flock", tmp_path / "resident") as process:
        resident = (HOST_PID if rule.isdigit() else process.pid, 4000 * MB)
        world = probed(ignore_processes=[rule])
        gpus.set(compute=[resident, (HOST_PID + 1, MB)])
        assert waits(world, "busy").endswith(f"in use by pid {HOST_PID + 1}")
        gpus.set(compute=[resident], utilization=60)
        assert "60% busy" in waits(world, "busy")
        gpus.set(compute=[resident])
        assert world.play(81)[0].outcome == "installed"


def test_idleness_must_last_and_any_use_starts_the_count_again(gpus, probed):
    world = probed(idle_seconds=10)
    for facts in [{}] * 9 + [{"utilization": 50}] + [{}] * 10:
        gpus.set(**facts)
        waits(world, "busy" if facts else "idle")
        world.clock.sleep(1)
    assert world.play(81)[0].outcome == "installed"


def test_time_in_which_nobody_looked_is_not_idleness(probed):
    world = probed(idle_seconds=10)
    waits(world, "idle")
    world.clock.sleep(3600)
    assert "once it has been for 10 s" in waits(world, "idle")


def test_the_last_rounds_load_does_not_restart_the_count_but_lasting_load_does(gpus, probed):
    world = probed(idle_seconds=10, cooldown_seconds=2)
    for lasts_seconds, then_waits in ((0, False), (2, True)):
        step_until_round(world.controller)
        gpus.set(utilization=90)
        world.wait_out_cooldown()
        assert "the last round may still show" in waits(world, "busy")
        world.clock.sleep(lasts_seconds)
        waits(world, "busy")
        gpus.set()
        assert isinstance(world.controller.step(), Wait) == then_waits


def test_of_two_gpus_the_idle_one_is_picked_by_uuid_whatever_its_index(gpus, probed, leases):
    world = probed(device=[A, B])
    busy = {"compute": [(HOST_PID, MB)]}
    gpus.set(0, **busy)
    world.play(81)
    gpus.set(0, serial=2, **busy)  # as after a reboot
    gpus.set(1, serial=1)
    world.play(82)
    assert [(job.device, job.lease) for job in world.worker.trainings] == [
        (B, leases / f"{B}.lock"),
        (A, leases / f"{A}.lock"),
    ]
    gpus.set(1, serial=1, error=pynvml.NVML_ERROR_GPU_IS_LOST)
    world.wait_out_cooldown()
    assert waits(world, "busy") == f"{A} is unknown: NVML: GPU is lost; {B} is in use by pid {HOST_PID}"


@pytest.mark.parametrize(("request_", "device"), [("auto", A), ("1", B), (B, B), ("cpu", "cpu")])
def test_a_device_is_chosen_by_index_or_uuid_and_kept_by_uuid(gpus, request_, device):
    assert choose_device(request_)[0] == device


@pytest.mark.parametrize("request_", ["2", uuid_of(3), "cuda"])
def test_an_unknown_device_is_refused_with_the_known_ones(gpus, request_):
    with pytest.raises(Refusal, match=f"0 = {A}, 1 = {B}"):
        choose_device(request_)


def test_auto_takes_the_cpu_without_a_driver_but_not_with_a_broken_one(gpus):
    gpus.set(init_error=pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    assert choose_device("auto") == ("cpu", "the CPU, because this machine has no NVIDIA GPU")
    gpus.set(init_error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    with pytest.raises(Refusal, match="fix the driver"):
        choose_device("auto")

"""`elver doctor` answers "why is it not training?", and `elver service` prints a unit that systemd takes."""

import json
import os
import shutil
import subprocess

import pynvml
import pytest

from elver.trainer.commands import device_checks, doctor, machine_checks
from elver.trainer.commands.rollback import rollback
from elver.trainer.commands.service import service_unit
from elver.trainer.devices.sensors import Sensors
from elver.trainer.files import locks
from elver.trainer.worker.messages import Failure
from support.gpus import HOST_PID, MB, A, B
from support.real import elver
from support.sharing import LAUNCH, holding


@pytest.fixture
def running(probed, monkeypatch):
    """Starts runs whose controller counts as alive, beside a torch that can use the GPU."""
    monkeypatch.setattr(machine_checks, "_ASK_TORCH", """print('["2.6.0", "12.4", true]')""")
    held = []

    def start(**settings):
        world = probed(**settings)
        held.append(locks.acquire(world.run.controller_lock))
        return world

    yield start
    for descriptor in held:
        os.close(descriptor)


def why(world):
    return doctor.why_not_training(doctor.examine_run(world.run))


@pytest.mark.parametrize(
    ("facts", "verdict", "detail", "advice"),
    [
        ({"compute": [(os.getpid(), MB)]}, "waiting", "(pid ", "ignore_processes"),
        ({"hidden": [(0, 900 * MB)]}, "waiting", "900 MB", "nvidia-smi"),
        ({"utilization": 50}, "waiting", "50% busy", "max_utilization"),
        ({"mig": 1}, "problem", "MIG is on", "no round starts"),
        ({"init_error": pynvml.NVML_ERROR_DRIVER_NOT_LOADED}, "problem", "Driver Not Loaded", "nvidia-smi"),
    ],
    ids=["process", "hidden", "load", "MIG", "no driver"],
)
def test_doctor_names_what_is_on_the_gpu_and_what_to_do(gpus, running, facts, verdict, detail, advice):
    gpus.set(**facts)
    found = why(running())
    assert found.verdict == verdict and detail in found.detail and advice in found.advice


def test_doctor_names_the_foreground_command(running):
    world = running()
    with holding(*LAUNCH, "exec", "--run", world.root) as command:
        assert f"(pid {command.pid}," in why(world).detail


def test_one_idle_gpu_of_two_is_enough(gpus, running):
    gpus.set(compute=[(HOST_PID, MB)])
    assert why(running(device=[A, B])) is None


def test_a_torch_without_cuda_is_a_problem_for_a_gpu_run(running, monkeypatch):
    world = running()
    monkeypatch.setattr(machine_checks, "_ASK_TORCH", """print('["2.6.0+cpu", null, false]')""")
    assert why(world).detail == "torch 2.6.0+cpu, built without CUDA, cannot use the GPU"


def test_the_runs_own_round_is_no_blocker(gpus, running):
    world, answers = running(), []

    def train(job):
        with holding("flock", job.lease):
            answers.append(why(world))
        return 81

    world.play(train)
    assert answers == [None]


def test_nor_is_a_round_that_starts_while_doctor_looks(gpus, running, monkeypatch):
    world = running()

    class Slow(Sensors):
        def read(self, *arguments):
            world.play(81)
            world.wait_out_cooldown()
            gpus.set(compute=[(HOST_PID, MB)])
            return super().read(*arguments)

    monkeypatch.setattr(device_checks, "Sensors", Slow)
    assert not [found for found in doctor.examine_run(world.run) if found.topic == A]


def test_a_plateau_is_explained_and_is_no_problem(running):
    world = running(patience=1)
    world.play(80, 80)
    found = why(world)
    assert found.verdict == "waiting" and "plateau" in found.detail and "add training data" in found.advice


def test_a_pause_after_a_rollback_is_no_problem_but_one_after_a_failure_is(running):
    world = running()
    world.play(81)
    rollback(world.run, world.worker)
    found = why(world)
    assert (found.verdict, found.advice) == ("waiting", f"elver resume {world.root}")
    assert "paused after a rollback" in found.detail

    failed = running(name="failed")
    failed.play(Failure(reason="crashed", detail="it broke"))
    assert why(failed).verdict == "problem" and "it broke" in why(failed).detail


def test_the_command_says_that_no_controller_runs_and_fails_on_an_edited_config(probed):
    world = probed(device="cpu", max_utilization=100)
    assert "Why it is not training: no controller is running" in elver("doctor", world.root).stdout
    with world.run.config_path.open("a") as config:
        config.write("seed = 7\n")
    result = elver("doctor", world.root, "--json", check=False)
    assert result.returncode == 1 and json.loads(result.stdout)["why_not_training"]["topic"] == "config"


def test_a_lease_folder_that_cannot_be_made_is_a_problem(gpus, tmp_path):
    (tmp_path / "file").touch()
    found = doctor.why_not_training(machine_checks.examine_machine(tmp_path / "file/leases", needs_gpu=False))
    assert (found.topic, found.verdict) == ("leases", "problem")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("run", "run"),
        ("my run 100%h ${HOME} $x", "my run 100%%h $${HOME} $$x"),
        ("é\\'\"; b", "é\\\\'\\\"; b"),
    ],
)
def test_systemd_accepts_the_unit_whatever_the_path(tmp_path, name, written):
    unit = tmp_path / "elver.service"
    unit.write_text(service_unit(tmp_path / name))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr
    assert f' run "{tmp_path}/{written}"\n' in unit.read_text()

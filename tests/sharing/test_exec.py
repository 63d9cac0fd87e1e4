"""`elver exec`, with no controller running."""

import os
import signal
import subprocess
import sys

import pytest

from elver.trainer.devices import lease
from elver.trainer.files import locks
from elver.trainer.run import Run
from support.gpus import A, B
from support.real import ELVER, wait_until
from support.sharing import LAUNCH, flock_succeeds, holding, started


@pytest.fixture
def execute(leases):
    return [*LAUNCH, "exec", "--lease-dir", leases]


def finished(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("entry", [LAUNCH, ELVER], ids=["quick", "typer"])
def test_streams_arguments_and_exit_status_pass_through(leases, entry):
    script = 'cat; echo "$@" >&2; exit 7'
    arguments = ["exec", f"--lease-dir={leases}", "--", "sh", "-c", script, "sh", "--run", "a b", "--", "-h"]
    result = finished(*entry, *arguments, input="in")
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", "--run a b -- -h\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGKILL])
def test_a_signal_reaches_the_command_and_its_death_frees_the_lease(execute, leases, number):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    with holding(*execute) as command:
        signal.signal(signal.SIGINT, before)
        command.send_signal(number)
        assert command.wait(60) == -number
    assert flock_succeeds(leases / "cpu.lock")


@pytest.mark.parametrize("busy", ["cpu.lock", "cpu.round"])
def test_the_command_starts_only_once_the_device_is_really_free(execute, leases, tmp_path, busy):
    held = locks.acquire(leases / busy)
    with started(*execute, "touch", tmp_path / "ran") as command:
        wait_until(lambda: lease.is_wanted(leases, "cpu"))
        with pytest.raises(subprocess.TimeoutExpired):
            command.wait(0.3)
        assert not (tmp_path / "ran").exists()
        os.close(held)
        assert command.wait(60) == 0 and (tmp_path / "ran").exists()


def test_a_long_wait_is_explained_and_can_be_interrupted(execute, leases):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with holding("flock", leases / "cpu.lock"), started(*execute, "true") as command:
        signal.signal(signal.SIGINT, before)
        assert command.stderr.readline() == f"elver: waiting for {leases}/cpu.lock\n"
        command.send_signal(signal.SIGINT)
        assert (command.wait(60), command.stderr.read()) == (-signal.SIGINT, "")
    assert not lease.is_wanted(leases, "cpu")


def test_several_commands_run_at_once_and_rounds_wait_for_the_last(execute, probed):
    world = probed()
    with holding(*execute) as first:
        with holding(*execute, "--", *execute):
            assert world.controller.step().condition == "busy"
        world.clock.sleep(11)
        assert world.controller.step().condition == "busy"
        assert f"asked for {A}: cat (pid {first.pid}" in world.run.status().detail
    assert world.play(81)[0].outcome == "installed"


def test_asking_for_one_gpu_leaves_the_other_to_rounds(execute, probed):
    world = probed(device=[A, B])
    with holding(*execute, "--device", "0"):
        world.play(81)
    with holding(*LAUNCH, "exec", "--run", world.root):
        world.wait_out_cooldown()
        assert world.controller.step().condition == "busy"
    assert [job.device for job in world.worker.trainings] == [B]


def test_a_script_that_uses_low_descriptors_keeps_the_lease(execute, leases):
    script = f"exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; flock --nonblock {leases}/cpu.lock true"
    assert finished(*execute, "sh", "-c", script).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["no-such-program"], 127, "command not found"),
        (["./plain"], 126, "cannot be executed"),
        (["./garbage"], 126, "Exec format error"),
        (["--run", "nowhere", "true"], 1, "not a run folder"),
        (["--lease-dir", "plain", "true"], 1, "cannot ask for the device"),
        (["--"], 2, "COMMAND"),
        (["--wrong", "true"], 2, "--wrong"),
    ],
)
def test_a_mistake_gets_one_message_and_a_shells_exit_status(execute, tmp_path, arguments, status, message):
    (tmp_path / "plain").touch()
    (tmp_path / "garbage").write_bytes(b"\0")
    (tmp_path / "garbage").chmod(0o755)
    result = finished(*execute, *arguments, cwd=tmp_path)
    assert result.returncode == status and message in result.stderr and "Traceback" not in result.stderr


def test_exec_loads_no_third_party_library(execute):
    report = finished(sys.executable, "-X", "importtime", *execute[1:], "true").stderr
    loaded = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "elver.trainer.foreground" in loaded
    assert not loaded & {"pydantic", "psutil", "typer", "filelock", "sqlite3", "torch"}


def test_r3_a_fit_under_exec_does_not_wait_for_itself(tiny_run):
    result = finished(*LAUNCH, "exec", "--run", tiny_run, "--", *LAUNCH, "fit", tiny_run, "--epochs", "1")
    with Run(tiny_run) as run:
        trials = [record for record in run.history.log.records() if getattr(record.event, "trial", None)]
    assert trials, result.stderr


def test_a_script_can_back_up_a_run_whose_fit_waits_for_the_scripts_device(execute, probed, leases, tmp_path):
    root = probed(device="cpu").root
    script = ["sh", "-c", 'echo ready; read line; exec "$@"', "sh", *ELVER, "backup", root, tmp_path / "copy"]
    with started(*execute, *script) as command:
        assert command.stdout.readline() == "ready\n"
        with started(*ELVER, "fit", root) as fit:
            wait_until(lambda: locks.is_held(lease.want_path(leases, "cpu")))
            fit.send_signal(signal.SIGSTOP)  # with whatever it holds while it waits
            _, complaint = command.communicate("\n", timeout=60)
    assert command.returncode == 0 and (tmp_path / "copy" / "ledger.db").exists(), complaint

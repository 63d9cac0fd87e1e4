"""Ctrl-C and SIGTERM end the real commands cleanly, in the middle of training."""

import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from elver.trainer.clock import Clock
from elver.trainer.commands.verify import verify
from elver.trainer.files import disk, locks
from elver.trainer.run import Run
from support.desk import done, edit_config, read_json
from support.real import ELVER, elver, wait_until
from support.world import World

signals = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])


@contextmanager
def training(root, name, *arguments):
    """The command, and its worker held still, so that the training cannot end by itself."""
    command = [*ELVER, name, root, *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        parent, family = psutil.Process(process.pid), []
        try:
            workers = wait_until(lambda: [job for child in parent.children() for job in child.children()])
            workers[0].suspend()
            family = parent.children(recursive=True)
            yield process
            wait_until(lambda: not any(map(is_alive, family)))
        finally:
            process.kill()
            for member in filter(is_alive, family):
                member.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def interrupt(process, number):
    # To the group, as a terminal does.
    os.killpg(process.pid, number)
    output = process.communicate(timeout=120)[0]
    assert "Traceback" not in output
    return process.returncode, output


def assert_clean(root):
    with Run(root) as run:
        report, status = verify(run), run.status()
        (ending,) = run.history.log.events_of(["preempted"])
    assert (report.ok, report.open, ending.reason) == (True, None, "signal")
    assert status.state == read_json(root / "status.json")["state"] == "stopped"
    assert disk.sha256(root / "model/model.safetensors") == status.installed_sha256
    assert not locks.is_held(root / "leases/cpu.lock")


@signals
def test_a_signal_ends_run_with_its_round_closed(tiny_run, number):
    edit_config(tiny_run, slice_seconds=3600, fraction=0.25)
    done(World(tiny_run, Clock()), "reconfigure")
    with training(tiny_run, "run") as process:
        code, output = interrupt(process, number)
    assert code == 0 and "round 0 preempted" in output
    assert_clean(tiny_run)


@signals
def test_a_signal_ends_fit_with_a_failure_and_the_weights_unchanged(tiny_run, number):
    with training(tiny_run, "fit", "--epochs", "1000") as process:
        code, output = interrupt(process, number)
    assert code == 1 and "interrupted; the weights are unchanged" in output
    assert_clean(tiny_run)


def test_r1_a_second_run_names_the_first_which_stop_then_ends(tiny_run):
    (tiny_run / "PAUSE").touch()
    with subprocess.Popen([*ELVER, "run", tiny_run], stdout=subprocess.PIPE, text=True) as first:
        try:
            assert "asks to pause" in first.stdout.readline()
            head = (tiny_run / "ledger.head").read_bytes()
            second = elver("run", tiny_run, check=False)
            assert second.returncode == 1 and f"has a controller (pid {first.pid})" in second.stderr
            assert (tiny_run / "ledger.head").read_bytes() == head
            (tiny_run / "STOP").touch()
            assert first.wait(120) == 0
        finally:
            first.kill()


def test_r11_fit_refuses_a_changed_dev_file_and_logs_nothing(tiny_run):
    head = (tiny_run / "ledger.head").read_bytes()
    (tiny_run / "dev.conllu").write_text("")
    answer = elver("fit", tiny_run, check=False)
    assert answer.returncode == 1 and "dev.conllu has changed" in answer.stderr
    assert (tiny_run / "ledger.head").read_bytes() == head

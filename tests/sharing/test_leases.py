"""Leases, with real processes, other users and flock(1)."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from elver.trainer.devices import lease
from elver.trainer.files import locks
from elver.trainer.foreground import claim
from elver.trainer.run import Run
from support.gpus import A
from support.real import ELVER, wait_until
from support.sharing import LAUNCH, flock_succeeds, holding, started

NOBODY = 65534
# It loads Elver first, since the other user may not be able to read this Python.
AS_NOBODY = f"""
import os, sys
from pathlib import Path
from elver.cli import exec_command, launch, output
from elver.trainer.devices import lease
import warnings
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY}), os.umask(0o077), os.chdir("/")
"""


@pytest.fixture
def public_leases():
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder) / "leases"


def as_nobody(code):
    return [sys.executable, "-P", "-c", AS_NOBODY + code]


@pytest.mark.parametrize("mode", ["--exclusive", "--shared"])
def test_r2_a_lease_held_with_flock_keeps_rounds_off_and_status_names_the_holder(probed, leases, mode):
    world = probed()
    with holding("flock", mode, leases / f"{A}.lock") as holder:
        assert world.controller.step().condition == "busy"
        assert f"{A}.lock: flock (pid {holder.pid}" in world.run.status().detail
    assert not world.worker.trainings
    assert world.play(81)[0].outcome == "installed"


def test_r3_the_probe_has_released_the_lease_when_the_worker_starts(probed):
    free = []
    probed().play(lambda job: free.append(flock_succeeds(job.lease)) or 81)
    assert free == [True]


def test_r3_a_lease_lasts_until_the_last_child_has_exited(leases):
    path = leases / "cpu.lock"
    code = (
        "import os, sys, pathlib; from elver.trainer.devices.lease import take_lease\n"
        "assert take_lease(pathlib.Path(sys.argv[1])); os.fork() or sys.stdin.read()"
    )
    with started(sys.executable, "-c", code, path) as parent:
        assert parent.wait(60) == 0
        assert not flock_succeeds(path, "--shared")
        parent.stdin.close()
        wait_until(lambda: flock_succeeds(path))


def test_r3_the_worker_holds_the_lease_until_it_has_exited_even_if_the_controller_dies(tiny_run):
    path = tiny_run / "leases" / "cpu.lock"
    with started(*ELVER, "run", tiny_run) as controller:

        def frozen_worker():
            for process in locks.holders(path):
                if process.pid != controller.pid:
                    process.suspend()
                    return process

        wait_until(path.exists)
        worker = wait_until(frozen_worker)
        try:
            # Until each thread has stopped, one of them may yet see the controller die.
            threads = Path(f"/proc/{worker.pid}/task")
            wait_until(lambda: all("T (stopped)" in file.read_text() for file in threads.glob("*/status")))
            controller.kill()
            controller.wait()
            assert not flock_succeeds(path, "--shared")
        finally:
            worker.send_signal(signal.SIGCONT)
        wait_until(lambda: flock_succeeds(path) and flock_succeeds(tiny_run / "worker.lock"))
    with Run(tiny_run) as run:
        assert run.state().attempt


def test_r3_another_user_contends_for_a_lease_whoever_made_it(public_leases):
    path = public_leases / "cpu.lock"
    take = as_nobody(f"sys.exit(0 if lease.take_lease(Path('{path}')) else 3)")
    assert not lease.is_leased(path)
    with holding("flock", path):
        assert subprocess.run(take).returncode == 3
    assert subprocess.run(take).returncode == 0
    # Deleting a held lease would admit a second holder.
    assert subprocess.run(["rm", "-f", path], user=NOBODY, capture_output=True).returncode == 1


def test_another_users_exec_makes_files_that_everyone_can_use_and_keeps_rounds_off(probed, public_leases):
    command = [*as_nobody("launch.main()"), "exec", "--lease-dir", public_leases, "--"]
    with holding(*command) as foreground:
        assert public_leases.stat().st_mode & 0o7777 == 0o1777
        assert {path.stat().st_mode & 0o777 for path in public_leases.iterdir()} == {0o644}
        world = probed(lease_dir=str(public_leases))
        assert world.controller.step().condition == "busy"
        assert f"pid {foreground.pid}" in world.run.status().detail
    world.play(81)
    with holding(*command):  # now on files that the run has made
        assert not flock_succeeds(public_leases / f"{A}.lock")


def test_r2_a_lease_that_cannot_be_opened_is_unknown(probed, leases, tmp_path):
    (leases / f"{A}.lock").symlink_to(tmp_path / "elsewhere")
    assert probed().controller.step().condition == "unknown"
    assert not (tmp_path / "elsewhere").exists()


def test_r3_foreground_work_shares_the_lease_and_gives_it_back(leases):
    path = leases / "cpu.lock"
    with claim(lease_dir=leases), holding(*LAUNCH, "exec", "--lease-dir", leases):
        assert flock_succeeds(path, "--shared") and not flock_succeeds(path)
        assert lease.held_by_caller(path)
    assert flock_succeeds(path) and not lease.is_wanted(leases, "cpu") and not lease.held_by_caller(path)


def test_a_lease_in_use_never_looks_old_to_a_cleaner(leases):
    if os.statvfs(leases).f_flag & os.ST_NOATIME:
        pytest.skip("the volume records no reads")
    (path := leases / "cpu.lock").touch()
    os.utime(path, (0, 0))
    assert not lease.is_leased(path) and path.stat().st_atime > 0

"""Real training "on" a stub GPU gives way. One run goes through all of it, since loading torch is slow."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from elver.projections.retention import STATE_FILE
from elver.trainer.commands.markers import resume
from elver.trainer.commands.reconfigure import reconfigure
from elver.trainer.decide import Stop
from elver.trainer.devices import lease, nvml, processes
from elver.trainer.files import folders
from elver.trainer.worker import client
from elver.trainer.worker import messages as msg
from support.gpus import HOST_PID, MB, A, StubGpus
from support.sharing import (
    LAUNCH,
    WORKER_BYTES,
    flock_succeeds,
    holding,
    started,
    step_until_round,
    stub_gpu_controller,
)

RESIDENT, STRANGER = HOST_PID + 1, HOST_PID + 2
WORKER_SHOWN = {
    "visible": lambda pid: {"compute": [(pid, WORKER_BYTES)]},
    "host PID": lambda pid: {"compute": [(HOST_PID, WORKER_BYTES)]},
    "PID 0": lambda pid: {"compute": [(0, WORKER_BYTES)]},
    "hidden": lambda pid: {"hidden": [(pid, WORKER_BYTES)]},
}


@pytest.fixture(scope="module")
def long_lived(stub_library, tiny_template, tmp_path_factory):
    folder = tmp_path_factory.mktemp("preemption")
    gpus, root = StubGpus(stub_library, folder / "gpus"), shutil.copytree(tiny_template, folder / "run")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in gpus.environment.items():
            patch.setenv(name, value)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        patch.setattr(client, "SERVER_MODULE", "support.troublesome_server")
        config = (root / "elver.toml").read_text().replace('device = "cpu"', f'device = "{A}"')
        (root / "elver.toml").write_text(f'{config}ignore_processes = ["{RESIDENT}"]\npatience = 1000\n')
        with stub_gpu_controller(root, gpus, before=reconfigure) as (controller, worker):
            yield SimpleNamespace(controller=controller, worker=worker, gpus=gpus, run=controller.run)


@pytest.fixture
def rig(long_lived):
    long_lived.worker.as_usual()
    long_lived.gpus.set()
    (long_lived.run.root / "out-of-memory").unlink(missing_ok=True)
    resume(long_lived.run)
    long_lived.leases = long_lived.run.root / "leases"
    return long_lived


def next_round(rig):
    return step_until_round(rig.controller, limit=200)


def preempted_by(rig, intrude, when=lambda job: True):
    """Runs a round that cannot finish first, because its worker is frozen when the intruder comes."""
    before, frozen = rig.run.state(), []

    def during(job):
        if not frozen and when(job):
            frozen.append(rig.worker.job_pid)
            os.kill(frozen[0], signal.SIGSTOP)
            intrude()

    rig.worker.during = during
    summary, after = next_round(rig), rig.run.state()
    assert summary.outcome == "preempted", summary
    assert not any(map(psutil.pid_exists, [*frozen, *children(rig)]))
    assert flock_succeeds(rig.run.worker_lock) and flock_succeeds(rig.leases / f"{A}.lock", "--shared")
    assert not after.pace.pause and after.installed == before.installed
    assert after.pace.reject_streak == before.pace.reject_streak
    return summary


def children(rig):
    return list(map(int, (rig.run.root / "children").read_text().split()))


@pytest.mark.parametrize(
    ("facts", "reason", "detail"),
    [
        ({"compute": [(STRANGER, MB)]}, "busy", f"in use by pid {STRANGER}"),
        ({"mps": [(STRANGER, MB)]}, "busy", f"in use by pid {STRANGER}"),
        ({"hidden": [(0, 400 * MB)]}, "busy", "grew by 400 MB"),
        ({"compute": [(RESIDENT, 400 * MB)]}, "busy", "grew by 400 MB"),
        ({"error": pynvml.NVML_ERROR_GPU_IS_LOST}, "unknown", "GPU is lost"),
    ],
    ids=["process", "MPS", "memory", "ignored process grows", "error"],
)
def test_anything_new_on_the_gpu_ends_the_round_and_its_whole_tree(rig, facts, reason, detail):
    summary = preempted_by(rig, lambda: rig.gpus.set(**facts))
    assert summary.reason == reason and detail in summary.detail


def test_a_driver_that_hangs_ends_the_round(rig, monkeypatch):
    def hang():
        monkeypatch.setattr(nvml, "ANSWER_SECONDS", 0.2)
        rig.gpus.set(hang=1)

    monkeypatch.setattr(nvml, "REST_SECONDS", 600)
    assert preempted_by(rig, hang).reason == "unknown"
    monkeypatch.undo()
    monkeypatch.setattr(nvml, "REST_SECONDS", 0)
    rig.gpus.set()
    assert preempted_by(rig, (rig.run.root / "PAUSE").touch).reason == "pause"


@pytest.mark.parametrize("shown", WORKER_SHOWN)
def test_the_worker_is_never_its_own_intruder_and_leaves_no_children(rig, monkeypatch, shown):
    monkeypatch.setattr(processes, "shares_host_pids", lambda: shown == "visible")
    rig.worker.shown_as = WORKER_SHOWN[shown]
    assert next_round(rig).outcome in ("installed", "held", "rejected")
    assert len(children(rig)) == 2 and not any(map(psutil.pid_exists, children(rig)))


@pytest.mark.parametrize(
    ("shown", "facts"),
    [
        ("host PID", {"compute": [(STRANGER, MB)]}),
        ("PID 0", {"compute": [(0, MB)]}),
        ("hidden", {"hidden": [(0, 2000 * MB)]}),
    ],
)
def test_an_intruder_is_seen_in_a_container(rig, monkeypatch, shown, facts):
    monkeypatch.setattr(processes, "shares_host_pids", lambda: False)
    rig.worker.shown_as = WORKER_SHOWN[shown]
    assert preempted_by(rig, lambda: rig.gpus.set(**facts)).reason == "busy"


@pytest.mark.parametrize("marker", ["PAUSE", "STOP", "leases/PAUSE"])
def test_r5_a_marker_ends_the_round(rig, marker):
    path = rig.run.root / marker
    assert preempted_by(rig, path.touch).reason == path.name.lower()
    assert isinstance(rig.controller.step(), Stop) == (marker == "STOP")
    path.unlink()


def test_exec_ends_the_round_and_starts_once_the_worker_is_gone_not_once_the_round_is_logged(
    rig, monkeypatch
):
    with ExitStack() as stack:
        commands, statuses = [], []

        def ask():
            gone = f"! test -e /proc/{rig.worker.job_pid}"
            commands.append(
                stack.enter_context(started(*LAUNCH, "exec", "--run", rig.run.root, "sh", "-c", gone))
            )

        def slow_disk(run, state, real=folders.saved_working_state):
            commands[0].wait(60)
            statuses.append(flock_succeeds(lease.round_path(rig.leases, A)))
            return real(run, state)

        monkeypatch.setattr(folders, "saved_working_state", slow_disk)
        assert preempted_by(rig, ask).reason == "wanted"
        assert commands[0].wait(60) == 0 and statuses == [True]


def test_state_saved_before_a_preemption_is_whole_and_the_next_round_resumes_it(rig):
    rig.worker.changes = {"checkpoint_seconds": 0}
    summary = preempted_by(
        rig,
        lambda: rig.gpus.set(compute=[(STRANGER, MB)]),
        when=lambda job: (job.folder / STATE_FILE).exists(),
    )
    working = rig.run.state().learning.working
    assert working.round == summary.index
    rig.worker.as_usual()
    rig.gpus.set()
    start = rig.run.history.log.head()
    next_round(rig)
    trials = [
        record.event.trial for record in rig.run.history.log.records(start) if hasattr(record.event, "trial")
    ]
    assert trials[-1].resumed_state_sha256 == working.sha256


@pytest.mark.parametrize(
    ("facts", "outcome"),
    [
        ({"compute": [(STRANGER, MB)]}, "preempted"),
        ({"compute": [(RESIDENT, 9000 * MB)]}, "preempted"),
        ({}, "failed"),
    ],
    ids=["stranger", "ignored process", "nobody"],
)
def test_running_out_of_memory_is_a_failure_only_if_nobody_else_took_it(rig, monkeypatch, facts, outcome):
    def then_seen(*arguments, real=rig.worker.run):
        result = real(*arguments)
        if isinstance(result, msg.Failure):
            rig.gpus.set(**facts)  # too late for the watch to see it
        return result

    monkeypatch.setattr(rig.worker, "run", then_seen)
    (rig.run.root / "out-of-memory").touch()
    assert next_round(rig).outcome == outcome
    assert bool(rig.run.state().pace.pause) == (outcome == "failed")


def test_r3_losing_the_race_for_the_lease_defers_the_round(rig, monkeypatch):
    def race(*arguments, real=rig.worker.run):
        with holding("flock", rig.leases / f"{A}.lock"):
            return real(*arguments)

    before = rig.run.state()
    monkeypatch.setattr(rig.worker, "run", race)
    summary, after = next_round(rig), rig.run.state()
    assert (summary.outcome, summary.candidate_sha256) == ("deferred", None)
    assert not after.pace.pause and after.pace.reject_streak == before.pace.reject_streak


def test_a_round_runs_at_low_priority_under_an_exclusive_lease(rig):
    seen = []

    def look():
        worker = psutil.Process(rig.worker.job_pid)
        seen.extend(
            [worker.nice(), worker.ionice().value, flock_succeeds(rig.leases / f"{A}.lock", "--shared")]
        )
        (rig.run.root / "PAUSE").touch()

    rig.worker.changes = {"low_priority": True}
    preempted_by(rig, look)
    assert seen == [min(os.nice(0) + 10, 19), 7, False]


def test_a_round_displaced_before_its_worker_exists_does_not_cost_the_loaded_server(rig, monkeypatch):
    def displaced(job, watch, *rest, real=rig.worker.run):
        def at_once():
            raise client.Interrupted("busy", "taken")

        return real(job, at_once if isinstance(job, msg.Train) else watch, *rest)

    preempted_by(rig, lambda: rig.gpus.set(compute=[(STRANGER, MB)]))
    rig.gpus.set()
    server = rig.worker.pids()
    monkeypatch.setattr(rig.worker, "run", displaced)
    assert next_round(rig).outcome == "preempted"
    assert rig.worker.pids() == server and flock_succeeds(rig.leases / f"{A}.lock")

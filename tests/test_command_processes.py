"""A command under the real worker: its budgets, its locks, and what becomes of its processes."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from elver.ledger.policy import Policy
from elver.ledger.values import Reading
from elver.trainer.commands.fit import fit
from elver.trainer.commands.verify import verify
from elver.trainer.controller import Controller
from elver.trainer.devices import cpu, lease, processes
from elver.trainer.devices.gpu import Intruders
from elver.trainer.devices.nvml import GpuProcess, Sample
from elver.trainer.devices.probe import Probe
from elver.trainer.files import disk, locks
from elver.trainer.run import Run
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Worker, unwatched
from support.command_run import CommandWorld, init_levels_run, level_of, make_trouble
from support.gpus import HOST_PID, MB, A
from support.real import ELVER, wait_until
from support.sharing import SkippingClock, flock_succeeds, started, step_until_round

# The trainer, a child, and an orphan in a session of its own that has closed the locks.
FAMILY = """
family() {
    sleep 600 & child=$!
    orphan=$(setsid bash -c 'for n in {10..40}; do eval "exec $n<&-"; done; sleep 600 >/dev/null & echo $!')
    echo $$ $child $orphan >pids.new; mv pids.new pids
}
"""
HANG = FAMILY + "before_train() { family; exec sleep 600; }"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return init_levels_run(tmp_path_factory.mktemp("levels") / "run")


@pytest.fixture
def root(template, tmp_path):
    return shutil.copytree(template, tmp_path / "run")


def family_in(root):
    return [int(pid) for pid in (root / "pids").read_text().split()]


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class MeddledWorker(Worker):
    """Calls `during` many times a second, and can shorten the budgets of a training job."""

    def __init__(self, lock):
        super().__init__(lock)
        self.during, self.changes = lambda: None, lambda job: job

    def run(self, job, watch, *rest):
        job = self.changes(job) if job.kind == "train" else job
        return super().run(job, lambda: (self.during(), watch()), *rest)


@contextmanager
def controller_of(root):
    with (
        Run(root, SkippingClock()) as run,
        MeddledWorker(run.worker_lock) as worker,
        Probe(worker, run.clock) as probe,
    ):
        controller = Controller(run, probe, worker)
        controller.start()
        yield controller, worker


def test_preemption_ends_the_whole_tree_and_the_next_round_resumes_its_early_state(root):
    saves = 'level=15; save "$early_state.new"; mv "$early_state.new" "$early_state"'
    make_trouble(root, FAMILY + f'before_train() {{ {saves}; level=99; save "$candidate"; family; wait; }}')
    wants = []

    def ask_for_the_device():
        if not wants and (root / "pids").exists() and list(root.glob("rounds/*/state.safetensors")):
            assert not flock_succeeds(root / "leases/cpu.lock")
            assert all(processes.belongs_to(pid, worker.job_pid) for pid in family_in(root))
            wants.append(locks.acquire(lease.want_path(root / "leases", "cpu"), 5, shared=True))

    with controller_of(root) as (controller, worker):
        worker.during = ask_for_the_device
        summary = step_until_round(controller)
        assert (summary.outcome, summary.reason) == ("preempted", "wanted")
        assert not any(map(is_alive, family_in(root))) and flock_succeeds(root / "leases/cpu.lock")
        assert level_of(root / "model/checkpoint") == 10

        os.close(wants[0])
        # What a trainer leaves running is gone before its candidate is scored.
        check = "for pid in $(cat pids); do if kill -0 $pid; then exit 7; fi; done"
        make_trouble(root, FAMILY + f"after_train() {{ family; }}\nbefore_score() {{ {check}; }}")
        assert step_until_round(controller).outcome == "installed"
        assert level_of(root / "model/checkpoint") == 25 and verify(controller.run).ok


def test_r7_a_silent_trainer_may_outlast_step_seconds_but_not_its_budget(root):
    def shortened(job):
        budgets = job.budgets.but(training=1, loading=1)
        return job.but(budgets=budgets, experiment=job.experiment.but(seconds=0.5))

    make_trouble(root, HANG)
    with controller_of(root) as (controller, worker):
        worker.changes = shortened
        summary = step_until_round(controller)
    assert (summary.outcome, summary.reason) == ("failed", "overran")
    assert "the command was killed for overrunning 2.5 s" in summary.detail
    assert not any(map(is_alive, family_in(root)))


def test_r7_a_fit_lasts_while_its_trainer_prints_and_scoring_has_its_own_budget(root, monkeypatch):
    with closing(CommandWorld(root).start()) as world:

        def run_directly(self, job, *rest):
            return world.worker.run(job.but(budgets=job.budgets.but(**budgets)), *rest)

        monkeypatch.setattr(Worker, "run", run_directly)
        budgets = {"loading": 0.1, "training": 0.1}
        make_trouble(root, "before_train() { exec sleep 600; }")
        assert "printing nothing for 0.2 s" in fit(world.run).detail

        budgets = {"scoring": 0.2}
        make_trouble(root, "before_score() { exec sleep 600; }")
        assert "overrunning 0.2 s (score_seconds)" in fit(world.run).detail

        budgets = {"loading": 1, "training": 0.5}
        make_trouble(root, "before_train() { for n in $(seq 10); do echo $n; sleep 0.2; done; }")
        assert fit(world.run).kind == "installed" and level_of(world.model) == 20


def test_r3_the_trainer_holds_the_lease_after_all_of_elver_is_killed_until_the_next_controller(root):
    make_trouble(root, "before_train() { exec 3<&- 4<&- 5<&- 6<&-; echo $$ >pids; exec sleep 600; }")
    controller = psutil.Popen([*ELVER, "run", root], stdout=subprocess.DEVNULL)
    everyone = [controller]
    try:
        (trainer,) = wait_until(lambda: (root / "pids").exists() and family_in(root))
        everyone += controller.children(recursive=True)
        elver = [process for process in everyone if process.pid != trainer]
        # The worker is frozen before its controller dies, or it would end the trainer. Its group has a
        # stopped member, so the kernel hangs it up unless the worker goes before its server.
        for process in elver:
            process.suspend()
        wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in elver))
        for process in reversed(elver):
            process.kill()
            wait_until(lambda pid=process.pid: not is_alive(pid))
        assert not flock_succeeds(root / "leases/cpu.lock") and not flock_succeeds(root / "worker.lock")

        with closing(CommandWorld(root).start()) as world:
            make_trouble(root, "")
            world.controller.step()
            assert not is_alive(trainer) and flock_succeeds(root / "leases/cpu.lock")
            assert world.run.history.rounds()[0].outcome == "abandoned"
            assert world.round().outcome == "installed" and verify(world.run).ok
    finally:
        for process in everyone:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        controller.wait()


def test_r16_the_whole_tree_goes_with_a_controller_that_is_killed(root):
    make_trouble(root, HANG)
    with started(*ELVER, "run", root) as controller:
        family = wait_until(lambda: (root / "pids").exists() and family_in(root))
        controller.kill()
        wait_until(lambda: not any(map(is_alive, family)) and flock_succeeds(root / "leases/cpu.lock"))
    with closing(CommandWorld(root).start()) as world:
        make_trouble(root, "")
        world.controller.step()
        assert world.run.history.rounds()[0].outcome == "abandoned" and level_of(world.model) == 10


def test_a_gpu_round_shows_the_trainer_only_its_gpu_and_refuses_a_cpu_fallback(root):
    with closing(CommandWorld(root).start()) as world:
        results, run_job = [], world.worker.run

        def on_gpu(job, *rest):
            result = run_job(job.but(device=A) if job.kind == "train" else job, *rest)
            if result.kind != "trained":
                return result
            results.append(result)
            return result.but(trial=result.trial.but(device="cpu"))

        world.worker.run = on_gpu
        world.round('echo "$task $device $CUDA_VISIBLE_DEVICES" >>seen')
        assert results[0].trial.device == A
        assert set((root / "seen").read_text().splitlines()) == {f"train cuda {A}", f"score cuda {A}"}
        summary = world.round("""reply='{"loss": 1, "steps": 1, "device": "cpu"}'""")
        assert summary.reason == "wrong_device"


@contextmanager
def job_with_children(script):
    """A stand-in for a job, and the PIDs of two children in sessions of their own that run `script`."""
    child = f"setsid {script} & echo $!"
    with started("sh", "-c", f"{child}; {child}; wait", start_new_session=True) as job:
        children = [int(job.stdout.readline()) for _ in range(2)]
        try:
            yield job.pid, children
        finally:
            for pid in children:
                os.kill(pid, signal.SIGKILL)


def gpu_sample(*pids):
    compute = [GpuProcess(pid=pid, used_bytes=5000 * MB) for pid in pids]
    used = len(pids) * 5000 * MB
    return Sample(compute=compute, graphics=[], utilization=90, used_bytes=used, includes_reserved=False)


def intruders(monkeypatch, *, host_pids):
    monkeypatch.setattr(processes, "shares_host_pids", lambda: host_pids)
    return Intruders(Reading(device=A, verdict="idle", used_bytes=0), Policy(dev=["d"], device=A, floor=0))


def test_the_gpu_guard_takes_a_jobs_descendants_and_their_memory_as_its_own(monkeypatch):
    guard = intruders(monkeypatch, host_pids=True)
    with job_with_children("sleep 600") as (job, children):
        wait_until(lambda: all(os.getpgid(pid) == pid for pid in children))
        assert [guard.look(gpu_sample(*children), job, 0) for _ in range(3)] == [None] * 3
        assert f"pid {os.getpid()}" in guard.look(gpu_sample(*children, os.getpid()), job, 0).detail


def test_where_pids_are_the_hosts_the_gpu_guard_counts_the_jobs_cuda_processes(monkeypatch, tmp_path):
    guard, (one, two, three) = intruders(monkeypatch, host_pids=False), range(HOST_PID, HOST_PID + 3)
    # A program's first thread has the name of its file.
    (stand_in := tmp_path / "cuda-EvtHandlr").symlink_to(shutil.which("sh"))
    with job_with_children(f"{stand_in} -c 'kill -STOP $$'") as (job, _):
        wait_until(lambda: processes.count_cuda_users(job) == 2)
        # Training, then scoring in a new process, and then two at once.
        for listed in ([one], [], [two], [one, two], [one, two]):
            assert guard.look(gpu_sample(*listed), job, sys.maxsize) is None
        assert guard.look(gpu_sample(one, two, three), job, sys.maxsize).verdict == "busy"


def test_the_cpu_guard_does_not_count_a_jobs_descendants_as_load(monkeypatch):
    # The machine's own count stands still, so a sample shows only what is taken off it.
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [])
    with job_with_children("sh -c 'while :; do :; done'") as (job, children):
        wait_until(lambda: all(sum(psutil.Process(pid).cpu_times()[:2]) >= 0.05 for pid in children))
        assert cpu._sample({0}, [job], set()).others_seconds <= -0.099


def test_a_job_may_name_a_thousand_training_files(root):
    shards = [root / f"shard-{number}.txt" for number in range(1000)]
    for shard in shards:
        shard.write_text(shard.name)
    dataset = msg.Dataset(
        recipe=msg.RecipeName(reference="command", options={}, sources={}),
        root=root,
        dev=(),
        heldout=None,
        train=tuple(msg.Source(path=shard, origin=shard, sha256=disk.sha256(shard)) for shard in shards),
    )
    budgets = msg.Budgets(loading=120, training=1, scoring=1)
    job = msg.Prepare(dataset=dataset, weights=root, budgets=budgets, listings=root)
    assert len(msg.pack(job)) > msg.MAX_MESSAGE_BYTES
    with Worker(root / "worker.lock") as worker:
        assert worker.expect(msg.Ready, job, unwatched).examples == 1000

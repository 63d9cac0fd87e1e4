"""A run on a real Slurm: the real command, the real parser, and an owner who wants the node back."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from elver.ledger import events as ev
from elver.trainer.commands.verify import verify
from elver.trainer.controller import Controller
from elver.trainer.decide import Wait
from elver.trainer.devices.probe import Probe
from elver.trainer.run import Run
from support.command_run import init_levels_run, level_of
from support.faulty_disk import Crash
from support.in_process import call, refusal
from support.placed import PreparingHere, configure, job_processes, slurm_settings
from support.real import ELVER, QUICK, wait_until
from support.sharing import step_until_round

pytestmark = pytest.mark.slurm
EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE_SECONDS = 120


@pytest.fixture
def root(cluster, tiny_run, tmp_path):
    """A job does not get past its set-up while the file `hold` exists."""
    hold = f"while [ -e {tmp_path}/hold ]; do sleep 0.1; done"
    configure(tiny_run, **slurm_settings(tmp_path / "shared"), slurm_partition="spare", slurm_setup=[hold])
    return tiny_run


@contextmanager
def controller_of(root):
    with Run(root) as run, PreparingHere(run.worker_lock) as worker, Probe(worker, run.clock) as probe:
        controller = Controller(run, probe, worker)
        controller.start()
        yield controller


@contextmanager
def command(*arguments):
    with subprocess.Popen([*ELVER, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def during_round(controller, act):
    """Run a round, and call `act(attempt)` many times a second once it has a job, until it returns true."""
    watch, done = controller._watch_round, []

    def watch_and_act():
        attempt = controller.run.state().attempt
        if attempt.job_id and not done and act(attempt):
            done.append(True)
        watch()

    controller._watch_round = watch_and_act
    try:
        return step_until_round(controller)
    finally:
        controller._watch_round = watch


def jobs_of(cluster, run):
    """The states of all jobs that were ever submitted under this run's name, by their ids."""
    (shared,) = Path(run.state().policy.slurm_folder).iterdir()
    jobs = {job: facts for job, facts in cluster.jobs().items() if facts[0].startswith(shared.name)}
    assert [restarts for _, _, restarts in jobs.values()] == [0] * len(jobs)
    return {job: state for job, (_, state, _) in jobs.items()}


def test_the_parser_improves_through_a_preemption_and_two_killed_controllers(cluster, root, tmp_path):
    # So that a round ends with its passes over the data, however loaded the machine is.
    configure(root, slice_seconds=600)
    with Run(root) as run:
        first_score = run.state().installed.scores[0]

        def attempt_with(fact):
            return wait_until(
                lambda: getattr(run.state().attempt, fact, None) and run.state().attempt, PATIENCE_SECONDS
            )

        owner = cluster.occupy()
        with command("run", root):
            queued = attempt_with("job_id").job_id
            assert json.loads(call("status", root, "--json").stdout)["job_id"] == queued
            assert f"job {queued} is queued" in call("doctor", root).stdout
        assert cluster.state_of(queued) == "PENDING"
        assert "may still have a Slurm job" in refusal("reconfigure", root)

        (tmp_path / "hold").touch()
        with command("run", root):
            time.sleep(2)  # Slurm counts the queue in whole seconds
            cluster.ask("scancel", owner)
            assert attempt_with("job_started").job_id == queued
        assert cluster.state_of(queued) == "RUNNING"
        (tmp_path / "hold").unlink()
        with command("run", root, "--once") as restarted:
            assert restarted.wait(PATIENCE_SECONDS) == 0
        assert verify(run).ok and jobs_of(cluster, run) == {queued: "COMPLETED"}

    def preempt(attempt):
        if processes := job_processes(tmp_path / "shared"):
            processes[1].suspend()  # or the job might finish first
            cluster.ask("scancel", cluster.occupy())
        return processes

    with controller_of(root) as controller:
        during_round(controller, preempt)
        step_until_round(controller)
        step_until_round(controller)
        run = controller.run
        recovered, preempted, *later = rounds = run.history.rounds()
        assert recovered.candidate_sha256 and recovered.queue_seconds >= 2
        assert (preempted.outcome, preempted.reason) == ("preempted", "scheduler")
        assert all(summary.resumed_state_sha256 for summary in later)
        assert first_score < recovered.score_after < later[-1].score_after
        assert run.state().installed.scores[0] > recovered.score_after
        states = ["COMPLETED", "PREEMPTED", "COMPLETED", "COMPLETED"]
        assert jobs_of(cluster, run) == {
            summary.job_id: state for summary, state in zip(rounds, states, strict=True)
        }
        assert verify(run).ok and queued in call("show", root, 0).stdout


def test_a_job_whose_id_was_never_logged_is_found_again_and_is_cancelled_by_a_pause(
    cluster, root, monkeypatch
):
    cluster.occupy()
    with controller_of(root) as controller:
        append = controller.run.append

        def die_at_submission(*events):
            if events and isinstance(events[0], ev.JobSubmitted):
                raise Crash
            return append(*events)

        monkeypatch.setattr(controller.run, "append", die_at_submission)
        with pytest.raises(Crash):
            step_until_round(controller)
        assert controller.run.state().attempt.job_id is None
    call("pause", root)
    with controller_of(root) as controller:
        summary = step_until_round(controller)
        assert (summary.outcome, summary.reason, summary.queue_seconds) == ("preempted", "pause", None)
        assert jobs_of(cluster, controller.run) == {summary.job_id: "CANCELLED"} and verify(controller.run).ok


def test_scancel_and_stop_preempt_a_round_and_a_lost_node_fails_it(cluster, root, tmp_path):
    def once_started(*command):
        return lambda attempt: (
            attempt.job_started and cluster.ask(*(word.format(attempt.job_id) for word in command)) == ""
        )

    (tmp_path / "hold").touch()
    configure(root, slurm_file_seconds=0.1)
    with controller_of(root) as controller:
        cancelled = during_round(controller, once_started("scancel", "{}"))
        stopped = during_round(controller, once_started("touch", f"{root}/STOP"))
        (root / "STOP").unlink()
        lost = during_round(
            controller, once_started("scontrol", "update", "node=node", "state=down", "reason=test")
        )
        cluster.ask("scontrol", "update", "node=node", "state=resume")
        assert [(summary.outcome, summary.reason) for summary in (cancelled, stopped, lost)] == [
            ("preempted", "scheduler"),
            ("preempted", "stop"),
            ("failed", "job_lost"),
        ]
        assert sorted(jobs_of(cluster, controller.run).values()) == ["CANCELLED", "CANCELLED", "NODE_FAIL"]


def test_a_time_limit_fails_the_round(cluster, root, tmp_path):
    (tmp_path / "hold").touch()
    configure(root, slurm_file_seconds=0.1, slurm_minutes=7)

    def run_out(attempt):
        assert cluster.ask("squeue", "-h", "-j", attempt.job_id, "-o", "%l") == "7:00"
        return attempt.job_started and not cluster.ask(
            "scontrol", "update", f"job={attempt.job_id}", "timelimit=0:00"
        )

    with controller_of(root) as controller:
        summary = during_round(controller, run_out)
        assert (summary.outcome, summary.reason) == (
            "failed",
            "overran",
        ) and "slurm_minutes" in summary.detail
        assert jobs_of(cluster, controller.run) == {summary.job_id: "TIMEOUT"}


def test_nothing_is_submitted_while_slurm_is_down(cluster, root):
    cluster.stop_daemon("slurmctld")
    try:
        with controller_of(root) as controller:
            result = controller.step()
            assert isinstance(result, Wait) and result.condition == "unknown"
            assert "Slurm does not answer" in call("status", root).stdout
            assert controller.run.history.rounds() == []
    finally:
        cluster.start_controller()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"slurm_partition": "nowhere"}, "nowhere"), ({"slurm_minutes": 61}, "time ?limit")],
)
def test_a_job_that_could_never_start_is_foreseen_by_doctor_and_fails_the_round(
    cluster, root, monkeypatch, settings, cause
):
    configure(root, **settings)
    monkeypatch.setenv("SBATCH_PARTITION", "owners")
    assert "Slurm would refuse a round" in call("doctor", root, status=1).stdout
    with controller_of(root) as controller:
        summary = step_until_round(controller)
    assert (summary.outcome, summary.reason) == ("failed", "bad_input")
    assert re.search(cause, summary.detail, re.IGNORECASE)


def test_a_gpu_run_is_made_without_a_gpu_and_never_falls_back_to_the_cpu(cluster, tiny_run, tmp_path):
    settings = [f"--set={key}={value}" for key, value in slurm_settings(tmp_path / "shared").items()]
    files = ("--train", tiny_run / "train.conllu", "--dev", tiny_run / "dev.conllu")
    created = call(
        "init", tmp_path / "gpu", *files, *settings, "--set=min_free_gb=0", f"--set=lease_dir={tmp_path}"
    )
    assert "a GPU that Slurm allocates" in created.stdout
    # The node's GPU is only a name, but this machine may have a real one.
    configure(tmp_path / "gpu", slurm_setup=["test $SLURM_GPUS_ON_NODE = 1", "CUDA_VISIBLE_DEVICES=99"])
    with controller_of(tmp_path / "gpu") as controller:
        summary = step_until_round(controller)
    assert (summary.device, summary.outcome, summary.reason) == ("gpu", "failed", "wrong_device")


def test_a_job_gets_a_users_recipe_and_added_data_without_seeing_the_run(cluster, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", list(sys.path))
    runpy.run_path(str(shutil.copy(EXAMPLES / "spirals.py", "mine.py")), run_name="__main__")
    header, *rows = Path("train.csv").read_text().splitlines(keepends=True)
    Path("train.csv").write_text("".join([header, *rows[::2]]))
    Path("more.csv").write_text("".join([header, *rows[1::2]]))
    settings = QUICK | slurm_settings(tmp_path / "shared") | {"lease_dir": "leases"}
    flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    call(
        "init", "run", "--recipe=mine.py:recipe", "--train=train.csv", "--dev=dev.csv", "--device=cpu", *flags
    )
    call("data", "add", "run", "more.csv")
    owner = cluster.occupy()

    def hide_the_project_while_the_job_runs(attempt):
        project.rename(tmp_path / "hidden")
        cluster.ask("scancel", owner)
        wait_until(lambda: cluster.state_of(attempt.job_id) in ("COMPLETED", "FAILED"), PATIENCE_SECONDS)
        return (tmp_path / "hidden").rename(project)

    with controller_of(project / "run") as controller:
        summary = during_round(controller, hide_the_project_while_the_job_runs)
        assert summary.outcome == "installed", summary.detail
        assert controller.run.state().data.export


def test_a_command_with_a_folder_for_a_checkpoint_is_trained_as_a_job(cluster, tmp_path):
    root = init_levels_run(tmp_path / "run", **slurm_settings(tmp_path / "shared"))
    with controller_of(root) as controller:
        first, second = step_until_round(controller), step_until_round(controller)
        run = controller.run
        assert (first.outcome, second.outcome) == ("installed", "installed"), second.detail
        assert second.resumed_state_sha256 and second.actual_parent_sha256 == first.candidate_sha256
        assert level_of(run.model_path(run.state())) == second.score_after and verify(run).ok

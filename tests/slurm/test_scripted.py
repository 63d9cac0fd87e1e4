"""The Slurm placement against a scripted Slurm: silence, late files, crashes and forgetfulness."""

import errno
import os
import shutil
import time
from contextlib import nullcontext

import pytest

from elver.ledger.errors import Refusal
from elver.trainer import attempt
from elver.trainer.commands import fit
from elver.trainer.commands.serve import serve
from elver.trainer.commands.verify import verify
from elver.trainer.config import check_settings
from elver.trainer.decide import Stop, Train
from elver.trainer.files import disk
from elver.trainer.slurm import exchange, node, submit
from elver.trainer.slurm.scheduler import NoAnswer
from elver.trainer.slurm.settings import sbatch_options
from elver.trainer.worker import messages as msg
from support.faulty_disk import Crash
from support.scripted_slurm import ScriptedSlurm

ON_SLURM = {"dev": ["dev"], "floor": 0, "device": "gpu", "placement": "slurm", "slurm_folder": "/shared"}


@pytest.fixture
def make_slurm(make_world, tmp_path, monkeypatch):
    def make(**settings):
        world = make_world(placement="slurm", slurm_folder=str(tmp_path / "shared"), **settings)
        return world, ScriptedSlurm(world, monkeypatch)

    return make


def crash(*_):
    raise Crash


def crash_after_submitting(world, slurm):
    slurm.after_submitting = crash
    with pytest.raises(Crash):
        world.play(81)
    slurm.after_submitting = lambda folder: None


def restart(world):
    """The summary of the round that the new controller finds open."""
    world.start().controller.step()
    assert verify(world.run).ok
    return world.run.history.rounds()[0]


def test_a_long_queue_is_recorded_polled_politely_and_not_charged_to_the_round(make_slurm):
    world, slurm = make_slurm()
    slurm.queue_seconds = 600
    (summary,) = world.play(81)
    assert (summary.outcome, summary.job_id, summary.queue_seconds) == ("installed", "100", 600)
    assert slurm.orders[0].job.experiment == world.events("round_reserved")[0].experiment
    assert slurm.questions <= 600 / 30 + 3 and world.probe.reads == 0


def test_a_job_is_given_only_shared_paths_and_nothing_is_sent_twice_or_kept_for_ever(
    make_slurm, tmp_path, monkeypatch
):
    world, slurm = make_slurm()
    world.play(81)
    sent, copy = [], disk.copy
    monkeypatch.setattr(disk, "copy", lambda source, target: sent.append(target) or copy(source, target))
    summaries = world.play(82, 83)
    assert all(summary.resumed_state_sha256 for summary in summaries)
    assert [path for path in sent if path.is_relative_to(tmp_path / "shared")] == []
    job = slurm.orders[-1].job
    paths = [job.weights, job.resume.path, job.folder, job.cache, job.dataset.root, job.trained_listing]
    paths += [source.path for source in (*job.dataset.scored, *job.dataset.train)]
    assert all(path.is_relative_to(tmp_path / "shared") for path in paths)
    (shared,) = (tmp_path / "shared").iterdir()
    # The last job's five inputs, and its two outputs.
    assert [path.name for path in shared.iterdir()] == ["files"] and len(os.listdir(shared / "files")) == 7


def test_a_damaged_copy_is_sent_again(make_slurm):
    world, slurm = make_slurm()
    world.play(81)
    slurm.orders[0].job.dataset.dev[0].path.write_text("damaged")
    assert world.play(82)[0].outcome == "installed"


@pytest.mark.parametrize("name", ["report.json", "out/candidate.safetensors"])
@pytest.mark.parametrize(("seconds", "outcome"), [(80, "installed"), (200, "failed")])
def test_files_may_show_late_and_in_part_but_not_later_than_the_setting(make_slurm, name, seconds, outcome):
    world, slurm = make_slurm()

    def delay(folder):
        whole = (folder / name).read_bytes()
        (folder / name).write_bytes(whole[:5])
        slurm.after(seconds, lambda: (folder / name).write_bytes(whole))

    slurm.after_running = delay
    assert world.play(81)[0].outcome == outcome
    assert slurm.folders["100"].exists() == (outcome == "failed")


@pytest.mark.parametrize(
    ("state", "outcome", "reason"),
    [
        ("PREEMPTED", "preempted", "scheduler"),
        ("CANCELLED", "preempted", "scheduler"),
        ("SUSPENDED", "preempted", "scheduler"),
        ("PENDING", "preempted", "scheduler"),
        ("TIMEOUT", "failed", "overran"),
        ("OUT_OF_MEMORY", "failed", "out_of_memory"),
        ("NODE_FAIL", "failed", "job_lost"),
        ("FAILED", "failed", "crashed"),
    ],
)
def test_how_a_job_without_a_result_ends_its_round(make_slurm, state, outcome, reason):
    world, slurm = make_slurm()
    slurm.ends_as = state
    (summary,) = world.play(81)
    assert (summary.outcome, summary.reason) == (outcome, reason) and slurm.jobs["100"].ended


def test_a_worker_that_a_preemption_killed_did_not_crash(make_slurm):
    world, slurm = make_slurm()
    slurm.after_running = lambda folder: slurm.set("100", state="PREEMPTED")
    assert world.play(msg.Failure(reason="crashed", detail="signal 15"))[0].outcome == "preempted"


@pytest.mark.parametrize(
    ("used", "outcome"), [("GPU-abc", "installed"), ("cpu", "failed"), ("GPU-abc and cpu", "failed")]
)
def test_r10_any_gpu_will_do_but_the_cpu_will_not(make_slurm, used, outcome):
    world, _ = make_slurm(device="gpu")

    def train(job):
        trained = world.worker.run(job, lambda: None)
        return trained.but(trial=trained.trial.but(device=used))

    assert world.play(train)[0].outcome == outcome


def test_silence_starts_no_round_and_is_not_met_with_a_flood(make_slurm):
    world, slurm = make_slurm()
    slurm.answers = False
    for _ in range(60):
        assert world.controller.step().condition == "unknown"
        world.clock.sleep(1)
    assert (slurm.jobs, slurm.questions) == ({}, 2)


def test_a_pause_during_silence_keeps_the_round_open_until_the_job_is_proven_gone(make_slurm):
    world, slurm = make_slurm()
    slurm.queue_seconds, meanwhile = 1000, []
    slurm.after(2, lambda: (setattr(slurm, "answers", False), (world.root / "PAUSE").touch()))
    slurm.after(300, lambda: (meanwhile.append(world.run.status()), setattr(slurm, "answers", True)))
    (summary,) = world.play(81)
    assert meanwhile[0].state == "round_active" and "does not answer" in meanwhile[0].detail
    assert (summary.outcome, summary.reason, slurm.jobs["100"].state) == ("preempted", "pause", "CANCELLED")


def test_a_controller_can_be_stopped_during_silence_and_the_next_one_cancels_the_job(make_slurm):
    world, slurm = make_slurm()
    slurm.queue_seconds = 1000
    slurm.after(2, lambda: (setattr(slurm, "answers", False), world.controller.request_stop()))
    assert world.controller.step().condition == "unknown"
    assert restart(world).outcome == "open"
    slurm.answers = True
    assert (restart(world).reason, slurm.jobs["100"].state) == ("signal", "CANCELLED")


@pytest.mark.parametrize("meanwhile", ["queued", "finished", "forgotten", "moved"])
def test_a_job_whose_id_was_never_logged_is_carried_to_its_end(make_slurm, meanwhile):
    world, slurm = make_slurm()
    crash_after_submitting(world, slurm)
    if meanwhile != "queued":
        world.clock.sleep(10)
    if meanwhile == "forgotten":
        slurm.jobs.clear()
    if meanwhile == "moved":
        world.root = world.root.rename(world.root.with_name("moved"))
    summary = restart(world)
    assert (summary.outcome, summary.job_id, list(slurm.folders)) == ("installed", "100", ["100"])


def test_a_crash_before_the_install_is_intended_loses_no_result(make_slurm, monkeypatch):
    world, slurm = make_slurm()
    with monkeypatch.context() as patched, pytest.raises(Crash):
        patched.setattr(attempt, "install", crash)
        world.play(81)
    assert isinstance(world.start().controller.step(), Train)
    assert world.state.installed.scores == (81,) and len(slurm.folders) == 1


def test_a_submission_that_arrives_after_its_round_was_closed_is_cancelled_before_the_next(make_slurm):
    world, slurm = make_slurm()
    crash_after_submitting(world, slurm)
    in_flight = slurm.jobs.pop("100")
    assert restart(world).outcome == "abandoned"
    slurm.jobs["100"] = in_flight
    world.wait_out_cooldown()
    assert world.controller.step().condition == "busy" and slurm.jobs["100"].state == "CANCELLED"
    world.clock.sleep(30)
    assert world.play(81)[0].outcome == "installed"


@pytest.mark.parametrize(("taken", "outcome"), [(True, "installed"), (False, "preempted")])
def test_a_submission_without_an_answer_is_not_repeated(make_slurm, taken, outcome):
    world, slurm = make_slurm()

    def time_out(folder):
        if not taken:
            slurm.jobs.clear()
        raise NoAnswer("Socket timed out")

    slurm.after_submitting = time_out
    assert world.play(81)[0].outcome == outcome and len(slurm.folders) == 1


def test_manual_recovery_cancels_the_job_and_then_waits_for_an_operator(make_slurm):
    world, slurm = make_slurm(recovery="manual")
    crash_after_submitting(world, slurm)
    assert (restart(world).outcome, slurm.jobs["100"].state) == ("uncertain", "CANCELLED")


def test_a_copy_of_a_run_leaves_the_originals_job_alone(make_slurm, tmp_path):
    world, slurm = make_slurm()
    slurm.queue_seconds = 1000
    crash_after_submitting(world, slurm)
    world.root = shutil.copytree(world.root, tmp_path / "copy")
    assert (restart(world).outcome, slurm.jobs["100"].state) == ("abandoned", "PENDING")


def test_r4_the_shared_folder_needs_room_too(make_slurm, tmp_path, monkeypatch):
    world, slurm = make_slurm(min_free_gb=1)
    (tmp_path / "shared").mkdir()
    monkeypatch.setattr(disk, "free_bytes", lambda path: 0 if path == tmp_path / "shared" else 10**12)
    assert world.controller.step().condition == "storage" and not slurm.jobs


def test_no_job_runs_from_a_folder_that_another_user_made(make_slurm, monkeypatch):
    world, slurm = make_slurm()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert "belongs to another user" in world.controller.step().detail and not slurm.jobs


def test_on_the_node_a_job_waits_for_its_inputs_and_never_runs_twice(make_slurm, monkeypatch):
    world, slurm = make_slurm()
    crash_after_submitting(world, slurm)
    folder = slurm.folders["100"]
    weights = exchange.read(exchange.Order, folder / exchange.ORDER_FILE).job.weights
    weights.write_text("not all there")
    monkeypatch.setenv("SLURM_JOB_ID", "100")
    monkeypatch.setattr(node, "LOOK_SECONDS", 0.01)
    node.Job(folder, 0.05).run()
    assert (
        f"{weights} did not show whole"
        in exchange.read(exchange.Report, folder / "report.json").result.detail
    )
    (folder / "report.json").unlink()
    node.Job(folder, 0.05).run()
    assert not (folder / "report.json").exists()


@pytest.mark.parametrize(("number", "outcome"), [(errno.ESTALE, "installed"), (errno.ENOSPC, "failed")])
def test_r13_a_result_that_cannot_be_fetched_is_not_deleted(make_slurm, monkeypatch, number, outcome):
    world, slurm = make_slurm()
    copy, errors = disk.copy, [OSError(number, os.strerror(number))]

    def fail_once(source, target):
        if source.name == "candidate.safetensors" and errors:
            raise errors.pop()
        copy(source, target)

    monkeypatch.setattr(disk, "copy", fail_once)
    assert world.play(81)[0].outcome == outcome
    assert (slurm.folders["100"] / "out/candidate.safetensors").exists() == (outcome == "failed")


def test_a_job_that_has_finished_is_not_thrown_away_by_a_pause(make_slurm):
    world, slurm = make_slurm()
    crash_after_submitting(world, slurm)
    world.clock.sleep(10)
    (world.root / "PAUSE").touch()
    assert restart(world).outcome == "installed"


@pytest.mark.parametrize("hours_from_now", [None, 5])
def test_a_fit_whose_owner_died_keeps_no_hours_and_is_all_that_once_does(
    make_slurm, monkeypatch, hours_from_now
):
    hour = (time.localtime(1_700_000_000).tm_hour + (hours_from_now or 0)) % 23
    world, slurm = make_slurm(hours=[f"{hour:02}:00-{hour + 1:02}:00"] if hours_from_now else [])
    monkeypatch.setattr(fit, "Worker", lambda lock: nullcontext(world.worker))
    slurm.after_submitting = crash
    with pytest.raises(Crash):
        fit.fit(world.run, 1)
    slurm.after_submitting = lambda folder: None
    serve(world.start().controller, once=True)
    assert (world.state.installed.scores, list(slurm.jobs)) == ((81,), ["100"])
    assert "the weights are the fit's" in world.notes[-1]


@pytest.mark.parametrize("restarted", [False, True])
def test_r5_a_stop_during_silence_ends_the_controller_and_reaches_the_job(make_slurm, restarted):
    world, slurm = make_slurm(slurm_poll_seconds=600)
    slurm.queue_seconds = 1000
    slurm.after(900, crash)
    if restarted:
        crash_after_submitting(world, slurm)
        slurm.answers = False
        assert world.start().controller.step().seconds < 60
        (world.root / "STOP").touch()
    else:
        slurm.after(2, lambda: (setattr(slurm, "answers", False), (world.root / "STOP").touch()))
    assert isinstance(world.controller.step(), Stop)
    assert (slurm.folders["100"] / exchange.WITHDRAWN_FILE).exists()
    slurm.answers = True
    assert (restart(world).reason, slurm.jobs["100"].state) == ("stop", "CANCELLED")


def test_r4_a_shared_folder_that_is_not_made_yet_needs_room_too(make_slurm, tmp_path, monkeypatch):
    world, _ = make_slurm(min_free_gb=1)
    monkeypatch.setattr(fit, "Worker", lambda lock: nullcontext(world.worker))
    monkeypatch.setattr(disk, "free_bytes", lambda path: 10**12 if path.is_relative_to(world.root) else 0)
    with pytest.raises(Refusal, match="min_free_gb"):
        fit.fit(world.run, 1)


def test_a_limit_on_submissions_is_waited_out_without_spending_rounds(make_slurm):
    world, slurm = make_slurm()

    def turn_away(folder):
        slurm.jobs.clear()
        raise NoAnswer(slurm.objection)

    slurm.after_submitting, slurm.objection = turn_away, "AssocMaxSubmitJobLimit"
    assert world.play(81)[0].outcome == "preempted"
    world.wait_out_cooldown()
    assert "AssocMaxSubmitJobLimit" in world.controller.step().detail
    slurm.after_submitting, slurm.objection = lambda folder: None, None
    world.clock.sleep(30)
    assert world.play(81)[0].outcome == "installed"


@pytest.mark.parametrize(
    ("complaint", "in_doubt"),
    [
        ("Socket timed out on send/recv operation", True),
        ("Unexpected message received", True),
        ("Slurm backup controller in standby mode", True),
        ("Invalid partition name specified", False),
    ],
)
def test_only_a_clear_refusal_by_sbatch_fails_a_round(tmp_path, monkeypatch, complaint, in_doubt):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(
            f"#!/bin/sh\necho 'Batch job submission failed: {complaint}' >&2\nexit 1\n"
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(Refusal, match=complaint) as raised:
        submit.submit(check_settings(ON_SLURM).policy, tmp_path, fit=False)
    assert isinstance(raised.value, NoAnswer) == in_doubt


def test_on_the_node_a_fit_outlives_a_progress_file_that_cannot_be_written(tmp_path):
    node.Job(tmp_path / "not mounted just now", 1)._report(msg.Progress(stage="training"))


def test_the_settings_become_options_of_sbatch():
    settings = {
        "slurm_qos": "scavenge",
        "slurm_account": "lab",
        "slurm_gpus": "a100:2",
        "slurm_memory_gb": 1.5,
    }
    policy = check_settings(ON_SLURM | settings | {"slurm_options": {"nice": 0, "hold": False}}).policy
    asked = {
        "qos": "scavenge",
        "account": "lab",
        "gpus-per-node": "a100:2",
        "cpus-per-task": 1,
        "mem": "1536M",
        "nice": 0,
    }
    assert sbatch_options(policy, fit=True) == asked
    assert sbatch_options(policy, fit=False) == asked | {"time": 8}


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"slurm_folder": None}, "needs slurm_folder"),
        ({"slurm_folder": "relative"}, "absolute path"),
        ({"slurm_folder": "/a%j"}, "without %"),
        ({"device": "GPU-abc"}, "picks the GPU"),
        ({"placement": "local"}, "by its UUID"),
        ({"slurm_partition": "a\n#SBATCH --requeue"}, "not allowed"),
        ({"slurm_options": {"requeue": True}}, "cannot set requeue"),
        ({"slurm_options": {"cluster": "other"}}, "cannot set cluster"),
        ({"slurm_minutes": 1, "slice_seconds": 60}, "room for slice_seconds"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, complaint):
    with pytest.raises(Refusal, match=complaint):
        check_settings(ON_SLURM | settings)

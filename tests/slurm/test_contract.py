"""What every placement owes the rest of Elver. `make test-slurm` runs the Slurm side."""

from contextlib import ExitStack, suppress
from functools import partial

import psutil
import pytest

from elver.ledger import events as ev
from elver.trainer import attempt
from elver.trainer.attempt import run_attempt
from elver.trainer.commands.verify import verify
from elver.trainer.devices.probe import Probe
from elver.trainer.files import disk, inputs
from elver.trainer.files.folders import CANDIDATE_FILE
from elver.trainer.placement import LocalPlacement
from elver.trainer.plans import plan_fit, plan_round
from elver.trainer.preparation import prepare
from elver.trainer.run import Run
from elver.trainer.slurm.placement import SlurmPlacement
from elver.trainer.worker.client import Interrupted, unwatched
from support.placed import PreparingHere, configure, job_processes, slurm_settings


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with PreparingHere(tmp_path_factory.mktemp("worker") / "worker.lock") as worker:
        yield worker


class Site:
    def __init__(self, run, worker, placement):
        self.run, self.worker, self.placement = run, worker, placement

    def processes(self):
        """Those of the job, once its worker has been started."""
        if self.worker.job_pid:
            return [psutil.Process(self.worker.job_pid)]
        shared = self.run.state().policy.slurm_folder
        return job_processes(shared) if shared else []

    def attempt(self, watch=unwatched, fit=False, on_progress=lambda progress: None):
        """Returns the ending."""
        run, state = self.run, self.run.state()
        prepared = prepare(run, state, self.worker, inputs.Hashes())
        known = {"proposed_parent_sha256": state.installed.sha256, "config_sha256": state.config_sha256}
        if fit:
            device, experiment = self.placement.fit_device(state), plan_fit(state, 2, prepared.batches)
            reservation = ev.FitReserved(fit=0, experiment=experiment, device=device, user="test", **known)
        else:
            reading = self.placement.read(state)
            assert (reading.verdict, reading.device) == ("idle", "cpu")
            reservation = ev.RoundReserved(
                round=state.pace.next_round,
                experiment=plan_round(state, prepared.batches),
                state_sha256=None,
                reading=reading,
                **known,
            )
        assert run_attempt(run, reservation, prepared, self.placement, watch, on_progress).attempt is None
        assert verify(run).ok
        events = [record.event for record in run.history.log.records()]
        return [event for event in events if isinstance(event, ev.Ending)][-1]


@pytest.fixture(params=["local", pytest.param("slurm", marks=pytest.mark.slurm)])
def site_with(request, tiny_run, tmp_path, worker):
    on_slurm = request.param == "slurm"
    if on_slurm:
        request.getfixturevalue("cluster")

    with ExitStack() as stack:

        def make(**settings):
            configure(
                tiny_run, **(slurm_settings(tmp_path / "a shared folder") if on_slurm else {}), **settings
            )
            run = stack.enter_context(Run(tiny_run))
            probe = stack.enter_context(Probe(worker, run.clock))
            return Site(
                run, worker, SlurmPlacement(run, worker) if on_slurm else LocalPlacement(run, probe, worker)
            )

        yield make


def test_a_round_leaves_its_candidate_and_state_in_its_folder_and_neither_logs_nor_installs(
    site_with, monkeypatch
):
    site = site_with()
    run, seen = site.run, {}
    before = run.state()

    def conclude(real, *arguments):
        seen.update(state=run.state(), live=disk.sha256(run.model_path(before)))
        return real(*arguments)

    monkeypatch.setattr(attempt, "_conclude", partial(conclude, attempt._conclude))
    ending = site.attempt()
    assert (seen["state"].phase, seen["live"]) == ("working", before.installed.sha256)
    trial, folder = ending.trial, run.root / "rounds" / "round-00000000"
    assert (trial.device, trial.actual_parent_sha256) == ("cpu", before.installed.sha256)
    assert trial.before == before.installed.scores and trial.effort.steps > 0
    assert disk.sha256(folder / CANDIDATE_FILE) == trial.candidate_sha256
    assert disk.sha256(folder / "state.safetensors") == ending.working.sha256


def test_a_fit_reports_progress_and_is_installed(site_with):
    site, stages = site_with(), []
    ending = site.attempt(fit=True, on_progress=lambda progress: stages.append(progress.stage))
    assert (ending.kind, ending.round) == ("installed", None) and stages
    assert disk.sha256(site.run.model_path(site.run.state())) == ending.trial.candidate_sha256


def test_an_interrupted_round_is_preempted_and_nothing_of_it_is_left_running(site_with, tmp_path):
    site, trainers = site_with(slice_seconds=1000, fraction=0.25), []

    def watch():
        trainers.extend(site.processes())
        if trainers:
            raise Interrupted("pause", "a test asks to pause")

    ending = site.attempt(watch)
    assert (ending.kind, ending.reason, ending.detail) == ("preempted", "pause", "a test asks to pause")
    assert not [process for process in trainers if process.is_running() and process.status() != "zombie"]


def test_a_worker_that_overruns_a_budget_fails_the_round(site_with):
    site = site_with(slice_seconds=1000, load_seconds=1, step_seconds=1, score_seconds=1)

    def hang_the_worker():
        with suppress(psutil.NoSuchProcess):
            for process in site.processes()[-1:]:
                process.suspend()

    ending = site.attempt(hang_the_worker)
    assert (ending.kind, ending.reason) == ("failed", "overran") and "_seconds = 1 " in ending.detail
    assert site.run.state().pace.pause

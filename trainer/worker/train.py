"""A training job: take the lease, train, save a candidate and compare it with its parent.

It never installs and never writes the log.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic

import numpy as np
import psutil
import torch

from ...ledger.errors import Refusal
from ...ledger.events import FailureReason
from ...ledger.names import CPU
from ...ledger.values import Effort, Trial
from ...projections.retention import STATE_FILE
from ...recipes.counts import paired_noise
from ...recipes.errors import BadWeights
from ...recipes.files import pack_weights
from ...recipes.sampling import EXTRA_VISITS_FOR_URGENT
from ...recipes.spec import Spec, Table
from ...recipes.training import train
from .. import disk
from ..devices.lease import take_lease
from ..folders import CANDIDATE_FILE
from ..gates import judge
from . import messages as msg
from .data import Model, load_model, recipe_of, training_set
from .schedule import Schedule
from .scores import Scorer
from .working import Working, load_working, save_working

# Saving may take at most about this share of the time.
CHECKPOINT_SHARE = 0.1

Report = Callable[[msg.Progress], None]


class JobFailed(Refusal):
    def __init__(self, reason: FailureReason, detail: str) -> None:
        super().__init__(detail)
        self.failure = msg.Failure(reason=reason, detail=detail)


def train_job(job: msg.Train, report: Report) -> msg.Trained | msg.LeaseTaken:
    while job.lease and not take_lease(job.lease):
        if job.experiment.plan != "fit":
            return msg.LeaseTaken()
        report(msg.Progress(stage="waiting"))
    leased_at = monotonic()
    if job.low_priority:
        _lower_priority()
    device = open_device(job.device)
    if job.gpu_memory_gb and device != CPU:
        total_bytes = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(min(1.0, job.gpu_memory_gb * 10**9 / total_bytes))
    parent = load_model(job.weights, recipe_of(job.dataset.recipe))
    training = training_set(job.dataset, parent.spec)
    spec = training.spec
    # Working state descends from the weights that the log knows; other weights start it afresh.
    resume = job.resume if parent.sha256 == job.proposed_parent_sha256 else None
    resumed = load_working(resume, parent, training) if resume else None
    working = resumed or Working.fresh(parent, training)
    position = working.position.copy()
    position.owed[training.urgent] = EXTRA_VISITS_FOR_URGENT

    def report_share(share: float) -> None:
        report(msg.Progress(stage="training", share_done=share))

    carrying = job.experiment.plan == "carry"
    schedule = Schedule(job.experiment, training.corpus, position, working.state.steps, report_share)
    state, total_loss, step_seconds, save_seconds = working.state, 0.0, 0.0, 0.0
    while not schedule.finished:
        began = monotonic()
        steps = schedule.steps_for(
            max(job.checkpoint_seconds, save_seconds / CHECKPOINT_SHARE) if carrying else inf
        )
        # Mixed down, because torch's CPU generator reads only the low 32 bits of a seed.
        (seed,) = np.random.SeedSequence([job.experiment.seed, schedule.steps]).generate_state(1).tolist()
        state, loss = train(spec, state, steps, seed, device, precondition=carrying)
        trained = monotonic()
        total_loss += loss
        step_seconds += trained - max(began, schedule.started)
        report(msg.Progress(stage="scoring", share_done=schedule.finished))
        if carrying:
            save_working(job.folder / STATE_FILE, Working(state, position), training)
            save_seconds = monotonic() - trained

    scorer = Scorer(job.dataset, device, job.cache)
    candidate, after = _save_candidate(job, spec, state.average if carrying else state.parameters, scorer)
    scale = spec.recipe.scale
    trial = Trial(
        generation_sha256=job.generation_sha256,
        actual_parent_sha256=parent.sha256,
        candidate_sha256=candidate.sha256,
        resumed_state_sha256=resume.sha256 if resume and resumed else None,
        device=_device_of(state.parameters),
        before=scorer.dev_scores(parent),
        after=after,
        noise=tuple(
            paired_noise(scorer.counts(parent, source), scorer.counts(candidate, source), scale)
            for source in job.dataset.dev
        ),
        effort=Effort(
            steps=schedule.steps,
            examples=schedule.examples,
            units=schedule.units,
            loss=total_loss / schedule.steps,
            step_seconds=step_seconds,
            leased_seconds=0,
        ),
        extension=training.extension if spec != parent.spec else None,
    )
    # The held-out set is scored only for what will be installed, after the gates have spoken.
    heldout = scorer.heldout_score(candidate) if judge(job.gates, trial) is None else None
    scorer.remember()
    effort = trial.effort.but(leased_seconds=monotonic() - leased_at)
    return msg.Trained(trial=trial.but(effort=effort), heldout=heldout)


def _save_candidate(
    job: msg.Train, spec: Spec, weights: Table, scorer: Scorer
) -> tuple[Model, tuple[float, ...]]:
    """What is scored is what the file holds, read back."""
    path = job.folder / CANDIDATE_FILE
    disk.put_unsynced(path, pack_weights(spec, weights))
    try:
        candidate = load_model(path, spec.recipe)
        if candidate.spec != spec:
            raise BadWeights("it has another spec than the one that was trained")
        return candidate, scorer.dev_scores(candidate)
    except BadWeights as error:
        raise JobFailed("bad_candidate", f"the saved candidate is unusable: {error}") from None


def _lower_priority() -> None:
    # Not the very lowest: those can starve a worker past its budgets while it holds the device.
    os.nice(10)
    with suppress(OSError, psutil.Error):  # some sandboxes have no I/O priorities
        psutil.Process().ionice(psutil.IOPRIO_CLASS_BE, 7)


def open_device(device: str) -> str:
    """torch's name for the device. There is no falling back to the CPU."""
    if device == CPU:
        return CPU
    os.environ["CUDA_VISIBLE_DEVICES"] = device
    if not torch.cuda.is_available():
        raise JobFailed(
            "wrong_device", f"torch {torch.__version__} cannot use {device}; install a CUDA build of torch"
        )
    return "cuda:0"


def _device_of(table: Table) -> str:
    found = {tensor.device for tensor in table.values()}
    names = (
        CPU if device.type == CPU else f"GPU-{torch.cuda.get_device_properties(device).uuid}"
        for device in found
    )
    return " and ".join(sorted(names))

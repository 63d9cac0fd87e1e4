"""A training job: take the lease, train, save a candidate and compare it with its parent.

It never installs and never writes the log.
"""

import os
from math import inf
from time import monotonic

import numpy as np
import torch

from ...ledger.names import CPU
from ...ledger.policy import ANY_GPU
from ...ledger.values import Effort
from ...projections.retention import STATE_FILE
from ...recipes.errors import BadWeights
from ...recipes.files import pack_weights
from ...recipes.sampling import EXTRA_VISITS_FOR_URGENT
from ...recipes.spec import Spec, Table
from ...recipes.training import train
from ..files import disk
from ..files.folders import CANDIDATE_FILE
from . import messages as msg
from .data import training_set
from .model import Model, load_model, recipe_of
from .schedule import Schedule
from .scores import Scorer
from .steps import JobFailed, Report, occupy_device
from .working import Working, load_working, save_working

# Saving may take at most about this share of the time.
CHECKPOINT_SHARE = 0.1


def train_job(job: msg.Train, report: Report) -> msg.Trained | msg.LeaseTaken:
    if not occupy_device(job, report):
        return msg.LeaseTaken()
    leased_at = monotonic()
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
    working = resumed or Working.fresh(parent, training, job.trained_listing)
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
        state, loss = train(spec, state, steps, seed, device, precondition=job.experiment.plan != "restart")
        trained = monotonic()
        total_loss += loss
        step_seconds += trained - max(began, schedule.started)
        report(msg.Progress(stage="scoring", share_done=schedule.finished))
        if carrying:
            save_working(job.folder / STATE_FILE, Working(state, position), training)
            save_seconds = monotonic() - trained

    scorer = Scorer(job.dataset, device, job.cache)
    candidate = _save_candidate(job, spec, state.average if carrying else state.parameters, scorer)
    effort = Effort(
        steps=schedule.steps,
        examples=schedule.examples,
        units=schedule.units,
        loss=total_loss / schedule.steps,
        step_seconds=step_seconds,
        leased_seconds=0,
    )
    return scorer.compare(
        job,
        parent,
        candidate,
        effort,
        device=_device_of(state.parameters),
        resumed=resume if resumed else None,
        leased_at=leased_at,
        extension=training.extension if spec != parent.spec else None,
        news_left=int(np.count_nonzero(position.owed)) if carrying else 0,
    )


def _save_candidate(job: msg.Train, spec: Spec, weights: Table, scorer: Scorer) -> Model:
    """What is scored is what the file holds, read back."""
    path = job.folder / CANDIDATE_FILE
    disk.put_unsynced(path, pack_weights(spec, weights))
    try:
        candidate = load_model(path, spec.recipe)
        if candidate.spec != spec:
            raise BadWeights("it has another spec than the one that was trained")
        scorer.dev_scores(candidate)
        return candidate
    except BadWeights as error:
        raise JobFailed("bad_candidate", f"the saved candidate is unusable: {error}") from None


def open_device(device: str) -> str:
    """torch's name for the device. There is no falling back to the CPU."""
    if device == CPU:
        return CPU
    if device != ANY_GPU:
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

"""A command's training job: take the lease, have it train, and have it score the candidate and its parent."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from ....ledger.names import CPU
from ....ledger.policy import ANY_GPU
from ....ledger.values import Effort
from ....projections.retention import STATE_FILE
from ....recipes.command import CommandOptions
from ...files import disk
from ...files.folders import CANDIDATE_FILE
from .. import messages as msg
from ..steps import JobFailed, Report, occupy_device
from . import files
from .child import Child, Limit
from .data import training_files
from .exchange import InvalidResult, TrainRequest, TrainResult, read_result
from .scoring import require_paired, scores_by, scoring_limit

_THE_VISIBLE_GPU = re.compile(r"(cuda|gpu)(:\d+)?", re.IGNORECASE)


def train_job(job: msg.Train, report: Report) -> msg.Trained | msg.LeaseTaken:
    if not occupy_device(job, report):
        return msg.LeaseTaken()
    leased_at = monotonic()
    child = Child(CommandOptions.of(job.dataset.recipe.options), job.dataset.root, job.device, job.folder)
    with files.scratch_beside(job.folder) as scratch:
        parent = files.lend(job.weights, files.vacant(scratch, "parent", child.options.checkpoint))
        request = _request(job, child, parent, scratch)
        effort = _train(job, child, request, parent.sha256, report)

        report(msg.Progress(stage="scoring", share_done=1))
        # What is scored is a copy of what was kept, read back by a new process.
        kept = job.folder / CANDIDATE_FILE
        candidate = files.lend(kept, files.vacant(scratch, "scored", child.options.checkpoint))
        scores = scores_by(child, job.dataset, job.cache, scoring_limit(job.budgets, report))
        for source in job.dataset.dev:
            after = scores.counts(candidate, source)
            require_paired(scores.counts(parent, source), after, source)
        resumed = job.resume if request.state else None
        return scores.compare(
            job, parent, candidate, effort, device=job.device, resumed=resumed, leased_at=leased_at
        )


def _request(job: msg.Train, child: Child, parent: files.Checkpoint, scratch: Path) -> TrainRequest:
    training, experiment = training_files(job.dataset), job.experiment
    links = {
        source: files.named_link(source, scratch, f"data/{number}")
        for number, source in enumerate(training.sources)
    }
    state, carrying = files.vacant(scratch, "previous", "state"), experiment.plan == "carry"
    # Working state descends from the weights that the log knows; other weights start it afresh.
    resume = job.resume if parent.sha256 == job.proposed_parent_sha256 else None
    return TrainRequest(
        device=child.device_kind,
        result=child.result_path("train"),
        parent=parent.path,
        state=state if resume and files.lend_state(resume, training.sources, state) else None,
        data=list(links.values()),
        urgent=[links[source] for source in training.urgent],
        gpu_memory_gb=job.gpu_memory_gb,
        candidate=files.vacant(scratch, "candidate", child.options.checkpoint),
        new_state=files.vacant(scratch, "new", "state") if carrying else None,
        early_state=files.vacant(scratch, "early", "state") if carrying else None,
        **experiment.model_dump(exclude={"batch_scale"}),
    )


def _train(job: msg.Train, child: Child, request: TrainRequest, parent_sha256: str, report: Report) -> Effort:
    """Leaves the candidate, and any working state, in the job's folder."""
    began = monotonic()

    def keep_state(path: Path | None, key: str) -> None:
        if path and os.path.lexists(path):
            files.keep_state(path, key, training_files(job.dataset).sources, job.folder / STATE_FILE)

    def tick(elapsed: float) -> None:
        report(msg.Progress(stage="training", share_done=min(elapsed / (request.seconds or float("inf")), 1)))
        keep_state(request.early_state, "early_state")

    report(msg.Progress(stage="training"))
    with child.running(request, _training_limit(job, tick), "bad_candidate"):
        seconds = monotonic() - began
        report(msg.Progress(stage="scoring", share_done=1))
        result = read_result(request.result, TrainResult)
        if (loss := result.finite_loss) is None:
            raise JobFailed("diverged", "the command reported a loss that is not finite")
        if not _is_device(result.device, job.device):
            raise JobFailed("wrong_device", f"training ran on {result.device!r}, not on {job.device}")
        if disk.sha256_if_present(request.parent) != parent_sha256:
            raise InvalidResult('changed the "parent", which it may only read')
        files.collect(request.candidate, "candidate", job.folder / CANDIDATE_FILE)
        keep_state(request.early_state, "early_state")
        keep_state(request.new_state, "new_state")
    examples = result.examples
    return Effort(
        steps=result.steps,
        examples=examples,
        units=examples,
        loss=loss,
        step_seconds=seconds,
        leased_seconds=0,
    )


def _is_device(reported: str, asked: str) -> bool:
    if asked == CPU:
        return reported.lower() == CPU
    named = reported.startswith("GPU-") and asked in (reported, ANY_GPU)
    return named or bool(_THE_VISIBLE_GPU.fullmatch(reported))


def _training_limit(job: msg.Train, tick: Callable[[float], None]) -> Limit:
    """Elver cannot see where loading ends or a step begins, so the budgets are added up."""
    slack = job.budgets.loading + job.budgets.training
    if job.experiment.seconds is None:
        return Limit(slack, "load_seconds + step_seconds", renewed_by_output=True, tick=tick)
    return Limit(slack + job.experiment.seconds, "load_seconds + the slice + step_seconds", tick=tick)

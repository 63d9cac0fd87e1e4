"""The command recipe's side of `jobs.Engine`, and of `elver eval`."""

import shutil
import sys
import tempfile
from pathlib import Path
from time import monotonic

from ....ledger.names import CPU
from ....ledger.values import Metric, RecipeFacts
from ....recipes.command import CommandOptions
from ....recipes.counts import score
from ...files import disk
from ...run import Run
from .. import messages as msg
from ..steps import JobFailed, Report
from . import files
from .child import Child, Limit
from .data import training_files
from .exchange import StartRequest
from .scoring import count_file, scores_by
from .train import scoring_limit
from .train import train_job as train_job

MOST_SOURCES = 500


def facts_of(dataset: msg.Dataset) -> RecipeFacts:
    options = CommandOptions.of(dataset.recipe.options)
    names = options.source_names(dataset.root)
    if len(names) > MOST_SOURCES:
        raise JobFailed(
            "bad_input", f"the option sources matches more than the limit of {MOST_SOURCES} files"
        )
    return RecipeFacts(
        metric=Metric(
            name=options.metric, higher_is_better=options.higher_is_better, tolerance=options.tolerance
        ),
        rate=options.rate,
        fit_epochs=options.fit_epochs,
        sources={name: disk.sha256(dataset.root / options.directory / name) for name in names},
    )


def make_first_weights(
    dataset: msg.Dataset, seed: int, start: Path | None, target: Path, cache: Path
) -> msg.FirstWeights:
    """Write `target`: a copy of `start`, or else what the command starts with. No budget is known yet."""
    options, training = CommandOptions.of(dataset.recipe.options), training_files(dataset)
    with files.scratch_beside(target) as scratch:
        child, began = Child(options, dataset.root, CPU, scratch, passes_locks=False), monotonic()
        if start:
            files.lend(start, target)
        else:
            _start(child, seed, training.sources, target)
        first = files.lend(target, files.vacant(scratch, "scored", options.checkpoint))
        loaded = monotonic()
        scores = scores_by(child, dataset, cache, Limit())
        weights = scores.weights(first)
        scores.remember()
        return msg.FirstWeights(
            weights=weights,
            recipe=facts_of(dataset),
            data=training.ready,
            listing=training.listing,
            load_seconds=loaded - began,
            score_seconds=monotonic() - loaded,
        )


def _start(child: Child, seed: int, data: list[msg.Source], target: Path) -> None:
    request = StartRequest(
        result=child.result_path("start"),
        seed=seed,
        data=[files.named_link(source, child.folder, f"data/{number}") for number, source in enumerate(data)],
        checkpoint=files.vacant(child.folder, "first", child.options.checkpoint),
    )
    with child.running(request, Limit(), "bad_input"):
        files.collect(request.checkpoint, "checkpoint", target)


def read_data(job: msg.Prepare | msg.Train) -> tuple[msg.Ready, bytes]:
    training = training_files(job.dataset)
    return training.ready, training.listing


def score_job(job: msg.Score, report: Report) -> msg.Scored:
    options = CommandOptions.of(job.dataset.recipe.options)
    with files.scratch_beside(job.cache) as scratch:
        checkpoint = files.lend(job.weights, files.vacant(scratch, "scored", options.checkpoint))
        report(msg.Progress(stage="scoring"))
        child = Child(options, job.dataset.root, CPU, scratch)
        scores = scores_by(child, job.dataset, job.cache, scoring_limit(job.budgets, report))
        weights = scores.weights(checkpoint)
        scores.remember()
    return msg.Scored(weights=weights, recipe=facts_of(job.dataset))


def evaluate(run: Run, path: Path, device: str) -> dict[str, object]:
    state = run.state()
    options = CommandOptions.of(state.policy.options)
    with tempfile.TemporaryDirectory(prefix="elver-") as folder:
        scratch = Path(folder)
        with path.open("rb") as given:
            # Such as standard input, which the command does not share.
            if not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd")):
                with (path := files.vacant(scratch, "data", Path(state.policy.dev[0]).name)).open(
                    "wb"
                ) as copy:
                    shutil.copyfileobj(given, copy)
        checkpoint = files.lend(run.require_model(state), files.vacant(scratch, "scored", options.checkpoint))
        child = Child(options, run.root, device, scratch, passes_locks=False)
        counts = count_file(child, checkpoint, path, Limit())
    return {
        "metric": options.metric,
        "score": score(counts, options.scale),
        "examples": len(counts),
        "weights_sha256": checkpoint.sha256,
    }


def before_fork() -> None:
    """Nothing is loaded that a fork could spoil."""


def after_fork() -> None:
    """The command sets up its own threads."""


def gpu_bytes(job: msg.Train) -> int:
    """Only NVML can see what another program has reserved. Where it cannot, any amount may be the job's."""
    return int(job.gpu_memory_gb * 10**9) if job.gpu_memory_gb else sys.maxsize

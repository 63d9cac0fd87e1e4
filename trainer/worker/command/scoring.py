"""Has a command score checkpoints, and holds it to the same examples each time."""

from pathlib import Path

import numpy as np

from ....ledger.names import CPU
from ....ledger.values import Metric, RecipeFacts
from ....recipes.command import CommandOptions
from ....recipes.counts import Counts
from ...files import disk
from .. import messages as msg
from ..examples import require_unchanged
from ..steps import JobFailed, Report
from ..trial import Scores
from . import files
from .child import Child, Limit
from .exchange import InvalidResult, ScoreRequest, ScoreResult, read_result
from .files import Checkpoint

MOST_SOURCES = 500


def count_file(child: Child, checkpoint: Checkpoint, data: Path, limit: Limit) -> Counts:
    request = ScoreRequest(
        device=child.device_kind,
        result=child.result_path("score"),
        checkpoint=checkpoint.path,
        data=data.absolute(),
    )
    with child.running(request, limit, "bad_candidate"):
        counts = read_result(request.result, ScoreResult).counts()
        if disk.sha256_if_present(checkpoint.path) != checkpoint.sha256:
            raise InvalidResult("changed the checkpoint that it was only to read")
        return counts


def scores_by(child: Child, dataset: msg.Dataset, cache: Path, limit: Limit) -> Scores[Checkpoint]:
    def count(checkpoint: Checkpoint, source: msg.Source) -> Counts:
        counts = count_file(child, checkpoint, source.path, limit)
        require_unchanged(source)
        return counts

    return Scores(dataset, child.device_kind, cache, child.options.scale, count)


def require_paired(before: Counts, after: Counts, source: msg.Source) -> None:
    if len(before) != len(after):
        problem = f"{len(after)} scores for the candidate and {len(before)} for its parent"
    elif not np.array_equal(before[:, 0], after[:, 0]):
        problem = "other sizes for the candidate than for its parent"
    else:
        return
    raise JobFailed(
        "bad_candidate",
        f"on {source.origin} the command gave {problem}; it must score every example, in order",
    )


def scoring_limit(budgets: msg.Budgets, report: Report) -> Limit:
    progress = msg.Progress(stage="scoring", share_done=1)
    return Limit(budgets.scoring, "score_seconds", tick=lambda elapsed: report(progress))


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

"""Has a command score checkpoints, and holds it to the same examples each time."""

from pathlib import Path

import numpy as np

from ....ledger.names import CPU
from ....recipes.counts import Counts
from ...files import disk
from ..examples import require_unchanged
from ..messages import Dataset, Source
from ..steps import JobFailed
from ..trial import Scores
from .child import Child, Limit
from .exchange import InvalidResult, ScoreRequest, ScoreResult, read_result
from .files import Checkpoint


def count_file(child: Child, checkpoint: Checkpoint, data: Path, limit: Limit) -> Counts:
    request = ScoreRequest(
        device=CPU if child.device == CPU else "cuda",
        result=child.result_path("score"),
        checkpoint=checkpoint.path,
        data=data.absolute(),
    )
    with child.running(request, limit, "bad_candidate"):
        counts = read_result(request.result, ScoreResult).counts()
        if disk.sha256_if_present(checkpoint.path) != checkpoint.sha256:
            raise InvalidResult("changed the checkpoint that it was only to read")
        return counts


def scores_by(child: Child, dataset: Dataset, cache: Path, limit: Limit) -> Scores[Checkpoint]:
    def count(checkpoint: Checkpoint, source: Source) -> Counts:
        counts = count_file(child, checkpoint, source.path, limit)
        require_unchanged(source)
        return counts

    return Scores(dataset, CPU if child.device == CPU else "cuda", cache, child.options.scale, count)


def require_paired(before: Counts, after: Counts, source: Source) -> None:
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

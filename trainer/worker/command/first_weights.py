"""What `init` asks of a command: a first checkpoint, and its score."""

from pathlib import Path
from time import monotonic

from ....ledger.names import CPU
from ....recipes.command import CommandOptions
from .. import messages as msg
from . import files
from .child import Child, Limit
from .data import training_files
from .exchange import StartRequest
from .scoring import facts_of, scores_by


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

"""Which files a command trains on."""

from dataclasses import dataclass
from functools import lru_cache

from ....recipes.command import CommandRecipe
from ...plans import FIT_STEPS
from ..examples import exported, summary_of, training_examples
from ..messages import Dataset, Ready, Source


@dataclass(frozen=True)
class TrainingFiles:
    sources: list[Source]
    urgent: list[Source]
    listing: bytes
    ready: Ready


@lru_cache(maxsize=1)
def training_files(dataset: Dataset) -> TrainingFiles:
    selection = training_examples(CommandRecipe(), dataset)
    offered = {source.sha256: source for source in (*dataset.train, *exported(dataset)[1].values())}
    chosen, urgent = set(selection.examples), {selection.examples[index] for index in selection.urgent}
    return TrainingFiles(
        [source for sha256, source in offered.items() if sha256 in chosen],
        [source for sha256, source in offered.items() if sha256 in urgent],
        selection.listing(),
        # Batches are the trainer's secret. With this many, a fit has just the recipe's epochs.
        summary_of(selection, batches=FIT_STEPS),
    )

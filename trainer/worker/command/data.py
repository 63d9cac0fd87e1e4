"""Which files a command trains on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice

from ....recipes.command import CommandRecipe
from ....recipes.errors import BadData
from ...plans import FIT_STEPS
from ..examples import exported, summary_of, training_examples
from ..messages import Dataset, Ready, Source

LINE_BYTES = 65_536
SAMPLED_LINES = 200_000
FEWEST_LINES = 50
# In any format, chance puts a given line into other data exactly once with a probability of at most 1/e.
COPIED_SHARE = 0.9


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
    sources = [source for sha256, source in offered.items() if sha256 in chosen]
    _refuse_scored_lines(sources, dataset.scored)
    return TrainingFiles(
        sources,
        [source for sha256, source in offered.items() if sha256 in urgent],
        selection.listing(),
        # Batches are the trainer's secret. With this many, a fit has just the recipe's epochs.
        summary_of(selection, batches=FIT_STEPS),
    )


def _refuse_scored_lines(training: Sequence[Source], scored: Sequence[Source]) -> None:
    """Finds a scored set that was drawn from the training files and left in them."""
    samples = {source: Counter(islice(_line_hashes(source), SAMPLED_LINES)) for source in scored}
    wanted = set[int]().union(*samples.values())
    found = Counter(line for source in training for line in filter(wanted.__contains__, _line_hashes(source)))
    for source, sample in samples.items():
        unique = [line for line, count in sample.items() if count == 1]
        copied = sum(found[line] == 1 for line in unique)
        if len(unique) >= FEWEST_LINES and copied > COPIED_SHARE * len(unique):
            problem = (
                f"{copied / len(unique):.0%} of its lines are in the training files too, so its scores would "
                "mean nothing; take its examples out of them"
            )
            raise BadData(source.origin, None, problem)


def _line_hashes(source: Source) -> Iterator[int]:
    with source.path.open("rb") as file:
        yield from map(hash, map(bytes.strip, iter(partial(file.readline, LINE_BYTES), b"")))

"""Encodes a dataset once for each generation and spec."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...recipes.corpus import Corpus, Indices
from ...recipes.extension import extended
from ...recipes.files import read_spec
from ...recipes.spec import Spec
from .examples import read_examples, summary_of, training_examples
from .messages import Dataset, Ready, Source
from .model import recipe_of


@dataclass(frozen=True)
class TrainingSet:
    dataset: Dataset
    parent_spec: Spec
    spec: Spec
    """The parent's, or its extension if the data has new labels."""
    extension: str | None
    corpus: Corpus
    fingerprints: Indices
    urgent: Indices
    listing: bytes
    ready: Ready


# For a parent's spec and for its extension.
@lru_cache(maxsize=2)
def scored_corpora(dataset: Dataset, spec: Spec) -> dict[Source, Corpus]:
    return {source: Corpus.encode(spec, read_examples(spec.recipe, source)) for source in dataset.scored}


_kept: list[TrainingSet] = []


def training_set(dataset: Dataset, parent_spec: Spec) -> TrainingSet:
    for kept in _kept:
        if kept.dataset == dataset and parent_spec in (kept.parent_spec, kept.spec):
            return kept
    _kept.clear()  # first, or two sets would be in memory at once
    selection = training_examples(parent_spec.recipe, dataset)
    # The parent must still be scored, so the spec that is consumed is read from its text again.
    spec, extension = extended(Spec(parent_spec.text, parent_spec.recipe), selection.examples)
    corpus = Corpus.encode(spec, selection.examples)
    batches = max(1, -(-int(corpus.units.sum()) // spec.recipe.batch_units))
    fingerprints, urgent = (
        np.array(found, dtype=np.int64) for found in (selection.fingerprints, selection.urgent)
    )
    ready = summary_of(selection, batches)
    _kept.append(
        TrainingSet(
            dataset, parent_spec, spec, extension, corpus, fingerprints, urgent, selection.listing(), ready
        )
    )
    return _kept[0]


def warm_up(dataset: Dataset, weights: Path) -> TrainingSet:
    """Everything that a round can be spared by doing it before the fork."""
    parent_spec = read_spec(weights, recipe_of(dataset.recipe))
    training = training_set(dataset, parent_spec)
    for spec in (parent_spec, training.spec):
        spec.template()
        scored_corpora(dataset.scored_only(), spec)
    return training

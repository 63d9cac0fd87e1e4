"""Loads weights, and encodes a dataset once for each generation and spec."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...ledger.values import Metric, RecipeFacts
from ...recipes import user_code
from ...recipes.corpus import Corpus, Indices
from ...recipes.errors import BadWeights
from ...recipes.extension import extended
from ...recipes.files import read_spec, unpack_weights
from ...recipes.finding import find_recipe
from ...recipes.recipe import Recipe
from ...recipes.spec import Spec, Table
from .examples import read_examples, summary_of, training_examples
from .messages import Dataset, Ready, RecipeName, Source


@dataclass(frozen=True)
class Model:
    sha256: str
    spec: Spec
    weights: Table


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


def recipe_of(name: RecipeName) -> Recipe[Any]:
    return find_recipe(name.reference, name.options)


def facts_of(name: RecipeName) -> RecipeFacts:
    recipe = recipe_of(name)
    return RecipeFacts(
        metric=Metric(
            name=recipe.metric, higher_is_better=recipe.higher_is_better, tolerance=recipe.tolerance
        ),
        rate=recipe.rate,
        fit_epochs=recipe.fit_epochs,
        carry_batch_scale=recipe.carry_batch_scale,
        sources=user_code.sources(name.reference),
    )


def load_model(path: Path, recipe: Recipe[Any]) -> Model:
    """The hash is that of the bytes which were loaded, whatever happens to the file."""
    try:
        data = path.read_bytes()
        model = Model(hashlib.sha256(data).hexdigest(), *unpack_weights(data, recipe))
        model.spec.require_fit(model.weights)
    except OSError as error:
        raise BadWeights(f"{path}: cannot be read: {error.strerror}") from None
    except BadWeights as error:
        raise type(error)(f"{path}: {error}") from None
    return model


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
    batches = -(-int(corpus.units.sum()) // spec.recipe.batch_units)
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

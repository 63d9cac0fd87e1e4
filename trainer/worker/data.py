"""Reads and encodes a dataset once for each generation and spec."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...recipes.corpus import Corpus, Selection, select_for_training
from ...recipes.errors import BadData, BadWeights
from ...recipes.files import read_spec, unpack_weights
from ...recipes.recipe import Recipe
from ...recipes.spec import Spec, Table
from .. import disk
from .messages import Dataset, Ready, Source


@dataclass(frozen=True)
class Model:
    sha256: str
    spec: Spec
    weights: Table


def load_model(path: Path) -> Model:
    """The hash is that of the bytes which were loaded, whatever happens to the file."""
    try:
        data = path.read_bytes()
        return Model(hashlib.sha256(data).hexdigest(), *unpack_weights(data))
    except OSError as error:
        raise BadWeights(f"{path}: cannot be read: {error.strerror}") from None
    except BadWeights as error:
        raise BadWeights(f"{path}: {error}") from None


def read_examples(recipe: Recipe[Any, Any], source: Source) -> list[Any]:
    try:
        examples = list(recipe.read(source.path))
    except BadData as error:
        raise BadData(source.origin, error.line, error.problem) from None
    if disk.sha256(source.path) != source.sha256:
        raise BadData(source.origin, None, "it has changed since it was pinned")
    if not examples:
        raise BadData(source.origin, None, "it holds no examples")
    return examples


def training_examples(recipe: Recipe[Any, Any], dataset: Dataset) -> Selection:
    scored = [*dataset.dev, *filter(None, [dataset.heldout])]
    selection = select_for_training(
        recipe,
        [example for source in dataset.train for example in read_examples(recipe, source)],
        [example for source in scored for example in read_examples(recipe, source)],
    )
    if not selection.examples:
        problem = (
            f"nothing is left to train on: {selection.left_out} examples also occur in a scored set, "
            f"and {selection.too_long} are too long"
        )
        raise BadData(dataset.train[0].origin, None, problem)
    return selection


@lru_cache(maxsize=1)
def scored_corpora(dataset: Dataset, spec: Spec) -> dict[Source, Corpus]:
    sources = [*dataset.dev, *filter(None, [dataset.heldout])]
    return {source: Corpus.encode(spec, read_examples(spec.recipe, source)) for source in sources}


@lru_cache(maxsize=1)
def training_corpus(dataset: Dataset, spec: Spec) -> tuple[Corpus, Ready]:
    selection = training_examples(spec.recipe, dataset)
    corpus = Corpus.encode(spec, selection.examples)
    batches = -(-int(corpus.units.sum()) // corpus.recipe.batch_units)
    return corpus, Ready(
        examples=len(corpus), batches=batches, left_out=selection.left_out, too_long=selection.too_long
    )


def prepare(dataset: Dataset, weights: Path) -> Ready:
    spec = read_spec(weights)
    scored_corpora(dataset.but(train=()), spec)
    return training_corpus(dataset, spec)[1]

"""What `init` needs torch for: a spec designed from the data, its initial weights and their score."""

from pathlib import Path
from time import monotonic
from typing import Any

from ...recipes.errors import BadWeights
from ...recipes.files import NoSpec, pack_weights
from ...recipes.plain_weights import TORCH_SUFFIXES, plain_weights
from ...recipes.recipe import Recipe
from ...recipes.spec import Spec
from ..files import disk
from .examples import summary_of, training_examples
from .messages import Dataset, FirstWeights
from .model import facts_of, load_model, recipe_of
from .scores import Scorer


def make_first_weights(
    dataset: Dataset, seed: int, start: Path | None, target: Path, cache: Path
) -> FirstWeights:
    """Write `target`: the weights in `start`, or else untrained ones."""
    began = monotonic()
    recipe = recipe_of(dataset.recipe)
    selection = training_examples(recipe, dataset)
    if start and _has_spec(start, recipe):
        data = start.read_bytes()
    else:
        spec = Spec.seal(recipe, recipe.design(selection.examples), seed)
        weights = plain_weights(start, spec) if start else spec.initial()
        try:
            spec.require_fit(weights)
        except BadWeights as error:
            raise BadWeights(f"{start}: {error}") from None
        data = pack_weights(spec, weights)
    disk.put(target, data)
    loaded = monotonic()
    scorer = Scorer(dataset, "cpu", cache)
    weights = scorer.weights(load_model(target, recipe))
    scorer.remember()
    return FirstWeights(
        weights=weights,
        recipe=facts_of(dataset.recipe),
        data=summary_of(selection, batches=1),
        listing=selection.listing(),
        load_seconds=loaded - began,
        score_seconds=monotonic() - loaded,
    )


def _has_spec(path: Path, recipe: Recipe[Any]) -> bool:
    if path.suffix in TORCH_SUFFIXES and path.is_file():
        return False
    try:
        load_model(path, recipe)
    except NoSpec:
        return False
    return True

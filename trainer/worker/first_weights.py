"""What `init` needs torch for: a spec designed from the data, its initial weights and their score."""

from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from ...ledger.values import Metric, RecipeFacts, Weights
from ...recipes.errors import BadWeights
from ...recipes.files import pack_weights
from ...recipes.recipe import find_recipe
from ...recipes.spec import Spec
from .. import disk
from .data import Model, load_model, training_examples
from .messages import Dataset
from .scores import Scorer


@dataclass(frozen=True)
class FirstWeights:
    weights: Weights
    recipe: RecipeFacts
    examples: int
    left_out: int
    too_long: int
    load_seconds: float
    score_seconds: float


def load_usable_model(path: Path) -> Model:
    model = load_model(path)
    try:
        model.spec.bind(model.weights)
    except BadWeights as error:
        raise BadWeights(f"{path}: {error}") from None
    return model


def make_first_weights(
    dataset: Dataset, seed: int, start: Path | None, target: Path, cache: Path
) -> FirstWeights:
    """Write `target`: a copy of `start`, or else untrained weights."""
    began = monotonic()
    recipe = find_recipe(dataset.recipe)
    selection = training_examples(recipe, dataset)
    if start:
        load_usable_model(start)  # so that an error names the user's file
        data = start.read_bytes()
    else:
        spec = Spec.seal(recipe.name, recipe.design(selection.examples), seed)
        data = pack_weights(spec, spec.initial())
    disk.put(target, data)
    loaded = monotonic()
    scorer = Scorer(dataset, "cpu", cache)
    weights = scorer.weights(load_model(target))
    scorer.remember()
    metric = Metric(name=recipe.metric, higher_is_better=recipe.higher_is_better, tolerance=recipe.tolerance)
    facts = RecipeFacts(metric=metric, rate=recipe.rate, fit_epochs=recipe.fit_epochs)
    counts = len(selection.examples), selection.left_out, selection.too_long
    return FirstWeights(weights, facts, *counts, loaded - began, monotonic() - loaded)

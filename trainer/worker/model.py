"""Finds a torch recipe, and loads weights for it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...ledger.values import Metric, RecipeFacts
from ...recipes import user_code
from ...recipes.errors import BadWeights
from ...recipes.files import unpack_weights
from ...recipes.finding import find_recipe
from ...recipes.recipe import Recipe
from ...recipes.spec import Spec, Table
from .messages import RecipeName


@dataclass(frozen=True)
class Model:
    sha256: str
    spec: Spec
    weights: Table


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

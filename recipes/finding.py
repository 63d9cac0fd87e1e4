"""From a config's `recipe` and `options` to the object. This module loads without torch."""

import inspect
import json
import math
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any, cast

from . import user_code
from .errors import RecipeError
from .reader import Reader
from .recipe import Recipe

COMMAND = "command"
# The recipe, and a reader for it that starts quickly.
_BUILT_IN = {
    "parser": ("parser.recipe:ParserRecipe", "parser.reader:TreeReader"),
    "encoder-parser": ("hf.parser:EncoderParser", "parser.reader:TreeReader"),
    "classifier": ("hf.classifier:Classifier", "hf.texts:TextReader"),
    COMMAND: ("command:CommandRecipe", "command:CommandRecipe"),
}

Options = Mapping[str, object]


def find_recipe(reference: str, options: Options | None = None) -> Recipe[Any]:
    """The same object each time, so that what is derived from it can be kept."""
    return _find_recipe(reference, json.dumps(options or {}, sort_keys=True))


def is_watched(reference: str) -> bool:
    """Whether Elver notices an edit of the code that scores. It cannot know all that a command loads."""
    return reference != COMMAND and (reference in _BUILT_IN or user_code.is_all_in_its_folder(reference))


def find_reader(reference: str, options: Options | None = None) -> Reader[Any]:
    if reference not in _BUILT_IN:
        return find_recipe(reference, options)
    make = _built_in(_BUILT_IN[reference][1])
    taken = inspect.signature(make).parameters
    return make(**{key: value for key, value in (options or {}).items() if key in taken})


@cache
def _find_recipe(reference: str, options: str) -> Recipe[Any]:
    if reference == COMMAND:
        raise RecipeError("this run trains with a command, and only that program can open its model")
    if reference not in _BUILT_IN and ":" not in reference:
        known = ", ".join(_BUILT_IN)
        raise RecipeError(f"there is no recipe named {reference!r}; give {known}, or FILE.py:NAME")
    found = _built_in(_BUILT_IN[reference][0]) if reference in _BUILT_IN else user_code.load(reference)
    recipe = _made(found, json.loads(options), reference)
    if not isinstance(recipe, Recipe):
        raise RecipeError(f"{reference} is a {type(recipe).__name__}, not a subclass of elver.recipes.Recipe")
    _check_declarations(recipe := cast(Recipe[Any], recipe), reference)
    return recipe


def _built_in(place: str) -> Any:
    module, _, name = place.partition(":")
    try:
        return getattr(import_module(f".{module}", __package__), name)
    except ModuleNotFoundError as error:
        raise RecipeError(f"this recipe needs {error.name}; install Elver with its `hf` extra") from None


def _made(found: object, options: Options, reference: str) -> object:
    if not (inspect.isclass(found) or inspect.isfunction(found)):
        if options:
            raise RecipeError(f"{reference} is an instance, so it takes no options; name its class instead")
        return found
    signature = inspect.signature(found)
    try:
        signature.bind(**options)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "none"
        raise RecipeError(f"the options do not fit {reference}: {error}; it takes {known}") from None
    try:
        return found(**options)
    except RecipeError:
        raise
    except Exception as error:
        raise RecipeError(f"{reference} cannot be set up: {user_code.describe(error)}") from None


def _check_declarations(recipe: Recipe[Any], reference: str) -> None:
    def number(name: str) -> float:
        value = getattr(recipe, name, None)
        return value if isinstance(value, int | float) and math.isfinite(value) else math.nan

    def is_count(name: str) -> bool:
        return isinstance(number(name), int) and number(name) >= 1

    demands = {
        'metric to a name, such as "accuracy"': isinstance(getattr(recipe, "metric", None), str),
        "higher_is_better to True or False": isinstance(getattr(recipe, "higher_is_better", None), bool),
        "tolerance to the loss that one install may bring, in the metric's units": number("tolerance") >= 0,
        "rate to a number above 0": number("rate") > 0,
        "scale to a number above 0": number("scale") > 0,
        "batch_units to a whole number from 1": is_count("batch_units"),
        "fit_epochs to a whole number from 1": is_count("fit_epochs"),
    }
    if unmet := [demand for demand, met in demands.items() if not met]:
        raise RecipeError(f"the recipe {reference} must set {'; and '.join(unmet)}")

"""The architecture as a sealed value. It holds no live weights, so training never changes it."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from textwrap import shorten
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from .errors import BadWeights
from .recipe import Blueprint, Recipe, find_recipe

Table = Mapping[str, Tensor]


@dataclass(frozen=True, slots=True, repr=False)
class Spec:
    text: str
    """The whole spec as canonical JSON, which leaves no part of it open to change."""

    def __post_init__(self) -> None:
        with suppress(ValueError, RecursionError):
            match json.loads(self.text):
                case {"recipe": str(), "blueprint": dict(), "initial_seed": int()}:
                    return
                case _:
                    pass
        raise BadWeights("the spec is damaged")

    @classmethod
    def seal(cls, recipe: str, blueprint: Blueprint, initial_seed: int) -> "Spec":
        parts = {"recipe": recipe, "blueprint": blueprint, "initial_seed": initial_seed}
        return cls(json.dumps(parts, sort_keys=True, separators=(",", ":"), allow_nan=False))

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a sealed spec cannot be copied; share it, and clone the state instead")

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @property
    def recipe(self) -> Recipe[Any, Any]:
        return find_recipe(json.loads(self.text)["recipe"])

    @property
    def blueprint(self) -> Blueprint:
        return json.loads(self.text)["blueprint"]

    def initial(self) -> Table:
        """Fresh initial weights, the same each time."""
        return self._build().state_dict()

    def bind(self, weights: Table, device: str = "cpu") -> nn.Module:
        """A private module that holds a copy of `weights`."""
        try:
            module = self._build()
        except (LookupError, TypeError, ValueError) as error:
            raise BadWeights(f"the spec is damaged, or from another release ({error!r})") from None
        try:
            module.load_state_dict(weights)
        except RuntimeError as error:
            raise BadWeights(f"the weights do not fit their spec: {shorten(str(error), 300)}") from None
        return module.to(device).eval()

    def _build(self) -> nn.Module:
        parts = json.loads(self.text)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(parts["initial_seed"])
            return find_recipe(parts["recipe"]).build(parts["blueprint"])

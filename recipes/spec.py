"""The architecture as a sealed value. It holds no live weights, so training never changes it."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NoReturn

from torch import Tensor, nn

from .building import build_module, frozen_sha256, stored_tensors
from .errors import BadWeights, RecipeError
from .recipe import Blueprint, Recipe
from .user_code import describe

Table = Mapping[str, Tensor]


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Spec:
    text: str
    """The whole spec as canonical JSON, which leaves no part of it open to change."""
    recipe: Recipe[Any]
    """Comes from the config. A file of weights never names code to run."""
    _futures: list["Draft"] = field(default_factory=list["Draft"], init=False)

    def __post_init__(self) -> None:
        with suppress(ValueError, RecursionError):
            match json.loads(self.text):
                case {"recipe": str(name), "blueprint": dict(), "initial_seed": int()}:
                    if name != self.recipe.name:
                        raise BadWeights(f"the weights are for the recipe {name!r}, not {self.recipe.name!r}")
                    return
                case _:
                    pass
        raise BadWeights("the spec is damaged")

    @classmethod
    def seal(cls, recipe: Recipe[Any], blueprint: Blueprint, initial_seed: int) -> "Spec":
        return Draft(recipe, blueprint, initial_seed).seal()

    def reopen(self) -> "Draft":
        """Consumes the spec, so that one prefix never has two futures."""
        parts = self._parts()
        self._futures.append(Draft(self.recipe, parts["blueprint"], parts["initial_seed"], self.sha256))
        return self._futures[0]

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a sealed spec cannot be copied; share it, and clone the state instead")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.text == other.text and self.recipe is other.recipe

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @property
    def blueprint(self) -> Blueprint:
        return self._parts()["blueprint"]

    def initial(self) -> Table:
        """Fresh initial weights, the same each time: what is trained, and the buffers."""
        return {name: tensor.detach().clone() for name, tensor in stored_tensors(self.template()).items()}

    def bind(self, weights: Table, device: str = "cpu") -> nn.Module:
        """A private module that holds a copy of `weights`, and shares what is frozen."""
        template = self.template()
        tensors = template.state_dict(keep_vars=True)
        self.require_fit(weights)
        own = {id(tensors[name]) for name in weights}
        shared: dict[int, Any] = {
            id(tensor): nn.Parameter(tensor.data, requires_grad=False)
            for tensor in template.parameters()
            if id(tensor) not in own
        }
        module = deepcopy(template, shared)
        targets = module.state_dict()
        for name, tensor in weights.items():
            targets[name].copy_(tensor.detach())
        return module.to(device).eval()

    def require_fit(self, weights: Table) -> None:
        _require_fit(weights, self.template().state_dict(), stored_tensors(self.template()))

    def template(self) -> nn.Module:
        """Built once, and never run or changed."""
        self._require_unconsumed()
        return _template(self)

    def _parts(self) -> dict[str, Any]:
        self._require_unconsumed()
        return json.loads(self.text)

    def _require_unconsumed(self) -> None:
        if self._futures:
            raise TypeError("this spec was reopened; use the one that was sealed from it")


@dataclass
class Draft:
    """A spec while it can still be changed. It is sealed once."""

    recipe: Recipe[Any]
    blueprint: Blueprint
    initial_seed: int
    extends: str | None = None
    _sealed: bool = field(default=False, init=False)

    def seal(self) -> Spec:
        if self._sealed:
            raise TypeError("this draft is sealed already")
        try:
            # As `build` will meet it later, when tuples have become lists and keys text.
            blueprint = json.loads(json.dumps(self.blueprint, sort_keys=True, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise RecipeError(f"a blueprint must be a dict of JSON values: {error}") from None
        frozen = frozen_sha256(build_module(self.recipe, blueprint, self.initial_seed))
        parts = {"recipe": self.recipe.name, "blueprint": blueprint, "initial_seed": self.initial_seed}
        parts |= {key: value for key, value in (("extends", self.extends), ("frozen", frozen)) if value}
        self._sealed = True
        return Spec(json.dumps(parts, sort_keys=True, separators=(",", ":")), self.recipe)


# A parent's and its extension's.
@lru_cache(maxsize=2)
def _template(spec: Spec) -> nn.Module:
    parts = json.loads(spec.text)
    try:
        module = build_module(spec.recipe, parts["blueprint"], parts["initial_seed"])
    except (LookupError, TypeError, ValueError) as error:
        raise BadWeights(
            f"the spec is damaged, or the recipe no longer builds it: {describe(error)}"
        ) from None
    if frozen_sha256(module) != parts.get("frozen"):
        raise BadWeights(
            "the frozen parameters that the recipe builds are not those that the weights were trained with; "
            "restore the base model, and keep the same parameters frozen"
        )
    return module


def _require_fit(weights: Table, known: Table, needed: Table) -> None:
    problems = [f"{name} is missing" for name in needed if name not in weights]
    for name, tensor in weights.items():
        if name not in known:
            problems.append(f"the module has no {name}")
        elif tensor.shape != known[name].shape:
            problems.append(f"{name} has the shape {list(tensor.shape)}, not {list(known[name].shape)}")
        # A mask may hold infinities by design.
        elif not is_finite(tensor) and is_finite(known[name]):
            raise BadWeights("the weights are not all finite")
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise BadWeights(f"the weights do not fit their spec: {'; '.join(problems[:3])}{more}")


def is_finite(tensor: Tensor) -> bool:
    """The sum is a quick proof, but it can overflow."""
    return bool(tensor.detach().sum().isfinite() or tensor.isfinite().all())

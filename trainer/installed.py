"""The installed model, for programs that use it. This module loads torch."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from ..ledger.errors import Refusal
from ..recipes.batches import to_device
from ..recipes.errors import BadWeights
from ..recipes.finding import COMMAND
from ..recipes.recipe import Batch, Blueprint, Recipe
from .files.inputs import Hashes, recipe_named
from .run import Run
from .worker.model import load_model, recipe_of


@dataclass(frozen=True)
class Installed:
    """One install. Later ones never change it, so it can go on serving while they load."""

    module: nn.Module
    """In eval mode."""
    recipe: Recipe[Any]
    blueprint: Blueprint
    sha256: str
    device: str

    def batch(self, examples: Sequence[Any]) -> Batch:
        """Examples as the recipe reads them, encoded and collated on the module's device."""
        return to_device(self.recipe.collate(list(map(self._encode, examples))), self.device)

    @cached_property
    def predict(self) -> Callable[[Sequence[Any]], list[Any]]:
        """From inputs to answers, for recipes that define a `predictor`."""
        return self.recipe.predictor(self.module, self.blueprint)

    @cached_property
    def _encode(self) -> Any:
        return self.recipe.encoder(self.blueprint)


class LiveModel:
    """Follows a run's installs. It holds no lock, and needs only read access."""

    def __init__(self, run: Path | str, device: str = "cpu") -> None:
        with Run(Path(run)) as opened:
            state = opened.state()
            self._path = opened.require_model(state)
        if state.policy.recipe == COMMAND:
            raise Refusal(
                f"only the trainer of a command recipe can open its checkpoint, which is {self._path}"
            )
        self._recipe = recipe_of(recipe_named(opened.root, state.policy, {}))
        self._device, self._hashes = device, Hashes()
        self._refused: str | None = None
        self._latest = self._load()

    def latest(self) -> Installed:
        """Costs a stat while nothing is new. A file that someone is still copying in is passed over."""
        with suppress(Refusal):  # it is missing
            if (found := self._hashes.of(self._path)) not in (self._latest.sha256, self._refused):
                try:
                    self._latest = self._load()
                except BadWeights as error:
                    self._refused = found
                    warnings.warn(f"the last good model stays in use: {error}", stacklevel=2)
        return self._latest

    def follow(self, poll_seconds: float = 1) -> Iterator[Installed]:
        """The installed model, and then each that replaces it, for ever."""
        yield (last := self.latest())
        while True:
            if self.latest() is last:
                time.sleep(poll_seconds)
            else:
                yield (last := self._latest)

    def _load(self) -> Installed:
        model = load_model(self._path, self._recipe)
        module = model.spec.bind(model.weights, self._device)
        return Installed(module, self._recipe, model.spec.blueprint, model.sha256, self._device)


def load_installed(run: Path | str, device: str = "cpu") -> Installed:
    return LiveModel(run, device).latest()

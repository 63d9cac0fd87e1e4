"""What Elver needs to know about a model in order to train and score it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from .errors import RecipeError

Example = TypeVar("Example")
Item = TypeVar("Item")

Blueprint = dict[str, Any]
"""Shapes and vocabularies, as JSON values."""
Batch = tuple[Tensor, ...]
Counts = NDArray[np.float64]
"""A row for each example, and a column for each name in `Recipe.counted`."""


class Recipe(Protocol[Example, Item]):
    """An `Example` is what a file holds; an `Item` is an example encoded for one blueprint."""

    name: str
    metric: str
    higher_is_better: bool
    tolerance: float
    counted: tuple[str, ...]
    """First what the score is out of, then what it earns, then anything else worth reporting."""
    scale: float
    """100 for a percentage."""
    rate: float
    """The peak learning rate for training from scratch."""
    fit_epochs: int
    batch_units: int
    max_training_units: int

    def read(self, path: Path) -> Iterator[Example]:
        """Raise `BadData` for anything that is not a whole, labelled example."""
        ...

    def input_key(self, example: Example) -> str:
        """Equal for examples with the same input, so that scored examples stay out of training."""
        ...

    def supervision(self, example: Example) -> str:
        """All that the model could learn from the example."""
        ...

    def units(self, example: Example) -> int:
        """The example's size, in whatever makes a batch large."""
        ...

    def design(self, examples: Sequence[Example]) -> Blueprint: ...

    def build(self, blueprint: Blueprint) -> nn.Module: ...

    def encoder(self, blueprint: Blueprint) -> Callable[[Example], Item]: ...

    def collate(self, items: Sequence[Item]) -> Batch: ...

    def loss(self, module: nn.Module, batch: Batch) -> Tensor: ...

    def count(self, module: nn.Module, batch: Batch) -> Counts: ...


def find_recipe(name: str) -> Recipe[Any, Any]:
    from .parser.recipe import ParserRecipe

    if name != ParserRecipe.name:
        raise RecipeError(f"there is no recipe named {name!r}; the built-in one is {ParserRecipe.name!r}")
    return ParserRecipe()

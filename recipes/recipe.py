"""What Elver needs to know about a model in order to train and score it. This module loads without torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .errors import RecipeError
from .reader import Example, Reader

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

    from .counts import Counts

Blueprint = dict[str, Any]
"""Shapes and vocabularies, as JSON values."""
Batch = Any
"""Tensors, in any nesting of tuples, lists and dicts. Elver moves them to the device."""


class Extension(NamedTuple):
    blueprint: Blueprint
    news: str
    """What was added, for the log."""


class Recipe(Reader[Example]):
    """Subclass this. Set `metric`, `higher_is_better` and `tolerance`; define `read`, `build`, `loss`
    and `score`. The rest has defaults.
    """

    metric: str
    higher_is_better: bool
    tolerance: float
    """How much one install may lose on the first dev set, in the metric's units."""
    name: str = "custom"
    """Stored with the weights. A recipe loads only weights that carry its name."""
    scale: float = 1
    """100 turns scores from 0 to 1 into a percentage."""
    counted: tuple[str, ...] = ("examples", "score")
    """The columns of `count`: what the score is out of, what it earns, then anything else to report."""
    rate: float = 1e-3
    """The peak learning rate, for AdamW."""
    weight_decay: float = 0.1
    fit_epochs: int = 10
    batch_units: int = 32
    """A batch holds at most this many `units`, padding included; by default, this many examples."""
    carry_batch_scale: int = 1
    """Batches are this many times larger under `carry` and in a fit, which suits preconditioned steps."""
    autocast: torch.dtype | None = None
    """Mixed precision, on any device that the run uses."""
    gpu_autocast: torch.dtype | None = None
    """Without `autocast`: mixed precision for training on a GPU. Scores then do not depend on the device."""
    loader_workers: int = 0
    """Processes that run `collate` ahead of training."""

    def design(self, examples: Sequence[Example]) -> Blueprint:
        """What `build` and `encoder` need to know about the first training data."""
        return {}

    def build(self, blueprint: Blueprint) -> nn.Module:
        """The model, on the CPU. Frozen parameters are not stored, so they must be the same each time."""
        raise self._missing("build(blueprint)")

    def encoder(self, blueprint: Blueprint) -> Callable[[Example], Any]:
        """Turns an example into an item for `collate`, once for each generation of the data."""
        return lambda example: example

    def encoded_units(self, example: Example, item: Any) -> int:
        """The size that batches go by, where `encoder` knows it better than `units`."""
        return self.units(example)

    def collate(self, items: Sequence[Any]) -> Batch:
        from torch.utils.data import default_collate  # pyright: ignore[reportUnknownVariableType]

        return default_collate(list(items))

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        """One number."""
        raise self._missing("loss(module, batch)")

    def score(self, module: nn.Module, batch: Batch) -> Tensor:
        """One number for each example. The metric is their mean, times `scale`."""
        raise self._missing("score(module, batch)")

    def count(self, module: nn.Module, batch: Batch) -> Counts:
        """Define this instead of `score` where examples weigh differently: a row of `counted` for each."""
        import numpy as np
        import torch

        scores = torch.as_tensor(self.score(module, batch)).cpu().double().numpy()
        if scores.ndim != 1:
            raise RecipeError(f"score must return one number for each example, not the shape {scores.shape}")
        return cast("Counts", np.stack([np.ones_like(scores), scores], 1))

    def rate_share(self, parameter: str) -> float:
        """The share of `rate` at which the parameter of this name learns."""
        return 1

    def preconditions(self, parameter: str) -> bool:
        """Whether `carry` and a fit whiten this matrix's steps. It pays where batches are large beside it."""
        return False

    def extend(self, blueprint: Blueprint, examples: Sequence[Example]) -> Extension | None:
        """A larger blueprint, if `examples` have labels that this one lacks."""
        return None

    def row_names(self, blueprint: Blueprint) -> Mapping[str, Sequence[str]]:
        """For tensors whose rows `extend` may move. In any other, values keep their positions."""
        return {}

    def first_rows(self, blueprint: Blueprint, tensor: str, row: str) -> Sequence[str] | None:
        """The old rows whose mean a new named row starts as; None for all. A mean outscores none of them."""
        return None

    def predictor(self, module: nn.Module, blueprint: Blueprint) -> Callable[[Sequence[Any]], list[Any]]:
        """A function from unlabelled inputs to answers, for programs that use the model."""
        raise self._missing("predictor(module, blueprint)")

    def export(self, module: nn.Module, blueprint: Blueprint, folder: Path) -> None:
        """Write the model into `folder`, in a form that needs no Elver."""
        import safetensors.torch

        safetensors.torch.save_model(module, str(folder / "model.safetensors"))

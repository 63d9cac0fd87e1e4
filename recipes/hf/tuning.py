"""What the recipes that fine-tune a pretrained encoder share: their options, rates and pin."""

import math
from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import PreTrainedModel

from ..errors import RecipeError
from ..reader import Example
from ..recipe import Blueprint, Recipe
from . import pretrained
from .windows import Cutter

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_WIDTH = 384
PRECISIONS = {"auto": None, "float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}


class FineTuning(Recipe[Example]):
    """`rate` is the encoder's. Unless it is given, it is scaled from the default encoder's by width."""

    head_rate: float

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        rate: float | None = None,
        batch_tokens: int | None = None,
        precision: str = "auto",
    ) -> None:
        demands = {
            "encoder must be a name on the Hugging Face Hub, or a folder": type(encoder) is str and encoder,
            "rate must be a number above 0, such as 5e-5": rate is None
            or (type(rate) in (int, float) and 0 < rate < math.inf),
            "batch_tokens must be a whole number from 1": batch_tokens is None
            or (type(batch_tokens) is int and batch_tokens >= 1),
            f"precision must be one of {', '.join(PRECISIONS)}": precision in tuple(PRECISIONS),
        }
        if unmet := [demand for demand, met in demands.items() if not met]:
            raise RecipeError(f"the option {unmet[0]}")
        self.encoder_name, self._scales_rate = encoder, rate is None
        self.rate = rate or self.rate
        self.batch_units = batch_tokens or self.batch_units
        self.autocast = PRECISIONS[precision]
        self.gpu_autocast = torch.float16 if precision == "auto" else None
        self._encoder_share, self._head = 1.0, frozenset[str]()

    def rate_share(self, parameter: str) -> float:
        return self.head_rate / self.rate if parameter in self._head else self._encoder_share

    def _set_rates(self, encoder: PreTrainedModel, head: Iterable[str]) -> None:
        """For `build`, which is the first to see the encoder. A recipe only ever builds one."""
        narrowness = DEFAULT_WIDTH / encoder.config.hidden_size
        self._encoder_share = min(narrowness, narrowness**2) if self._scales_rate else 1
        self._head = frozenset(head)

    def _pinned(self) -> Blueprint:
        return {"encoder": pretrained.pin(self.encoder_name)}

    def _folder(self, blueprint: Blueprint) -> Path:
        return pretrained.locate(blueprint["encoder"], self.encoder_name)

    def _cutter(self, blueprint: Blueprint) -> Cutter:
        return Cutter(self._folder(blueprint), blueprint["encoder"]["window"])

    def _save(self, model: PreTrainedModel, blueprint: Blueprint, folder: Path) -> None:
        pretrained.save(model, self._folder(blueprint), blueprint["encoder"]["window"], folder)

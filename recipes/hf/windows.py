"""Cuts tokens into overlapping windows that an encoder can read, and pads them into a batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from .pretrained import load_tokenizer

Windows = NDArray[np.int32]
"""A row for each window."""

PADDING = -1
OVERLAP_DIVISOR = 8


class Cutter:
    def __init__(self, folder: Path, window: int) -> None:
        # One text at a time, the backend starts no threads, which a fork server could not have.
        self._tokenizer: Any = load_tokenizer(folder).backend_tokenizer
        probe = self._tokenizer.encode("a")
        inner = [place for place, special in enumerate(probe.special_tokens_mask) if not special]
        self._opening: list[int] = probe.ids[: inner[0]]
        self._closing: list[int] = probe.ids[inner[-1] + 1 :]
        self._room = window - len(self._opening) - len(self._closing)
        self._overlap = window // OVERLAP_DIVISOR

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def windows(self, tokens: Sequence[int], frame: int | None = None) -> Windows:
        """Each is framed by the special tokens, or by `frame` in their places."""
        opening, closing = (
            part if frame is None else [frame] * len(part) for part in (self._opening, self._closing)
        )
        starts = range(0, max(1, len(tokens) - self._overlap), self._room - self._overlap)
        rows = [[*opening, *tokens[start : start + self._room], *closing] for start in starts]
        return np.array([row + [PADDING] * (len(rows[0]) - len(row)) for row in rows], dtype=np.int32)


def stacked(items: Sequence[Windows]) -> tuple[Tensor, Tensor]:
    """All the windows, and for each the position of its item."""
    sizes = [len(item) for item in items]
    table = np.full((sum(sizes), max(item.shape[1] for item in items)), PADDING, dtype=np.int64)
    for item, end in zip(items, np.cumsum(sizes), strict=True):
        table[end - len(item) : end, : item.shape[1]] = item
    return torch.from_numpy(table), torch.arange(len(items)).repeat_interleave(torch.tensor(sizes))


def read_windows(model: PreTrainedModel, tokens: Tensor, **outputs: bool) -> Any:
    present = tokens != PADDING
    padded = tokens.where(present, model.config.pad_token_id)
    return model(input_ids=padded, attention_mask=present.long(), return_dict=True, **outputs)


def group_means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The mean of the rows in each group; zeros for an empty one."""
    sums = values.new_zeros(count, values.shape[1]).index_add(0, groups, values)
    sizes = values.new_zeros(count).index_add(0, groups, values.new_ones(len(groups)))
    return sums / sizes.clamp(min=1)[:, None]

"""The conditions under which a batch meets a module: device, precision and chance."""

import random
from collections.abc import Generator, Mapping, MutableMapping
from contextlib import contextmanager
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any, cast

import numpy as np
import torch

from .recipe import Batch, Recipe


def to_device(batch: Batch, device: str) -> Batch:
    if device == "cpu":
        return batch
    if isinstance(batch, torch.Tensor):
        # Only a copy from pinned memory lets the host go on while the GPU is busy.
        if device.startswith("cuda") and batch.is_cpu and batch.layout == torch.strided:
            batch = torch.empty_like(batch, pin_memory=True).copy_(batch)
        return batch.to(device, non_blocking=True)
    if isinstance(batch, Mapping):
        parts = {key: to_device(part, device) for key, part in cast(Mapping[str, Batch], batch).items()}
        moved = copy(cast(MutableMapping[str, Batch], batch))
        moved.update(parts)
        return moved
    # Before tuples, because a PackedSequence is one, and part of it must stay on the CPU.
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, tuple | list):
        kind = cast(Any, batch).__class__
        return getattr(kind, "_make", kind)(to_device(part, device) for part in cast(list[Batch], batch))
    if is_dataclass(batch):
        batch = copy(batch)
        for field in fields(batch):
            object.__setattr__(batch, field.name, to_device(getattr(batch, field.name), device))
    return batch


def mixed_precision(recipe: Recipe[Any], device: str, *, training: bool = False) -> torch.autocast:
    precision = training_precision(recipe, device) if training else recipe.autocast
    return torch.autocast(torch.device(device).type, precision, enabled=precision is not None)


def training_precision(recipe: Recipe[Any], device: str) -> torch.dtype | None:
    return recipe.autocast or (None if device == "cpu" else recipe.gpu_autocast)


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Generator[None]:
    """Seeds every generator that a recipe is likely to draw from, and restores them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[] if device == "cpu" else [device]):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if device != "cpu":
            torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)

"""Builds a recipe's module, fit for training, and tells its stored tensors from its frozen ones."""

import hashlib
from typing import Any

import torch
from torch import Tensor, nn

from .batches import seeded
from .errors import RecipeError
from .recipe import Blueprint, Recipe


def build_module(recipe: Recipe[Any], blueprint: Blueprint, seed: int) -> nn.Module:
    with seeded(seed):
        module = recipe.build(blueprint)
    if not isinstance(module, nn.Module):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise RecipeError(f"build must return a torch.nn.Module, not a {type(module).__name__}")
    trainable = [tensor for tensor in module.parameters() if tensor.requires_grad]
    if not trainable:
        raise RecipeError("the module has no parameter to train")
    if any(isinstance(tensor, nn.UninitializedParameter) for tensor in trainable):
        raise RecipeError("the module has lazy layers; run one batch through it in build")
    _refuse_shared_memory(module)
    for tensor in trainable:
        # In half precision, most of an optimizer's steps would be rounded away.
        if tensor.dtype in (torch.float16, torch.bfloat16):
            if recipe.autocast is None:
                raise RecipeError(
                    f"parameters in {tensor.dtype} need `autocast = {tensor.dtype}` in the recipe"
                )
            tensor.data = tensor.data.float()
        # The fused optimizer walks a parameter, its gradient and its moments as flat memory, side by side.
        tensor.data = tensor.data.contiguous()
    return module


def _refuse_shared_memory(module: nn.Module) -> None:
    """A copy of the module would untie such parameters without a word."""
    names: dict[int, str] = {}
    for name, tensor in module.named_parameters():
        if tensor.requires_grad and tensor.numel() and names.setdefault(tensor.data_ptr(), name) != name:
            raise RecipeError(
                f"{names[tensor.data_ptr()]} and {name} are two parameters on the same memory; "
                "tie them as one, with `a.weight = b.weight`, or give each a clone"
            )


def stored_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Everything but frozen parameters. A tied tensor stands once, under its first name."""
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor) and (tensor.requires_grad or not isinstance(tensor, nn.Parameter)):
            first_names.setdefault(id(tensor), (name, tensor))
    return dict(first_names.values())


def frozen_sha256(module: nn.Module) -> str | None:
    frozen = [tensor.data for tensor in module.parameters() if not tensor.requires_grad]
    hasher = hashlib.sha256()
    for tensor in frozen:
        hasher.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest() if frozen else None

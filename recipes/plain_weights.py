"""Takes over weights that were saved without Elver: a `state_dict`, as safetensors or by `torch.save`."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import safetensors.torch
import torch
from safetensors import SafetensorError

from .errors import BadWeights
from .spec import Spec, Table

TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")


def plain_weights(path: Path, spec: Spec) -> Table:
    """What the file has for `spec`. A frozen tensor is kept only where the recipe builds another."""
    given, stored = _read(path), spec.initial()
    known = spec.template().state_dict(keep_vars=True)
    if unknown := sorted(given.keys() - known.keys()):
        raise BadWeights(
            f"{path} has {len(unknown)} tensors that the module lacks, such as {unknown[0]}; "
            f"the module's names are like {next(iter(known))}"
        )
    # A tied tensor may have been saved under any of its names.
    first_names = {id(tensor): name for name, tensor in reversed(known.items())}
    found: dict[str, torch.Tensor] = {}
    for name, tensor in given.items():
        first, tensor = first_names[id(known[name])], tensor.to(known[name].dtype)
        if found.setdefault(first, tensor) is not tensor and not torch.equal(found[first], tensor):
            raise BadWeights(f"the module ties {name} to another tensor, but in {path} they differ")
    return {
        name: tensor.clone()
        for name, tensor in found.items()
        if name in stored or not torch.equal(tensor, known[name])
    }


def _read(path: Path) -> Table:
    try:
        loaded: object = (
            torch.load(path, "cpu", weights_only=True)
            if path.suffix in TORCH_SUFFIXES
            else safetensors.torch.load_file(path)
        )
    except (OSError, RuntimeError, EOFError, SafetensorError, pickle.UnpicklingError):
        loaded = None
    table = cast(Mapping[str, object], loaded) if isinstance(loaded, Mapping) else dict[str, object]()
    if not (table and all(isinstance(value, torch.Tensor) for value in table.values())):
        raise BadWeights(f"{path} is not a plain state_dict; save `model.state_dict()` alone")
    return cast(Table, table)

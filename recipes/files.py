"""Weights and state as safetensors bytes. Both carry their spec, so spec and values change together."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from .errors import BadWeights
from .recipe import Recipe
from .spec import Spec, Table

# One key only: safetensors writes several in a different order each time, which would change the hash.
_SPEC_KEY = "elver_spec"


class NoSpec(BadWeights):
    pass


def pack_weights(spec: Spec, weights: Table) -> bytes:
    portable = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    return safetensors.torch.save(portable, {_SPEC_KEY: spec.text})


def unpack_weights(data: bytes, recipe: Recipe[Any]) -> tuple[Spec, Table]:
    weights = _tensors(data)
    return _spec_in(_metadata(data), recipe), weights


def read_spec(path: Path, recipe: Recipe[Any]) -> Spec:
    """Without loading the weights."""
    try:
        with cast(Any, safe_open(path, "pt")) as file:
            return _spec_in(file.metadata(), recipe)
    except (OSError, SafetensorError, BadWeights) as error:
        raise BadWeights(f"{path}: {error}") from None


def pack_tables(spec: Spec, tables: Mapping[str, Table]) -> bytes:
    flat = {f"{name}/{key}": tensor for name, table in tables.items() for key, tensor in table.items()}
    return pack_weights(spec, flat)


def unpack_tables(data: bytes, parent: Spec) -> tuple[Spec, dict[str, dict[str, torch.Tensor]]]:
    """Tables that were stored without a spec have their parent's."""
    tables: dict[str, dict[str, torch.Tensor]] = {}
    for path, tensor in _tensors(data).items():
        name, _, key = path.partition("/")
        tables.setdefault(name, {})[key] = tensor
    text = _metadata(data).get(_SPEC_KEY, parent.text)
    return parent if text == parent.text else Spec(text, parent.recipe), tables


def _metadata(data: bytes) -> Mapping[str, str]:
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}


def _spec_in(metadata: Mapping[str, str] | None, recipe: Recipe[Any]) -> Spec:
    if not metadata or _SPEC_KEY not in metadata:
        raise NoSpec("the file holds tensors but no Elver spec")
    return Spec(metadata[_SPEC_KEY], recipe)


def _tensors(data: bytes) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load(data)
    except SafetensorError as error:
        raise BadWeights(f"not a whole safetensors file ({error})") from None

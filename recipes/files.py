"""Weights and state as safetensors bytes. Weights carry their spec, so the two change together."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from .errors import BadWeights
from .spec import Spec, Table
from .state import is_finite

# One key only: safetensors writes several in a different order each time, which would change the hash.
_SPEC_KEY = "elver_spec"


def pack_weights(spec: Spec, weights: Table) -> bytes:
    return safetensors.torch.save(_portable(weights), {_SPEC_KEY: spec.text})


def unpack_weights(data: bytes) -> tuple[Spec, Table]:
    weights = _tensors(data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    spec = _spec_in(header.get("__metadata__"))
    if not is_finite(weights):
        raise BadWeights("the weights are not all finite")
    return spec, weights


def read_spec(path: Path) -> Spec:
    """Without loading the weights."""
    try:
        with cast(Any, safe_open(path, "pt")) as file:
            return _spec_in(file.metadata())
    except (OSError, SafetensorError, BadWeights) as error:
        raise BadWeights(f"{path}: {error}") from None


def _spec_in(metadata: Mapping[str, str] | None) -> Spec:
    if not metadata or _SPEC_KEY not in metadata:
        raise BadWeights("the file holds tensors but no Elver spec")
    return Spec(metadata[_SPEC_KEY])


def pack_tables(tables: Mapping[str, Table]) -> bytes:
    flat = {f"{name}/{key}": tensor for name, table in tables.items() for key, tensor in table.items()}
    return safetensors.torch.save(_portable(flat))


def unpack_tables(data: bytes) -> dict[str, dict[str, torch.Tensor]]:
    tables: dict[str, dict[str, torch.Tensor]] = {}
    for path, tensor in _tensors(data).items():
        name, _, key = path.partition("/")
        tables.setdefault(name, {})[key] = tensor
    return tables


def _portable(table: Table) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in table.items()}


def _tensors(data: bytes) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load(data)
    except SafetensorError as error:
        raise BadWeights(f"not a whole safetensors file ({error})") from None

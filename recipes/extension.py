"""Grows a spec for new labels, and carries trained values across."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .errors import RecipeError
from .spec import Spec, Table
from .state import State


def extended(spec: Spec, examples: Sequence[Any]) -> tuple[Spec, str | None]:
    """A spec that has room for `examples`, and what it gained. If it gained anything, `spec` is consumed."""
    extension = spec.recipe.extend(spec.blueprint, examples)
    if extension is None:
        return spec, None
    draft = spec.reopen()
    draft.blueprint = extension.blueprint
    return draft.seal(), extension.news


def carried(state: State, old: Spec, new: Spec) -> State:
    """What is new starts from its initial value, with no moments."""
    if old == new:
        return state
    initial, tensors = new.initial(), new.template().state_dict()
    trainable = {name: tensor for name, tensor in new.template().named_parameters() if tensor.requires_grad}
    rows = [spec.recipe.row_names(spec.blueprint) for spec in (old, new)]

    def weights(table: Table) -> Table:
        fresh = {name: tensors[name].clone() for name in {*initial, *table} if name in tensors}
        return _filled(fresh, table, *rows)

    # A basis spans a matrix's columns, so it and the moments in it last only while those stay.
    lasting = {
        name
        for name, basis in state.bases.items()
        if name in trainable and len(basis) == trainable[name].shape[1]
    }
    lost = state.bases.keys() - lasting

    def moments(table: Table) -> Table:
        zeros = {name: torch.zeros_like(tensor) for name, tensor in trainable.items()}
        return _filled(zeros, {name: table[name] for name in table.keys() - lost}, *rows)

    return State(
        weights(state.parameters),
        moments(state.first_moments),
        moments(state.second_moments),
        weights(state.average),
        state.steps,
        {name: state.covariances[name] for name in lasting},
        {name: state.bases[name] for name in lasting},
    )


def _filled(
    fresh: dict[str, Tensor],
    trained: Table,
    old_rows: Mapping[str, Sequence[str]],
    new_rows: Mapping[str, Sequence[str]],
) -> Table:
    for name in fresh.keys() & trained.keys():
        source, target = trained[name], fresh[name]
        if source.ndim != target.ndim:
            raise RecipeError(f"extend changed the number of dimensions of {name}")
        common = tuple(map(slice, map(min, source.shape, target.shape)))
        if name in old_rows and name in new_rows:
            places = {row: place for place, row in enumerate(new_rows[name])}
            pairs = [(place, places[row]) for place, row in enumerate(old_rows[name]) if row in places]
            taken, given = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
            target[(given, *common[1:])] = source[(taken, *common[1:])]
        else:
            target[common] = source[common]
    return fresh

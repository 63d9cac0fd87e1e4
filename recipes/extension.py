"""Grows a spec for new labels, and carries trained values across."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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


class _Rows(NamedTuple):
    """How one tensor's rows change, by their positions."""

    taken: list[int]
    given: list[int]
    means: Mapping[tuple[int, ...], list[int]]
    """For some old rows, the new ones that start as their mean."""


def carried(state: State, old: Spec, new: Spec) -> State:
    """What is new has no moments. A named row starts as the recipe says, and the rest as initialised."""
    if old == new:
        return state
    tensors, rows = new.template().state_dict(), _changed_rows(old, new)
    trainable = {name: tensor for name, tensor in new.template().named_parameters() if tensor.requires_grad}

    def weights(table: Table) -> Table:
        fresh = dict(new.initial())
        fresh |= {name: tensors[name].clone() for name in (table.keys() & tensors.keys()) - fresh.keys()}
        return _filled(fresh, table, rows)

    # A basis spans a matrix's columns, so it and the moments in it last only while those stay.
    lasting = {
        name
        for name, basis in state.bases.items()
        if name in trainable and len(basis) == trainable[name].shape[1]
    }
    lost = state.bases.keys() - lasting
    kept_rows = {name: change._replace(means={}) for name, change in rows.items()}

    def moments(table: Table) -> Table:
        zeros = {name: torch.zeros_like(tensor) for name, tensor in trainable.items()}
        return _filled(zeros, {name: table[name] for name in table.keys() - lost}, kept_rows)

    return State(
        weights(state.parameters),
        moments(state.first_moments),
        moments(state.second_moments),
        weights(state.average),
        state.steps,
        {name: state.covariances[name] for name in lasting},
        {name: state.bases[name] for name in lasting},
    )


def _changed_rows(old: Spec, new: Spec) -> dict[str, _Rows]:
    recipe, blueprint = old.recipe, old.blueprint
    before, after = recipe.row_names(blueprint), recipe.row_names(new.blueprint)
    changes: dict[str, _Rows] = {}
    for name in before.keys() & after.keys():
        places = {row: place for place, row in enumerate(before[name])}
        everything = tuple(places.values())
        change = changes[name] = _Rows([], [], means := defaultdict[tuple[int, ...], list[int]](list))
        for place, row in enumerate(after[name]):
            if row in places:
                change.taken.append(places[row])
                change.given.append(place)
            else:
                first = recipe.first_rows(blueprint, name, row)
                if sources := everything if first is None else tuple(places[source] for source in first):
                    means[sources].append(place)
    return changes


def _filled(fresh: dict[str, Tensor], trained: Table, rows: Mapping[str, _Rows]) -> Table:
    for name in fresh.keys() & trained.keys():
        target = fresh[name]
        source = trained[name].to(target)
        if source.ndim != target.ndim:
            raise RecipeError(f"extend changed the number of dimensions of {name}")
        common = tuple(map(slice, map(min, source.shape, target.shape)))
        if change := rows.get(name):
            target[(change.given, *common[1:])] = source[(change.taken, *common[1:])]
            for sources, places in change.means.items():
                target[(places, *common[1:])] = source[(list(sources), *common[1:])].mean(0)
        else:
            target[common] = source[common]
    return fresh

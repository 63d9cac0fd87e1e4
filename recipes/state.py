"""Training state: tables of tensors that belong to the caller."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from .spec import Table

_TABLES = ("parameters", "first_moments", "second_moments", "average", "covariances", "bases")


@dataclass(frozen=True)
class State:
    """An empty table of moments stands for zeros. A matrix that has a basis has its moments in that basis."""

    parameters: Table
    first_moments: Table
    second_moments: Table
    average: Table
    steps: int
    covariances: Table = field(default_factory=dict[str, torch.Tensor])
    bases: Table = field(default_factory=dict[str, torch.Tensor])

    @classmethod
    def starting_from(cls, weights: Table) -> "State":
        """With a fresh optimizer."""
        return cls(weights, {}, {}, weights, 0)

    @classmethod
    def of(cls, tables: Mapping[str, Table], steps: int) -> "State":
        return cls(**{name: tables.get(name, {}) for name in _TABLES}, steps=steps)

    def tables(self) -> dict[str, Table]:
        return {name: getattr(self, name) for name in _TABLES}

    def clone(self) -> "State":
        """A what-if: it costs the tables and nothing else."""
        return State.of({name: clone(table) for name, table in self.tables().items()}, self.steps)


def clone(table: Table, device: str | None = None) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().to(device, copy=True) for name, tensor in table.items()}

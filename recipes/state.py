"""Training state: tables of tensors that belong to the caller."""

from dataclasses import dataclass

import torch

from .spec import Table


@dataclass(frozen=True)
class State:
    parameters: Table
    first_moments: Table
    second_moments: Table
    average: Table
    steps: int

    @classmethod
    def starting_from(cls, weights: Table) -> "State":
        """With a fresh optimizer. Empty tables of moments stand for zeros."""
        return cls(weights, {}, {}, weights, 0)

    def tables(self) -> dict[str, Table]:
        return {
            "parameters": self.parameters,
            "first_moments": self.first_moments,
            "second_moments": self.second_moments,
            "average": self.average,
        }

    def clone(self) -> "State":
        """A what-if: it costs the tables and nothing else."""
        return State(**{name: clone(table) for name, table in self.tables().items()}, steps=self.steps)


def clone(table: Table, device: str | None = None) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().to(device, copy=True) for name, tensor in table.items()}


def is_finite(table: Table) -> bool:
    return all(bool(tensor.sum().isfinite()) for tensor in table.values())

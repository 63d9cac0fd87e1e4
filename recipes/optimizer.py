"""AdamW over private copies of the caller's tables, with an optional preconditioner.

A preconditioned matrix takes Adam's steps in the eigenbasis of its gradients' covariance on the
input side. That is one-sided SOAP (Vyas et al., 2024).
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from .batches import training_precision
from .recipe import Recipe
from .state import State, clone

MAX_GRADIENT_NORM = 1.0
BETA1, BETA2, EPSILON = 0.9, 0.99, 1e-8

# Whitened steps can be longer and need less smoothing; the other parameters then settle with shorter ones.
PRECONDITIONED_BETA1, PRECONDITIONED_EPSILON = 0.8, 1e-10
PRECONDITIONED_RATE_FACTOR = 2.0
OTHERS_RATE_FACTOR = 0.6
COVARIANCE_DECAY = 0.95
COVARIANCE_EVERY = 4
BASIS_EVERY = 40
EARLY_BASIS_STEPS = (1, 5, 15)

FIRST_LOSS_SCALE = 2.0**14
LOSS_SCALE_DOUBLING_STEPS = 500


def _flat_and_separate(gradients: Iterable[Tensor]) -> Iterator[Tensor]:
    """Autograd gives both terms of a sum one tensor, which the kernel would clip in place twice."""
    places: set[int] = set()
    for gradient in gradients:
        gradient = gradient.to_dense().contiguous()
        yield gradient.clone() if gradient.data_ptr() in places else gradient
        places.add(gradient.data_ptr())


class _Scaling(NamedTuple):
    divisor: Tensor
    """Undoes the loss scale, and clips."""
    overflowed: Tensor | None


class Optimizer:
    """A step never waits for the device, except to turn the bases."""

    def __init__(
        self,
        recipe: Recipe[Any],
        parameters: Mapping[str, Tensor],
        state: State,
        device: str,
        precondition: bool,
    ) -> None:
        self._parameters, self._weight_decay = parameters, recipe.weight_decay
        self.steps = state.steps
        self.first_moments, self.second_moments = (
            {
                name: moments[name].to(device, copy=True) if name in moments else torch.zeros_like(tensor)
                for name, tensor in parameters.items()
            }
            for moments in (state.first_moments, state.second_moments)
        )
        self.covariances, self.bases = clone(state.covariances, device), clone(state.bases, device)
        for name, tensor in parameters.items():
            if precondition and name not in self.bases and tensor.ndim == 2 and recipe.preconditions(name):
                self.bases[name] = torch.eye(tensor.shape[1], device=device)
                self.covariances[name] = torch.zeros_like(self.bases[name])
        self._beta1 = PRECONDITIONED_BETA1 if self.bases else BETA1
        self._groups: dict[tuple[bool, float], list[str]] = defaultdict(list)
        for name in parameters:
            whitened = name in self.bases
            factor = PRECONDITIONED_RATE_FACTOR if whitened else OTHERS_RATE_FACTOR if self.bases else 1
            self._groups[whitened, factor * recipe.rate_share(name)].append(name)
        self._counters = {name: torch.tensor(float(self.steps), device=device) for name in parameters}
        # Gradients in float16 would underflow, so the loss is scaled up as far as they stay finite.
        scaled = training_precision(recipe, device) == torch.float16
        self._loss_scale = torch.tensor(FIRST_LOSS_SCALE, device=device) if scaled else None

    def step(self, loss: Tensor, rate: float) -> None:
        scale = self._loss_scale
        found = torch.autograd.grad(
            loss if scale is None else loss * scale, list(self._parameters.values()), materialize_grads=True
        )
        # The fused kernel reads gradients as dense, flat memory, and clips them by dividing by `grad_scale`.
        gradients = dict(zip(self._parameters, _flat_and_separate(found), strict=True))
        self.steps += 1
        with torch.no_grad():
            norm = torch.nn.utils.get_total_norm(list(gradients.values()), foreach=True)
            divisor = (
                (norm / MAX_GRADIENT_NORM).clamp(min=1)
                if scale is None
                else (norm / MAX_GRADIENT_NORM).maximum(scale)
            )
            overflowed = None if scale is None else ~norm.isfinite()
            scaling = _Scaling(divisor.float(), overflowed)
            for (whitened, share), names in self._groups.items():
                theirs = {name: gradients[name] for name in names}
                if whitened:
                    self._whitened_step(theirs, rate * share, scaling)
                else:
                    targets = [self._parameters[name] for name in names]
                    self._adamw(targets, theirs, rate * share, self._weight_decay, EPSILON, scaling)
            if scale is not None and overflowed is not None:
                scale.mul_(torch.where(overflowed, 0.25, 2 ** (1 / LOSS_SCALE_DOUBLING_STEPS)))

    def _adamw(
        self,
        targets: list[Tensor],
        gradients: dict[str, Tensor],
        rate: float,
        weight_decay: float,
        epsilon: float,
        scaling: _Scaling,
    ) -> None:
        adamw(
            targets,
            list(gradients.values()),
            [self.first_moments[name] for name in gradients],
            [self.second_moments[name] for name in gradients],
            [],
            [self._counters[name] for name in gradients],
            fused=True,
            grad_scale=scaling.divisor,
            found_inf=None if scaling.overflowed is None else scaling.overflowed.float(),
            amsgrad=False,
            beta1=self._beta1,
            beta2=BETA2,
            lr=rate,
            weight_decay=weight_decay,
            eps=epsilon,
            maximize=False,
        )

    def _whitened_step(self, gradients: dict[str, Tensor], rate: float, scaling: _Scaling) -> None:
        for name, gradient in gradients.items():
            if self.steps <= EARLY_BASIS_STEPS[-1] or self.steps % COVARIANCE_EVERY == 0:
                self._note_covariance(name, gradient, scaling)
            if self.steps in EARLY_BASIS_STEPS or self.steps % BASIS_EVERY == 0:
                self._turn_basis(name)
        turned = {name: gradient @ self.bases[name] for name, gradient in gradients.items()}
        # Adam moves zeros, so what it leaves is the step in the basis. After an overflow that is zero.
        moves = [gradient.zero_() for gradient in gradients.values()]
        self._adamw(moves, turned, rate, 0, PRECONDITIONED_EPSILON, scaling)
        for name, move in zip(gradients, moves, strict=True):
            self._parameters[name].addmm_(move, self.bases[name].T, beta=1 - rate * self._weight_decay)

    def _note_covariance(self, name: str, gradient: Tensor, scaling: _Scaling) -> None:
        gradient = gradient / scaling.divisor
        if scaling.overflowed is not None:
            gradient.masked_fill_(scaling.overflowed, 0)
        self.covariances[name].addmm_(gradient.T, gradient, beta=COVARIANCE_DECAY, alpha=1 - COVARIANCE_DECAY)

    def _turn_basis(self, name: str) -> None:
        # A run that diverges must end as one, and not in an error from the solver.
        covariance = self.covariances[name].nan_to_num(0, 0, 0)
        covariance.diagonal().add_(1e-12)
        basis = cast(Tensor, torch.linalg.eigh(covariance).eigenvectors)
        turn = self.bases[name].T @ basis
        self.first_moments[name].copy_(self.first_moments[name] @ turn)
        self.second_moments[name].copy_(self.second_moments[name] @ turn.square())
        self.bases[name] = basis

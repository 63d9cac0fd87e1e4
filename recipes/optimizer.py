"""AdamW over private copies of the caller's tables, with an optional preconditioner.

A preconditioned matrix takes Adam's steps in the eigenbasis of its gradients' covariance on the
input side. That is one-sided SOAP (Vyas et al., 2024).
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from .recipe import Recipe
from .state import State, clone

MAX_GRADIENT_NORM = 1.0
BETA1, BETA2 = 0.9, 0.99

# Whitened steps can be longer and need less smoothing; the other parameters then settle with shorter ones.
PRECONDITIONED_BETA1 = 0.8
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


class Optimizer:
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
        self._shares = {name: recipe.rate_share(name) for name in parameters}
        self._groups: dict[float, list[str]] = defaultdict(list)
        for name in parameters:
            if name not in self.bases:
                self._groups[self._shares[name] * (OTHERS_RATE_FACTOR if self.bases else 1)].append(name)
        self._counters = {name: torch.tensor(float(self.steps), device=device) for name in parameters}
        # Gradients in float16 would underflow, so the loss is scaled up as far as they stay finite.
        scaled = recipe.autocast == torch.float16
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
            for share, names in self._groups.items():
                self._adamw(names, [gradients[name] for name in names], rate * share, divisor, overflowed)
            for name in self.bases if overflowed is None or not overflowed else ():
                self._whitened_step(name, gradients[name] / divisor, rate * self._shares[name])
            if scale is not None and overflowed is not None:
                scale.mul_(torch.where(overflowed, 0.25, 2 ** (1 / LOSS_SCALE_DOUBLING_STEPS)))

    def _adamw(
        self,
        names: list[str],
        gradients: list[Tensor],
        rate: float,
        divisor: Tensor,
        overflowed: Tensor | None,
    ) -> None:
        adamw(
            [self._parameters[name] for name in names],
            gradients,
            [self.first_moments[name] for name in names],
            [self.second_moments[name] for name in names],
            [],
            [self._counters[name] for name in names],
            fused=True,
            grad_scale=divisor.float(),
            found_inf=None if overflowed is None else overflowed.float(),
            amsgrad=False,
            beta1=self._beta1,
            beta2=BETA2,
            lr=rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _whitened_step(self, name: str, gradient: Tensor, rate: float) -> None:
        step, first, second = self.steps, self.first_moments[name], self.second_moments[name]
        if step <= EARLY_BASIS_STEPS[-1] or step % COVARIANCE_EVERY == 0:
            self.covariances[name].addmm_(
                gradient.T, gradient, beta=COVARIANCE_DECAY, alpha=1 - COVARIANCE_DECAY
            )
        if step in EARLY_BASIS_STEPS or step % BASIS_EVERY == 0:
            self._turn_basis(name)
        turned = gradient @ self.bases[name]
        first.lerp_(turned, 1 - self._beta1)
        second.mul_(BETA2).addcmul_(turned, turned, value=1 - BETA2)
        rate *= PRECONDITIONED_RATE_FACTOR
        unbiased = (1 - BETA2**step) ** 0.5 / (1 - self._beta1**step)
        direction = first / second.sqrt().add_(1e-10)
        self._parameters[name].addmm_(
            direction, self.bases[name].T, beta=1 - rate * self._weight_decay, alpha=-rate * unbiased
        )

    def _turn_basis(self, name: str) -> None:
        # A run that diverges must end as one, and not in an error from the solver.
        covariance = self.covariances[name].nan_to_num(0, 0, 0)
        basis: Tensor = torch.linalg.eigh(
            covariance + 1e-12 * torch.eye(len(covariance), device=covariance.device)
        )[1]  # pyright: ignore[reportUnknownVariableType]
        turn = self.bases[name].T @ basis
        self.first_moments[name].copy_(self.first_moments[name] @ turn)
        self.second_moments[name].copy_(self.second_moments[name] @ turn.square())
        self.bases[name] = basis

"""Training as a data transform: `(spec, state, steps) -> state`."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from .errors import Diverged
from .recipe import Batch
from .spec import Spec
from .state import State, clone, is_finite

WEIGHT_DECAY = 0.1
MAX_GRADIENT_NORM = 1.0
# The average spans about the newest 1/AVERAGE_POWER of all steps, and is updated every few.
AVERAGE_POWER = 4
AVERAGE_EVERY = 4
LONGEST_AVERAGE_STEPS = 2000
# Reading the loss makes the host wait for the device.
CHECK_EVERY = 25


class Step(NamedTuple):
    batch: Batch
    rate: float


class Trained(NamedTuple):
    state: State
    total_loss: float


def train(spec: Spec, state: State, steps: Iterable[Step], seed: int, device: str = "cpu") -> Trained:
    """Take one AdamW step for each of `steps`. The caller's tables are left as they were."""
    recipe = spec.recipe
    module = spec.bind(state.parameters, device).train()
    trainable = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
    parameters: list[Tensor] = list(trainable.values())
    first, second = (
        clone(moments, device) or {name: torch.zeros_like(tensor) for name, tensor in trainable.items()}
        for moments in (state.first_moments, state.second_moments)
    )
    live, average = module.state_dict(), clone(state.average, device)
    counters = [torch.tensor(float(state.steps), device=device) for _ in parameters]
    total_loss = torch.zeros((), device=device)
    taken = blended = state.steps

    with torch.random.fork_rng(devices=[] if device == "cpu" else [device]):
        torch.manual_seed(seed)
        for batch, rate in steps:
            loss = recipe.loss(module, tuple(tensor.to(device, non_blocking=True) for tensor in batch))
            gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
            with torch.no_grad():
                moments = [first[name] for name in trainable], [second[name] for name in trainable]
                _adamw(parameters, gradients, *moments, counters, rate)
                total_loss += loss
                taken += 1
                if taken - blended == AVERAGE_EVERY:
                    _blend(average, live, blended, taken)
                    blended = taken
            if taken % CHECK_EVERY == 0 and not total_loss.isfinite():
                break
    if taken > blended:
        _blend(average, live, blended, taken)
    if not (total_loss.isfinite() and is_finite(live)):
        raise Diverged(f"the loss or the weights were no longer finite by step {taken}")
    return Trained(State(live, first, second, average, taken), total_loss.item())


def _adamw(
    parameters: list[Tensor],
    gradients: list[Tensor],
    first: list[Tensor],
    second: list[Tensor],
    counters: list[Tensor],
    rate: float,
) -> None:
    # The fused kernel reads gradients as flat memory, and clips them by dividing by `grad_scale`.
    gradients = [gradient.contiguous() for gradient in gradients]
    excess = (torch.nn.utils.get_total_norm(gradients, foreach=True) / MAX_GRADIENT_NORM).clamp(min=1)
    adamw(
        parameters,
        gradients,
        first,
        second,
        [],
        counters,
        fused=True,
        grad_scale=excess,
        amsgrad=False,
        beta1=0.9,
        beta2=0.99,
        lr=rate,
        weight_decay=WEIGHT_DECAY,
        eps=1e-8,
        maximize=False,
    )


def _blend(average: dict[str, Tensor], live: dict[str, Tensor], since_step: int, step: int) -> None:
    span, new_steps = min(step / AVERAGE_POWER, LONGEST_AVERAGE_STEPS), step - since_step
    weight = new_steps / (span + new_steps)
    for name, tensor in live.items():
        if tensor.is_floating_point():
            average[name].lerp_(tensor, weight)
        else:
            average[name].copy_(tensor)

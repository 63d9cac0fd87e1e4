"""Training as a data transform: `(spec, state, steps) -> state`."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from .batches import mixed_precision, seeded, to_device
from .errors import Diverged, RecipeError
from .optimizer import Optimizer
from .recipe import Batch
from .spec import Spec, is_finite
from .state import State, clone

# The average spans about the newest quarter of all steps, and at first the newest half.
SHORT_AVERAGE_STEPS = 50
LONGEST_AVERAGE_STEPS = 2000
AVERAGE_EVERY = 4
# Reading the loss makes the host wait for the device.
CHECK_EVERY = 25


class Step(NamedTuple):
    batch: Batch
    rate: float


class Trained(NamedTuple):
    state: State
    total_loss: float


def train(
    spec: Spec,
    state: State,
    steps: Iterable[Step],
    seed: int,
    device: str = "cpu",
    *,
    precondition: bool = False,
) -> Trained:
    """Take one optimizer step for each of `steps`. The caller's tables are left as they were."""
    recipe = spec.recipe
    module = spec.bind(state.parameters, device).train()
    trainable = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
    optimizer = Optimizer(recipe, trainable, state, device, precondition)
    average, total_loss = clone(state.average, device), torch.zeros((), device=device)
    # Counters, and masks that hold infinities, are taken as they are.
    template = spec.template().state_dict()
    averaged = {
        name
        for name in average
        if name in trainable or (template[name].is_floating_point() and is_finite(template[name]))
    }
    blended = state.steps

    def live() -> dict[str, Tensor]:
        tensors = module.state_dict()  # anew each time, since a module may replace a buffer
        return {name: tensors[name] for name in average}

    def blend() -> None:
        step, new_steps = optimizer.steps, optimizer.steps - blended
        span = min(step / 2, max(SHORT_AVERAGE_STEPS, step / 4), LONGEST_AVERAGE_STEPS)
        for name, tensor in live().items():
            if name in averaged:
                average[name].lerp_(tensor, new_steps / (span + new_steps))
            else:
                average[name].copy_(tensor)

    with seeded(seed, device):
        for batch, rate in steps:
            with mixed_precision(recipe, device, training=True):
                loss = _checked(recipe.loss(module, to_device(batch, device)))
            optimizer.step(loss, rate)
            total_loss += loss.detach()
            if optimizer.steps - blended == AVERAGE_EVERY:
                blend()
                blended = optimizer.steps
            if optimizer.steps % CHECK_EVERY == 0 and not total_loss.isfinite():
                break
    if optimizer.steps > blended:
        blend()
    weights = live()
    if not (total_loss.isfinite() and all(is_finite(weights[name]) for name in averaged)):
        raise Diverged(f"the loss or the weights were no longer finite by step {optimizer.steps}")
    moments = optimizer.first_moments, optimizer.second_moments
    after = State(weights, *moments, average, optimizer.steps, optimizer.covariances, optimizer.bases)
    return Trained(after, total_loss.item())


def _checked(loss: object) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"the shape {list(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise RecipeError(f"loss must return a tensor with one number, such as a mean, not {found}")
    if not loss.requires_grad:
        raise RecipeError("the loss does not depend on any trained parameter; was it detached?")
    return loss.reshape(())

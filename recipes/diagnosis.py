"""Tries each part of a recipe on a few examples, for the faults that would not stop a run but spoil it."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from .batches import mixed_precision
from .corpus import Corpus
from .counts import score
from .errors import RecipeError
from .recipe import Recipe
from .scoring import count_examples
from .spec import Spec, Table
from .state import State
from .training import Step, train

TRIAL_BATCHES = 2
TRIAL_STEPS = 30


def diagnose(recipe: Recipe[Any], examples: Sequence[Any], read_again: Sequence[Any]) -> Iterator[str]:
    """A line for each part that works. The first fault is raised."""
    if list(map(recipe.supervision, examples)) != list(map(recipe.supervision, read_again)):
        raise RecipeError(
            "reading a file twice gave different examples, so the data would always look new; "
            "move shuffling and augmentation from read to collate"
        )
    spec = Spec.seal(recipe, recipe.design(examples), 0)
    initial = spec.initial()
    if torch.cuda.is_initialized():
        raise RecipeError("the recipe started CUDA by itself; build on the CPU, and Elver moves the module")
    sizes = [(tensor.requires_grad, tensor.numel()) for tensor in spec.template().parameters()]
    trained, frozen = (sum(size for learns, size in sizes if learns == wanted) for wanted in (True, False))
    yield f"build: {trained:,} parameters are trained, and {frozen:,} are frozen and not stored"

    corpus = Corpus.encode(spec, _sample(recipe, examples))
    before = _repeatable_score(spec, initial, corpus)
    yield f"score: {recipe.metric} {before:.4g} on {len(corpus)} training examples, at the start"

    batches = corpus.shuffled_batches(np.arange(len(corpus)), np.random.default_rng(0))
    steps = [Step(corpus.collate(batch), recipe.rate) for batch in batches]
    if unused := _unused_parameters(spec, initial, steps[0]):
        yield f"note: the loss does not reach {len(unused)} parameters, such as {unused[0]}; freeze them"
    state, losses = State.starting_from(initial), list[float]()
    for seed in range(3):
        state, loss = train(spec, state, islice(cycle(steps), TRIAL_STEPS // 3), seed)
        losses.append(loss / (TRIAL_STEPS // 3))
    if losses[-1] >= losses[0]:
        raise RecipeError(
            f"the loss went from {losses[0]:.4g} to {losses[-1]:.4g} on a few repeated examples, where it "
            f"should fall; check the loss, or try a rate below {recipe.rate:g}"
        )
    yield f"loss: from {losses[0]:.4g} to {losses[-1]:.4g} in {TRIAL_STEPS} steps on those examples"

    after = _repeatable_score(spec, state.parameters, corpus)
    if (after < before) if recipe.higher_is_better else (after > before):
        raise RecipeError(
            f"the loss fell, but {recipe.metric} went from {before:.4g} to {after:.4g} on the same examples; "
            f"is higher_is_better = {recipe.higher_is_better} right?"
        )
    yield f"score: {recipe.metric} {after:.4g} after them"


def _sample(recipe: Recipe[Any], examples: Sequence[Any]) -> list[Any]:
    """From all over the file, which may be sorted by label."""
    sample, units = list[Any](), 0
    for position in np.random.default_rng(0).permutation(len(examples)):
        if (size := recipe.units(examples[position])) <= recipe.max_training_units:
            sample.append(examples[position])
            if (units := units + size) >= TRIAL_BATCHES * recipe.batch_units:
                break
    if not sample:
        raise RecipeError(f"every example is larger than max_training_units = {recipe.max_training_units}")
    return sample


def _repeatable_score(spec: Spec, weights: Table, corpus: Corpus) -> float:
    first, second = (count_examples(spec.bind(weights), corpus) for _ in range(2))
    if not np.allclose(first, second):
        raise RecipeError("the same weights scored differently twice, so the gates would compare chance")
    return score(first, spec.recipe.scale)


def _unused_parameters(spec: Spec, weights: Table, step: Step) -> list[str]:
    module = spec.bind(weights).train()
    with mixed_precision(spec.recipe, "cpu"):
        loss: object = spec.recipe.loss(module, step.batch)
    if not (isinstance(loss, torch.Tensor) and loss.requires_grad):  # pyright: ignore[reportUnnecessaryIsInstance]
        return []  # training names that fault
    loss.sum().backward()
    return [
        name for name, tensor in module.named_parameters() if tensor.requires_grad and tensor.grad is None
    ]

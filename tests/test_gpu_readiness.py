"""What the CUDA path relies on, as far as a CPU can show it. tests/test_gpu.py has the rest."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from elver.recipes import optimizer as optimizers
from elver.recipes.batches import training_precision
from elver.recipes.state import State
from elver.recipes.training import CHECK_EVERY, train
from support.small_parser import RECIPE, generated_trees, small_spec, steps_over

# On a GPU each of these makes the host wait for a value or a size.
WAITS = ("_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "unique", "linalg_eigh")


class Waits(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.count += any(name in str(operation) for name in WAITS)
        return operation(*arguments, **(keywords or {}))


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    return generated_trees(tmp_path_factory.mktemp("trees"), 30, 0)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(RECIPE, "autocast", training_precision(RECIPE, "cuda:0"))
    # oneDNN has float16 LSTMs for few processors.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def trained(spec, steps):
    return train(spec, State.starting_from(spec.initial()), steps, seed=0, precondition=True)


def test_the_parser_trains_in_float16_on_a_gpu_only():
    assert [training_precision(RECIPE, device) for device in ("cpu", "cuda:0")] == [None, torch.float16]


def test_the_parser_learns_in_float16_as_in_float32(trees, request):
    spec = small_spec(trees)
    steps = steps_over(spec, trees, 12)
    exact = trained(spec, steps).total_loss
    request.getfixturevalue("as_on_a_gpu")
    half = trained(spec, steps).total_loss
    assert half != exact and half == pytest.approx(exact, rel=0.05)


def test_a_step_waits_for_the_device_only_to_turn_the_bases_or_check_the_loss(trees, as_on_a_gpu):
    spec, waited = small_spec(trees), []

    def watched(steps):
        for number, step in enumerate(steps, 1):
            before = waits.count
            yield step
            if waits.count > before:
                waited.append(number)

    with Waits() as waits:
        trained(spec, watched(steps_over(spec, trees, CHECK_EVERY + 1)))
    assert waited == [*optimizers.EARLY_BASIS_STEPS, CHECK_EVERY]


def test_steps_that_overflow_leave_no_trace_in_the_moments(trees, as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(optimizers, "FIRST_LOSS_SCALE", 2.0**60)
    spec = small_spec(trees)
    state = trained(spec, steps_over(spec, trees, 2)).state
    tables = (state.first_moments, state.second_moments, state.covariances)
    assert all(tables) and not any(tensor.any() for table in tables for tensor in table.values())

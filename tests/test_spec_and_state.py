"""The spec is a sealed value, the state is the caller's, and training only transforms state."""

import copy
import dataclasses
import pickle

import pytest
import safetensors.torch
import torch

from elver.recipes import optimizer as optimizers
from elver.recipes.errors import BadWeights, Diverged
from elver.recipes.files import pack_tables, pack_weights, read_spec, unpack_tables, unpack_weights
from elver.recipes.spec import Spec
from elver.recipes.state import State
from elver.recipes.training import train
from support.small_parser import RECIPE, generated_trees, small_spec, steps_over


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    return generated_trees(tmp_path_factory.mktemp("trees"), 60, 0)


@pytest.fixture(scope="module")
def spec(trees):
    return small_spec(trees)


@pytest.fixture(scope="module")
def steps(spec, trees):
    return steps_over(spec, trees, 5)


@pytest.fixture
def state(spec, steps):
    """With every table filled."""
    return train(spec, State.starting_from(spec.initial()), steps, seed=0, precondition=True).state


def contents(state):
    return safetensors.torch.save(
        {
            f"{name}/{key}": tensor.contiguous()
            for name, table in state.tables().items()
            for key, tensor in table.items()
        }
    ), state.steps


def addresses(state):
    return {tensor.data_ptr() for table in state.tables().values() for tensor in table.values()}


def test_training_leaves_the_spec_as_it_was(spec, steps):
    before = spec.sha256, spec.blueprint, pack_weights(spec, spec.initial())
    trained = train(spec, State.starting_from(spec.initial()), steps, seed=1).state
    assert (spec.sha256, spec.blueprint, pack_weights(spec, spec.initial())) == before
    assert pack_weights(spec, trained.parameters) != before[2]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_spec_cannot_be_copied(spec, duplicate):
    with pytest.raises(TypeError, match="cannot be copied"):
        duplicate(spec)


def test_a_spec_cannot_be_changed_through_itself_or_its_blueprint(trees):
    blueprint = RECIPE.design(trees)
    spec = Spec.seal(RECIPE, blueprint, 0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.text = "{}"
    blueprint["relations"].clear()
    spec.blueprint["upos"].clear()
    assert spec.blueprint == RECIPE.design(trees)


def test_initials_are_fresh_repeatable_and_follow_the_specs_seed(spec, trees):
    first = spec.initial()
    expected = pack_weights(spec, first)
    first["features"].zero_()
    torch.rand(3)
    assert pack_weights(spec, spec.initial()) == expected
    assert pack_weights(spec, small_spec(trees, seed=1).initial()) != expected


def test_training_leaves_the_callers_tables_and_random_state_as_they_were(spec, state, steps):
    before, random = contents(state), torch.get_rng_state()
    trained = train(spec, state, steps, seed=1).state
    assert contents(state) == before and torch.equal(torch.get_rng_state(), random)
    assert not addresses(state) & addresses(trained)
    for name, table in trained.tables().items():
        assert (
            not torch.equal(table["project.weight"], state.tables()[name]["project.weight"])
            or name == "bases"
        )


def test_training_that_diverges_leaves_the_callers_tables_too(spec, state, steps):
    before = contents(state)
    with pytest.raises(Diverged):
        train(spec, state, [step._replace(rate=1e30) for step in steps], seed=1)
    assert contents(state) == before


def test_two_what_ifs_from_one_state_do_not_affect_each_other(spec, state, steps):
    fast = [step._replace(rate=0.1) for step in steps]
    slow_alone, fast_alone = (contents(train(spec, state, plan, seed=1).state) for plan in (steps, fast))
    one, other, meanwhile = state.clone(), state.clone(), []
    assert not addresses(one) & (addresses(other) | addresses(state))

    def interrupted():
        yield from steps[:2]
        meanwhile.append(train(spec, other, fast, seed=1).state)
        yield from steps[2:]

    assert contents(train(spec, one, interrupted(), seed=1).state) == slow_alone
    assert contents(meanwhile[0]) == fast_alone != slow_alone


@pytest.mark.parametrize(("limit", "clips"), [(0.01, True), (1000.0, False)])
def test_the_fused_step_agrees_with_torchs_adamw_and_clipping(trees, monkeypatch, limit, clips):
    monkeypatch.setattr(optimizers, "MAX_GRADIENT_NORM", limit)
    spec = small_spec(trees)
    steps = steps_over(spec, trees, 6, rate=1e-3)
    module = spec.bind(spec.initial()).train()
    optimizer = torch.optim.AdamW(module.parameters(), 1e-3, (0.9, 0.99), weight_decay=RECIPE.weight_decay)
    state = State.starting_from(spec.initial())
    # In two parts, so that the moments and the step count must carry over.
    for seed, part in enumerate((steps[:3], steps[3:])):
        state = train(spec, state, part, seed).state
        torch.manual_seed(seed)
        for batch, _ in part:
            optimizer.zero_grad()
            RECIPE.loss(module, batch).backward()
            assert (torch.nn.utils.clip_grad_norm_(module.parameters(), limit) > limit) == clips
            optimizer.step()
    for name, parameter in module.named_parameters():
        moments = optimizer.state[parameter]
        torch.testing.assert_close(state.parameters[name], parameter.detach(), rtol=0, atol=2e-5)
        torch.testing.assert_close(state.first_moments[name], moments["exp_avg"], rtol=1e-3, atol=1e-7)
        torch.testing.assert_close(state.second_moments[name], moments["exp_avg_sq"], rtol=1e-3, atol=1e-14)


def test_a_weights_file_holds_its_spec_and_has_the_same_bytes_each_time(spec, state, tmp_path):
    data = pack_weights(spec, state.parameters)
    for _ in range(5):
        found, weights = unpack_weights(data, RECIPE)
        assert pack_weights(found, dict(reversed(weights.items()))) == data
    (tmp_path / "weights").write_bytes(data)
    assert read_spec(tmp_path / "weights", RECIPE) == spec


def test_saved_state_trains_on_as_if_it_had_never_been_saved(spec, state, steps):
    loaded = State.of(unpack_tables(pack_tables(spec, state.tables()), spec)[1], state.steps)
    assert contents(train(spec, loaded, steps, 1).state) == contents(train(spec, state, steps, 1).state)


def test_damaged_or_foreign_weights_are_refused_with_the_cause(spec):
    weights = spec.initial()
    data = pack_weights(spec, weights)
    for damaged, cause in (
        (b"", "not a whole safetensors file"),
        (data[:-1], "not a whole safetensors file"),
        (safetensors.torch.save({"w": torch.ones(1)}), "no Elver spec"),
        (data.replace(b"initial_seed", b"initial_seXd"), "spec is damaged"),
        (data.replace(b'"elver_spec":"{', b'"elver_spec":"['), "spec is damaged"),
        (data.replace(b"width", b"wiXth"), "spec is damaged"),
        (pack_weights(spec, weights | {"arc.bias": weights["arc.bias"] / 0}), "not all finite"),
        (pack_weights(spec, weights | {"arc.bias": torch.ones(3)}), "do not fit"),
        (pack_weights(spec, {"features": weights["features"]}), "do not fit"),
    ):
        with pytest.raises(BadWeights, match=cause):
            Spec.bind(*unpack_weights(damaged, RECIPE))

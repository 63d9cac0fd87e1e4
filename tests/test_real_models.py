"""What ordinary PyTorch models bring: ties, buffers, frozen parts, mixed precision, loaders, old weights."""

import os
from dataclasses import make_dataclass

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from elver.ledger.values import Experiment
from elver.recipes import Recipe
from elver.recipes.batches import to_device
from elver.recipes.corpus import Corpus
from elver.recipes.counts import score
from elver.recipes.errors import BadWeights, RecipeError
from elver.recipes.files import pack_weights, unpack_weights
from elver.recipes.plain_weights import plain_weights
from elver.recipes.sampling import Position
from elver.recipes.scoring import count_examples
from elver.recipes.spec import Spec
from elver.recipes.state import State
from elver.recipes.training import Step, train
from elver.trainer.worker.schedule import Schedule

# 33 would leave BatchNorm a last batch of one.
EXAMPLES = [{"token": token % 11, "next": (token + 1) % 11} for token in range(33)]


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.base = nn.Embedding(11, 16), nn.Linear(16, 16).requires_grad_(False)
        self.norm, self.adapter, self.head = nn.BatchNorm1d(16), nn.Linear(16, 16), nn.Linear(16, 11)
        self.head.weight = self.embed.weight
        self.register_buffer("mask", torch.tensor([0.0, -torch.inf]))

    def forward(self, tokens):
        hidden = self.embed(tokens)
        return self.head(self.norm(self.base(hidden) + self.adapter(hidden)))


class NextToken(Recipe):
    metric, higher_is_better, tolerance, rate, batch_units = "loss", False, 0.01, 3e-2, 16

    def __init__(self, **settings):
        vars(self).update(settings)

    def build(self, blueprint):
        return Awkward()

    def loss(self, module, batch):
        return self.score(module, batch).mean()

    def score(self, module, batch):
        return nn.functional.cross_entropy(module(batch["token"]), batch["next"], reduction="none")


def trained(recipe, epochs=15):
    spec = Spec.seal(recipe, {}, 0)
    corpus = Corpus.encode(spec, EXAMPLES)
    experiment = Experiment(plan="fit", seed=0, fraction=1, epochs=epochs, rate=recipe.rate, seconds=None)
    steps = Schedule(experiment, corpus, Position.start(len(corpus)), 0, lambda share: None).steps_for(np.inf)
    return spec, train(spec, State.starting_from(spec.initial()), steps, 0).state


def loss_of(spec, weights):
    return score(count_examples(spec.bind(weights), Corpus.encode(spec, EXAMPLES)), 1)


def test_ties_buffers_and_frozen_parts_survive_training_and_a_file():
    spec, state = trained(NextToken())
    _, weights = unpack_weights(pack_weights(spec, state.average), spec.recipe)
    assert not {"head.weight", "base.weight", "base.bias"} & {*weights, *state.first_moments}
    module = spec.bind(weights)
    assert module.head.weight is module.embed.weight
    assert module.norm.num_batches_tracked == state.steps and module.norm.running_mean.abs().sum() > 0
    assert module.mask.tolist() == [0, -np.inf]
    assert torch.equal(module.base.weight, spec.bind(spec.initial()).base.weight)
    assert loss_of(spec, weights) < loss_of(spec, spec.initial()) / 5


def test_a_parameter_in_another_memory_layout_learns_the_same():
    def build(blueprint):
        module = Awkward()
        module.adapter.weight.data = module.adapter.weight.data.T.contiguous().T  # as with channels_last
        return module

    found, wanted = (trained(recipe, epochs=2)[1] for recipe in (NextToken(build=build), NextToken()))
    torch.testing.assert_close(found.parameters, wanted.parameters)


def test_weights_are_refused_on_another_frozen_base():
    spec, state = trained(NextToken(), epochs=1)

    def other_base(blueprint):
        module = Awkward()
        module.base.weight.data += 1
        return module

    with pytest.raises(BadWeights, match="frozen parameters"):
        Spec.bind(*unpack_weights(pack_weights(spec, state.parameters), NextToken(build=other_base)))


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("built_in_half", [False, True])
def test_mixed_precision_computes_in_half_and_learns_in_float32(precision, built_in_half):
    seen = set()

    def build(blueprint):
        module = Awkward()
        module.adapter.to(precision if built_in_half else torch.float32)
        module.adapter.register_forward_hook(lambda layer, inputs, output: seen.add(output.dtype))
        return module

    spec, state = trained(NextToken(autocast=precision, build=build))
    assert loss_of(spec, state.parameters) < loss_of(spec, spec.initial()) / 5
    assert seen == {precision} and state.parameters["adapter.weight"].dtype == torch.float32


def test_parameters_that_are_tied_only_by_their_memory_are_explained():
    def build(blueprint):
        module = Awkward()
        module.head.weight = nn.Parameter(module.embed.weight)
        return module

    with pytest.raises(RecipeError, match="same memory"):
        Spec.seal(NextToken(build=build), {}, 0)


def test_half_precision_parameters_without_autocast_are_explained():
    with pytest.raises(RecipeError, match="need `autocast"):
        Spec.seal(NextToken(build=lambda blueprint: Awkward().bfloat16()), {}, 0)


def test_packed_sequences_and_dataclasses_reach_the_device():
    packed = nn.utils.rnn.pack_sequence([torch.ones(2, 1)])
    moved = to_device(make_dataclass("Batch", ["words"], frozen=True)(packed), "meta").words
    assert (moved.data.device.type, moved.batch_sizes.device.type) == ("meta", "cpu")


def test_loader_workers_collate_elsewhere_and_train_the_same_batches(tmp_path):
    def collate(items):
        (tmp_path / str(os.getpid())).touch()
        return torch.utils.data.default_collate(items)

    _, state = trained(NextToken(loader_workers=2, collate=collate), epochs=3)
    pids = {int(path.name) for path in tmp_path.iterdir()}
    assert len(pids) == 2 and os.getpid() not in pids
    torch.testing.assert_close(state.parameters, trained(NextToken(), epochs=3)[1].parameters)


def test_parameters_that_share_a_gradient_are_each_clipped_once():
    recipe = NextToken(
        build=lambda blueprint: nn.ParameterDict({name: nn.Parameter(torch.zeros(4)) for name in "ab"}),
        loss=lambda module, batch: (module["a"] + module["b"] - 100).square().sum(),
    )
    spec = Spec.seal(recipe, {}, 0)
    moments = train(spec, State.starting_from(spec.initial()), [Step(None, 0.01)], 0).state.first_moments
    assert torch.equal(moments["a"], moments["b"])


@pytest.mark.parametrize("name", ["old.pt", "old.safetensors"])
def test_plain_weights_are_taken_over_whole_with_their_own_frozen_part(tmp_path, name):
    spec, old = Spec.seal(NextToken(), {}, 0), Awkward().eval()
    if name == "old.pt":
        torch.save(old.state_dict(), tmp_path / name)
    else:
        safetensors.torch.save_model(old, tmp_path / name)
    weights = plain_weights(tmp_path / name, spec)
    assert torch.equal(spec.bind(weights)(torch.arange(11)), old(torch.arange(11)))
    assert not torch.equal(spec.bind(spec.initial()).base.weight, old.base.weight)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (Awkward(), "not a plain state_dict"),
        ({"model": {}, "epoch": 3}, "not a plain state_dict"),
        ({"module.embed.weight": torch.ones(1)}, "the module lacks, such as module.embed.weight"),
        ({"embed.weight": torch.ones(11, 16), "head.weight": torch.zeros(11, 16)}, "ties head.weight"),
    ],
)
def test_other_torch_files_are_refused_with_the_cause(tmp_path, saved, cause):
    torch.save(saved, tmp_path / "old.pt")
    with pytest.raises(BadWeights, match=cause):
        plain_weights(tmp_path / "old.pt", Spec.seal(NextToken(), {}, 0))


def test_loading_weights_runs_no_code_from_the_file(tmp_path):
    class Pickled:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"embed.weight": Pickled()}, tmp_path / "old.pt")
    with pytest.raises(BadWeights, match="not a plain state_dict"):
        plain_weights(tmp_path / "old.pt", Spec.seal(NextToken(), {}, 0))
    assert not (tmp_path / "ran").exists()

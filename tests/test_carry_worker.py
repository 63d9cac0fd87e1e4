"""The `carry` plan with the real worker and parser."""

import numpy as np
import pytest
import torch

from elver.recipes.files import unpack_tables
from elver.recipes.parser.generated import generate_treebank
from elver.recipes.sampling import Position
from elver.trainer.commands.fit import fit
from elver.trainer.commands.predict import installed_model
from elver.trainer.commands.serve import controller_for
from elver.trainer.decide import Train
from elver.trainer.files import disk
from elver.trainer.files.inputs import scored_sets, source
from elver.trainer.run import Run
from elver.trainer.worker import scores
from elver.trainer.worker.data import training_set
from elver.trainer.worker.model import load_model
from elver.trainer.worker.working import Working
from support.world import ScriptedClock


def next_round(controller):
    while not isinstance(result := controller.step(), Train):
        controller.run.clock.sleep(result.seconds)
    return controller.run.history.rounds()[-1]


def position(run):
    (path,) = run.root.glob("rounds/*/state.safetensors")
    return unpack_tables(path.read_bytes(), installed_model(run).spec)[1]["position"]


@pytest.fixture
def controller(tiny_run):
    with Run(tiny_run, ScriptedClock(unix=4e9)) as run, controller_for(run) as started:
        started.start()
        yield started


def test_rounds_add_up_until_data_is_retracted_or_the_state_is_damaged(controller):
    run, train = controller.run, controller.run.root / "train.conllu"
    first, second = next_round(controller), next_round(controller)
    assert (first.resumed_state_sha256 is None, second.resumed_state_sha256 is None) == (True, False)
    assert position(run)["steps"].item() == first.steps + second.steps

    original = train.read_text()
    train.write_text(original + generate_treebank(20, 9))
    added = next_round(controller)
    assert added.resumed_state_sha256 and added.generation_sha256 != second.generation_sha256
    visits = position(run)["visits"]
    assert len(visits) > 200 and visits.max() - visits.min() <= 1

    train.write_text(generate_treebank(20, 9))
    retracted = next_round(controller)
    assert retracted.resumed_state_sha256 is None and position(run)["steps"].item() == retracted.steps

    (state,) = run.root.glob("rounds/*/state.safetensors")
    state.write_bytes(state.read_bytes()[:-1])
    damaged = next_round(controller)
    assert damaged.resumed_state_sha256 is None and damaged.outcome != "failed"


def test_news_comes_first_even_without_a_working_state(tiny_run):
    train, news = tiny_run / "train.conllu", generate_treebank(5, 9)
    with Run(tiny_run) as run:
        state, parent = run.state(), installed_model(run)
    train.write_text(train.read_text() + news)
    scored = scored_sets(tiny_run, state.policy, state.pins, {})
    training = training_set(scored.but(train=(source(train, disk.sha256(train)),)), parent.spec)
    listing = tiny_run / "snapshots" / state.data.trained_generation_sha256
    owed = Working.fresh(parent, training, listing).position.owed
    assert not owed[:-5].any() and owed[-5:].all()
    listing.write_bytes(listing.read_bytes()[:-3])
    assert not Working.fresh(parent, training, listing).position.owed.any()


def test_the_candidate_is_the_running_average_and_only_installs_meet_the_heldout_set(controller):
    summary = next_round(controller)
    folder = controller.run.root / "rounds" / "round-00000000"
    spec, tables = unpack_tables(
        (folder / "state.safetensors").read_bytes(), installed_model(controller.run).spec
    )
    candidate = load_model(folder / "candidate.safetensors", spec.recipe).weights
    torch.testing.assert_close(dict(candidate), tables["average"], rtol=0, atol=0)
    assert not torch.equal(candidate["project.weight"], tables["parameters"]["project.weight"])
    assert summary.candidate_sha256 != summary.actual_parent_sha256
    assert (summary.heldout_score is not None) == (summary.outcome == "installed")


def test_unchanged_data_is_not_read_again_and_a_fit_resets_the_state(controller):
    run = controller.run
    next_round(controller)
    snapshot = run.root / "snapshots" / disk.sha256(run.root / "train.conllu")
    snapshot.unlink()
    assert next_round(controller).outcome != "failed" and not snapshot.exists()
    assert fit(run, 25).kind == "installed"
    assert next_round(controller).resumed_state_sha256 is None


def test_the_installed_model_is_not_scored_again(tiny_run, monkeypatch):
    with Run(tiny_run) as run:
        state = run.state()
        dataset, model = scored_sets(run.root, state.policy, state.pins, {}), installed_model(run)
    monkeypatch.setattr(scores, "count_examples", lambda *_: pytest.fail("scored again"))
    assert scores.Scorer(dataset, "cpu", run.score_cache).weights(model) == state.installed


def test_samples_take_every_example_once_before_any_twice():
    place, random = Position.start(100), np.random.default_rng(0)
    for _ in range(20):
        place.visit(place.sample(0.15, random))
    assert set(place.visits) == {3}

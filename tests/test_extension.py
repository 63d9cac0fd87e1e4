"""New labels extend the spec, and what was trained is carried across."""

import pytest
import torch

from elver.ledger.events import Resumed
from elver.recipes.extension import carried, extended
from elver.recipes.files import pack_weights, unpack_tables
from elver.recipes.parser.annotate import annotate
from elver.recipes.parser.generated import generate_treebank
from elver.recipes.spec import Spec
from elver.recipes.state import State
from elver.recipes.training import train
from elver.trainer.commands.init import init
from elver.trainer.commands.predict import installed_model
from elver.trainer.commands.rollback import rollback
from elver.trainer.commands.serve import controller_for
from elver.trainer.decide import Train
from elver.trainer.run import Run
from elver.trainer.worker.client import Worker
from support.real import QUICK
from support.small_parser import RECIPE, generated_trees, small_spec, steps_over
from support.world import ScriptedClock


def copy_of(spec):
    return Spec(spec.text, spec.recipe)


def relabelled(trees, **names):
    """With other labels, and with words that no tree has."""
    return [
        tree._replace(
            forms=[form + "".join(names.values()) for form in tree.forms],
            **{
                key: [names.get(name, name) for name in getattr(tree, key)]
                for key in ("upos", "xpos", "relations")
            },
        )
        for tree in trees
    ]


def trained(spec, state, trees, steps):
    return train(spec, state, steps_over(spec, trees, steps), seed=0, precondition=True).state


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    return generated_trees(tmp_path_factory.mktemp("trees"), 100, 0)


@pytest.fixture(scope="module")
def model(trees):
    spec = small_spec(trees)
    return spec, trained(spec, State.starting_from(spec.initial()), trees, 30)


def test_extending_consumes_the_spec_and_names_its_origin(model, trees):
    old = copy_of(model[0])
    assert extended(old, trees) == (old, None)
    new, news = extended(old, trees + relabelled(trees[:20], det="clf", DET="PART", noun="nn"))
    assert all(part in news for part in ("upos PART", "xpos clf, nn", "relations clf", "word features"))
    assert model[0].sha256 in new.text
    for use in (old.reopen, old.initial):
        with pytest.raises(TypeError, match="was reopened"):
            use()


def test_the_extension_itself_changes_no_prediction_and_the_new_labels_can_be_learned(model, trees, tmp_path):
    old, state = model
    more = relabelled(trees[:50], det="clf", DET="PART", det_="x", noun="nn")
    new, _ = extended(copy_of(old), trees + more)
    before = pack_weights(old, state.parameters)
    grown = carried(state, old, new)
    assert pack_weights(old, state.parameters) == before

    path = tmp_path / "input.conllu"
    words = [form for tree in (trees[0], *more[:20]) for form in tree.forms]
    path.write_text(
        "".join(
            f"{n % 9 + 1}\t{form}" + "\t_" * 8 + "\n" * (1 + (n % 9 == 8)) for n, form in enumerate(words)
        )
    )
    for table in ("parameters", "average"):
        assert list(annotate(new, getattr(grown, table), path)) == list(
            annotate(old, getattr(state, table), path)
        )
    parsed = "".join(annotate(new, trained(new, grown, more, 30).parameters, path))
    assert all(f"\t{label}\t" in parsed for label in ("clf", "PART", "nn"))


def test_values_and_moments_follow_their_rows_from_one_extension_to_another(model, trees):
    """A working state that was never installed meets data whose labels sort before its own."""
    parent, state = model
    late, early = relabelled(trees[:20], det="zz", DET="ZZ"), relabelled(trees[:40], case="aa", ADP="AA")
    first, second = (extended(copy_of(parent), trees + more)[0] for more in (late, late + early))
    state = trained(first, carried(state, parent, first), late, 3)
    grown = carried(state, first, second)

    def rows(spec):
        blueprint = spec.blueprint
        tags = blueprint["upos"] + blueprint["xpos"]
        return {
            "tags": tags,
            "relation": blueprint["relations"],
            "features": [*range(9), *blueprint["features"]],
        }

    assert grown.steps == state.steps and grown.bases.keys() == state.bases.keys() != set()
    for kind, table in state.tables().items():
        for name, tensor in table.items():
            found, layer = grown.tables()[kind][name], name.partition(".")[0]
            if layer in rows(first) and kind not in ("bases", "covariances"):
                places = {row: place for place, row in enumerate(rows(second)[layer])}
                kept = [places.pop(row) for row in rows(first)[layer]]
                assert places and ("moments" not in kind or not found[list(places.values())].any())
                found = found[kept]
            assert torch.equal(found, tensor), (kind, name)


def test_real_tags_replace_the_placeholder_and_untagged_sentences_teach_none(trees, tmp_path):
    bare = [tree._replace(upos=["_"] * len(tree.forms), xpos=["_"] * len(tree.forms)) for tree in trees]
    old = small_spec(bare)
    state = trained(old, State.starting_from(old.initial()), bare, 3)
    mixed = bare[:70] + trees[70:]
    new, _ = extended(copy_of(old), mixed)
    assert new.blueprint["upos"] == RECIPE.design(trees)["upos"]
    (path := tmp_path / "parsed.conllu").write_text(generate_treebank(20, 0))
    path.write_text(
        "".join(annotate(new, trained(new, carried(state, old, new), mixed, 30).parameters, path))
    )
    pairs = [
        pair
        for one, other in zip(RECIPE.read(path), trees, strict=False)
        for pair in zip(one.upos, other.upos, strict=True)
    ]
    assert sum(found == gold for found, gold in pairs) > 0.6 * len(pairs)


@pytest.fixture
def start(model, tmp_path):
    """Makes a run of the small parser, and then gives its training file new labels."""

    def make(dev=None, **settings):
        files = {name: tmp_path / name for name in ("train", "dev", "weights")}
        files["train"].write_text(generate_treebank(100, 0))
        files["dev"].write_text(dev or generate_treebank(40, 1))
        files["weights"].write_bytes(pack_weights(model[0], model[1].parameters))
        overrides = QUICK | {"lease_dir": str(tmp_path / "leases"), "fraction": 0.05} | settings
        root = tmp_path / "run"
        init(
            root,
            [files["train"]],
            [files["dev"]],
            start_from=files["weights"],
            device="cpu",
            overrides=overrides,
        )
        news = generate_treebank(3, 2).replace("\tdet\t", "\tdet:new\t").replace("\tDET\tdet", "\tPART\tnew")
        files["train"].write_text(generate_treebank(100, 0) + news)
        return Run(root, ScriptedClock(unix=4e9))

    return make


def next_round(controller):
    while not isinstance(result := controller.step(), Train):
        assert not controller.run.state().paused, result
        controller.run.clock.sleep(result.seconds)
    return controller.run.history.rounds()[-1]


def working(run):
    (path,) = run.root.glob("rounds/*/state.safetensors")
    return unpack_tables(path.read_bytes(), installed_model(run).spec)


def test_an_extension_is_installed_without_a_proven_gain_and_can_be_rolled_back(start):
    # Every parser is right on a sentence of one word, so no gain can be proved.
    with start(dev="1\tgo\t_\tVERB\t_\t_\t0\troot\t_\t_\n") as run, controller_for(run) as controller:
        controller.start()
        before = installed_model(run)
        first = next_round(controller)
        assert (first.outcome, first.score_after) == ("installed", first.score_before)
        assert "relations det:new" in first.extension
        after = installed_model(run)
        assert "PART" in set(after.spec.blueprint["upos"]) - set(before.spec.blueprint["upos"])

        second = next_round(controller)
        assert (second.outcome, second.extension) == ("held", None) and second.resumed_state_sha256

        with Worker(run.worker_lock) as worker:
            rollback(run, worker)
        assert (installed_model(run).sha256, installed_model(run).spec) == (before.sha256, before.spec)

        run.append(Resumed(user="operator"))
        third = next_round(controller)
        assert (third.actual_parent_sha256, third.resumed_state_sha256) == (before.sha256, None)
        assert third.outcome == "installed" and installed_model(run).spec == after.spec


def test_a_rejected_extension_leaves_the_live_spec_and_goes_on_from_its_working_state(start):
    with start(floor=100) as run, controller_for(run) as controller:
        controller.start()
        before = installed_model(run)
        first, second = next_round(controller), next_round(controller)
        assert {first.outcome, second.outcome} <= {"rejected", "held"} and first.extension == second.extension
        assert installed_model(run).sha256 == before.sha256
        spec, tables = working(run)
        assert "det:new" in spec.blueprint["relations"] and second.resumed_state_sha256
        assert tables["position"]["steps"].item() == first.steps + second.steps

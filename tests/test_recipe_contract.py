"""What holds for every recipe: the built-in ones, the examples, and a command."""

import runpy
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from elver.recipes.errors import RecipeError
from elver.recipes.parser.generated import generate_treebank
from elver.trainer.commands.evaluate import evaluate
from elver.trainer.commands.init import init
from elver.trainer.commands.rollback import rollback
from elver.trainer.commands.verify import verify
from elver.trainer.controller import Blocked
from elver.trainer.files import disk
from support.command_run import CommandWorld, init_command_run
from support.real import QUICK
from support.tiny_encoder import generate_texts, tiny_encoder

EXAMPLES = Path(__file__).parents[1] / "examples"
# Rounds end with their samples and not with the clock, so a busy machine learns as much.
SETTINGS = QUICK | {"slice_seconds": 600}


def trees(root):
    for seed, (split, size) in enumerate({"train": 200, "dev": 40}.items()):
        (root / f"{split}.conllu").write_text(generate_treebank(size, seed))
    return "conllu"


def texts(root):
    for seed, (split, size) in enumerate({"train": 1500, "dev": 90}.items()):
        (root / f"{split}.csv").write_text(generate_texts(size, seed))
    return "csv"


def spirals(root):
    with chdir(root):
        runpy.run_path(str(EXAMPLES / "spirals.py"), run_name="__main__")
    return "csv"


RECIPES = {
    "parser": ("parser", trees, False),
    "encoder-parser": ("encoder-parser", trees, True),
    "classifier": ("classifier", texts, True),
    "lora": (f"{EXAMPLES}/lora.py:LoraClassifier", texts, True),
    "plain": (f"{EXAMPLES}/spirals.py:recipe", spirals, False),
}


@pytest.mark.parametrize("name", [*RECIPES, "command"])
def test_a_recipe_improves_in_rounds_that_add_up_and_can_be_checked_and_undone(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    root = tmp_path / "run"
    if name == "command":
        init_command_run(root, **SETTINGS)
    else:
        root.mkdir()
        recipe, make_data, has_encoder = RECIPES[name]
        suffix = make_data(root)
        options = {"encoder": str(tiny_encoder(tmp_path / "encoder"))} if has_encoder else {}
        files = ([root / f"{split}.{suffix}"] for split in ("train", "dev"))
        overrides = SETTINGS | {"lease_dir": str(root / "leases")}
        init(root, *files, recipe=recipe, options=options, device="cpu", overrides=overrides)
    world = CommandWorld(root).start()
    start = world.state.installed
    train, dev = (root / names[0] for names in (world.state.policy.train, world.state.policy.dev))

    first, second = world.round(), world.start().round()
    installed = world.state.installed
    assert world.state.recipe.metric.gain(start.scores[0], installed.scores[0]) > 0
    assert first.resumed_state_sha256 is None and second.resumed_state_sha256
    assert disk.sha256(world.model) == installed.sha256 and verify(world.run).ok
    assert evaluate(world.run, dev)["score"] == pytest.approx(installed.scores[0])

    if name != "command":  # only its trainer can tell what is wrong with a command's data
        shutil.copy(train, tmp_path / "good")
        train.write_bytes(b"\xff\x00 not data\n")
        blocked = world.controller.step()
        assert isinstance(blocked, Blocked) and train.name in blocked.detail
        with pytest.raises(RecipeError, match=train.name):
            evaluate(world.run, train)
        shutil.copy(tmp_path / "good", train)

    rollback(world.run, world.worker, start.sha256)
    assert evaluate(world.run, dev)["score"] == pytest.approx(start.scores[0]) and verify(world.run).ok
    world.close()

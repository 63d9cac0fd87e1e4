"""A recipe in a user's own folder: checking it, editing it, and using its model."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from elver.recipes import finding
from elver.trainer.commands.fit import fit
from elver.trainer.commands.serve import controller_for
from elver.trainer.controller import Blocked
from elver.trainer.decide import Train
from elver.trainer.installed import LiveModel, load_installed
from elver.trainer.run import Run
from support.in_process import call, refusal
from support.real import QUICK
from support.world import ScriptedClock

EXAMPLE = Path(__file__).parents[1] / "examples" / "spirals.py"
DATA = ("--train", "train.csv", "--dev", "dev.csv")
SETTINGS = [f"--set={key}={str(value).lower()}" for key, value in (QUICK | {"lease_dir": "leases"}).items()]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    runpy.run_path(str(shutil.copy(EXAMPLE, "mine.py")), run_name="__main__")
    yield tmp_path
    finding._find_recipe.cache_clear()
    for name in ("trainer", "ledger"):
        sys.modules.pop(name, None)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def init(*more):
    return call("init", "run", "--recipe", "mine.py:recipe", *DATA, "--device", "cpu", *SETTINGS, *more)


def next_result(controller):
    while not isinstance(result := controller.step(), Train | Blocked):
        controller.run.clock.sleep(result.seconds)
    return result


def test_the_plain_example_is_short_and_passes_the_check():
    assert len(EXAMPLE.read_text().splitlines()) <= 50
    report = call("check", "--recipe", "mine.py:recipe", *DATA).stdout
    assert "4,482 parameters" in report and "steps in a worker" in report


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import math", "import maths", "No module named 'maths' (mine.py:4"),
        ("class Spirals(Recipe):", "class Spirals(Recipe)", "SyntaxError"),
        ("recipe = Spirals()", "", "defines nothing named 'recipe'"),
        ("Spirals(Recipe)", "Spirals()", "not a subclass of elver.recipes.Recipe"),
        ("higher_is_better, tolerance", "higher_is_better, tolerence", "must set tolerance"),
        ("x, y, arm in", "x, y in", "train.csv: the recipe cannot read it: ValueError"),
        ("float(x), ", "float(x) + random.random(), ", "move shuffling and augmentation"),
        ("int(arm)", "object()", "define supervision(example)"),
        ("def score", "def scores", "must define score"),
        (
            "nn.Linear(2, 64)",
            "nn.Linear(3, 64)",
            "cannot be multiplied (64x2 and 3x64) (mine.py:31, in score)",
        ),
        ("== arms", "== arms[:, None]", "one number for each example, not the shape (64, 64)"),
        ("(module(points), arms)", "(module(points), arms, reduction='none')", "such as a mean"),
        ("(module(points), arms)", "(module(points).detach(), arms)", "was it detached?"),
        ('"accuracy", True', '"accuracy", False', "is higher_is_better = False right?"),
    ],
)
def test_check_explains_what_is_wrong_with_a_recipe(folder, old, new, cause):
    edit("mine.py", old, new)
    result = call("check", "mine.py:recipe", *DATA, status=1)
    assert cause in result.stderr.replace(f"{folder}/", "") and result.stderr.count("\n") == 1


def test_the_running_program_is_no_source_of_the_recipe(folder, monkeypatch):
    Path("launcher").touch()
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(folder / "launcher"), raising=False)
    assert list(finding.user_code.sources("mine.py:recipe")) == ["mine.py"]


def test_an_edit_of_the_recipe_or_of_its_own_trainer_module_is_logged_and_takes_effect(folder):
    Path("trainer.py").write_text("SCALE = 100\n")
    Path("ledger.py").write_text("raise SystemExit('this is not for Elver')\n")
    edit("mine.py", "1.0, 100", "1.0, __import__('trainer').SCALE")
    init()
    with Run(folder / "run", ScriptedClock(unix=4e9)) as run, controller_for(run) as controller:
        controller.start()
        assert isinstance(next_result(controller), Train)
        before = run.state()
        assert list(before.recipe.sources) == ["mine.py", "trainer.py"]

        edit("trainer.py", "100", "200")
        controller.step()
        (changed,) = run.history.log.events_of(["recipe_changed"])
        assert changed.recipe.sources["trainer.py"] != before.recipe.sources["trainer.py"]
        assert run.state().installed.scores[0] == pytest.approx(2 * before.installed.scores[0])

        edit("mine.py", '"accuracy", True', '"accuracy", False')
        assert "direction has changed" in next_result(controller).detail
        assert run.state().pace.next_round == 1


def test_an_export_keeps_an_empty_folders_mode_and_spares_the_current_folder(folder, monkeypatch):
    init()
    Path("private").mkdir(0o700)
    monkeypatch.chdir("private")
    assert "a new folder inside it" in refusal("export", folder / "run", ".")
    monkeypatch.chdir(folder)
    call("export", "run", "private")
    assert Path("private").stat().st_mode & 0o777 == 0o700


def test_a_program_loads_follows_and_exports_the_installed_model(folder):
    init()
    live = LiveModel("run")
    installs = live.follow(0.01)
    first = next(installs)
    assert live.latest() is first
    with Run(folder / "run") as run:
        installed = fit(run, 5).weights
    second = next(installs)
    points, arms = second.batch(list(second.recipe.read("dev.csv")))
    accuracies = [
        100 * (model.module(points).argmax(1) == arms).double().mean().item() for model in (first, second)
    ]
    assert second.sha256 == installed.sha256 and accuracies[0] < accuracies[1] == pytest.approx(
        installed.scores[0]
    )

    call("export", "run", "exported")
    assert "never overwrites" in refusal("export", "run", "exported")
    plain = second.recipe.build({})
    safetensors.torch.load_model(plain, "exported/model.safetensors")
    assert torch.equal(plain(points), second.module(points))

    Path("run/model/model.safetensors").write_bytes(b"half a copy")
    with pytest.warns(match="last good model") as warned:
        assert live.latest() is live.latest() is second
    assert len(warned) == 1


def test_eval_names_the_recipes_line_that_fails_on_a_file():
    edit("mine.py", "[float(x), float(y)]", "[float(x), float(y)] if x != 'odd' else [0.0]")
    init()
    Path("odd.csv").write_text("odd,1,0\n")
    assert "in score" in refusal("eval", "run", "odd.csv")


def test_a_run_starts_from_plain_weights_but_never_installs_over_them():
    old = finding.find_recipe("mine.py:recipe").build({})
    torch.save(old.state_dict(), "old.pt")
    saved = Path("old.pt").read_bytes()
    assert "--start-from" in refusal("init", "run", "--recipe", "mine.py:recipe", *DATA, "--model", "old.pt")
    init("--start-from", "old.pt")
    torch.testing.assert_close(load_installed("run").module.state_dict(), old.state_dict())
    assert Path("old.pt").read_bytes() == saved

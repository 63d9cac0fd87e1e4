"""A trainer that is another program: the exchange, the plans, and trainers that misbehave."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing

import pytest

from elver.ledger.errors import Refusal
from elver.recipes.command import CommandOptions
from elver.recipes.errors import RecipeError
from elver.trainer.commands.init import init
from elver.trainer.commands.verify import verify
from elver.trainer.run import Run
from elver.trainer.worker.command import exchange
from support.command_run import (
    EXAMPLE,
    LEVELS,
    METRIC,
    CommandWorld,
    init_levels_run,
    level_of,
    make_trouble,
)
from support.desk import done, edit_config
from support.in_process import call, refusal
from support.real import QUICK, elver_json

MANUAL = (EXAMPLE.parents[1] / "docs" / "command-recipe.md").read_text()


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return init_levels_run(tmp_path_factory.mktemp("levels") / "run")


@pytest.fixture
def world(template, tmp_path):
    with closing(CommandWorld(shutil.copytree(template, tmp_path / "run")).start()) as world:
        yield world


def test_an_unusable_early_state_is_the_trainers_fault(world):
    summary = world.round('before_train() { mkdir "$early_state"; sleep 5; }')
    assert summary.reason == "bad_candidate" and "the command wrote no file" in summary.detail


def request_of(world, index, task="train"):
    return json.loads((world.root / f"rounds/round-{index:08}/{task}-request.json").read_text())


def test_no_install_rests_on_scores_from_before_an_unwatched_edit(world):
    assert world.round().outcome == "installed"
    summary = world.round("gain=-5; before_score() { level=$((level + 30)); }")
    assert (summary.outcome, summary.score_before, summary.score_after) == ("rejected", 50, 45)


def test_the_example_improves_from_any_folder_and_never_loads_torch(tmp_path, monkeypatch):
    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    monkeypatch.chdir(project)
    subprocess.run([sys.executable, "make_data.py"], check=True)
    options = METRIC | {"command": [sys.executable, "train.py"], "rate": 0.2}
    arguments = ["--train", "train.tsv", "--dev", "dev.tsv", "--recipe", "command", "--device", "cpu"]
    for flag, values in {"--option": options, "--set": QUICK | {"lease_dir": "leases"}}.items():
        arguments += [f"{flag}={key}={json.dumps(value)}" for key, value in values.items()]
    call("init", "run", *arguments)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "torch.py").write_text("raise SystemExit('torch was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hidden"))  # for the worker's server
    call("fit", "project/run", "--epochs", 2)
    result = elver_json("eval", "project/run", "project/heldout.tsv")
    with Run(project / "run") as run:
        (created,) = run.history.log.events_of(["run_created"])
        assert verify(run).ok and run.state().recipe.sources.keys() >= {"train.py"}
    assert created.weights.scores[0] < 35 and result["score"] > 85 and result["examples"] == 1000
    assert (project / "run/model/checkpoint/weights/3.json").is_file()


def test_the_manual_names_every_option_and_every_key_of_the_exchange():
    kinds = (exchange.StartRequest, exchange.TrainRequest, exchange.ScoreRequest, exchange.TrainResult)
    names = {name for kind in (CommandOptions, exchange.ScoreResult, *kinds) for name in kind.model_fields}
    assert names - set(re.findall(r'[`"](\w+)[`"]', MANUAL)) == set()


def test_carry_keeps_small_gains_in_its_state_until_they_beat_the_noise(world):
    held = world.round("gain=1")
    installed = world.round("gain=9")
    assert (held.outcome, held.score_after, installed.outcome) == ("held", 11, "installed")
    assert level_of(world.model) == 20 and installed.resumed_state_sha256
    first, second = request_of(world, 0), request_of(world, 1)
    assert (first["version"], first["seed"], first["state"], second["seed"]) == (1, 42, None, 43)
    assert [os.path.basename(path) for path in first["data"]] == ["train.txt"]
    assert not list(world.root.rglob(".exchange"))


def test_restart_has_no_state_and_the_references_rate(tmp_path):
    root = init_levels_run(tmp_path / "run", plan="restart", slice_seconds=10)
    with closing(CommandWorld(root).start()) as world:
        assert [world.round(f"gain={gain}").outcome for gain in (1, -5)] == ["installed", "rejected"]
        request = request_of(world, 1)
        assert [request[key] for key in ("state", "new_state", "rate", "epochs")] == [None, None, 3e-5, 1]
        assert level_of(world.model) == 11


def test_a_parent_is_scored_again_and_the_held_out_set_at_all_only_for_an_install(world):
    spy = 'before_score() { echo "$level ${data##*/}" >>scored; }\n'
    world.round(spy)
    (world.root / "scored").unlink()
    assert [world.round(f"{spy}gain={gain}").outcome for gain in (1, 9)] == ["held", "installed"]
    scored = (world.root / "scored").read_text().splitlines()
    assert scored == ["21 dev.txt", "30 dev.txt", "20 dev.txt", "30 heldout.txt"]


@pytest.mark.parametrize(("text", "resumed"), [("train\nmore\n", True), ("wrong\nmore\n", False)])
def test_state_outlives_an_append_but_not_a_correction(world, text, resumed):
    world.round()
    (world.root / "train.txt").write_text(text)
    assert bool(world.round().resumed_state_sha256) == resumed


def test_a_damaged_state_is_not_resumed(world):
    world.round("gain=1")
    (world.root / "rounds/round-00000000/state.safetensors/state/level").write_text("77\n")
    summary = world.round("")
    assert (summary.resumed_state_sha256, summary.score_after) == (None, 20)


def test_an_added_file_reaches_the_trainer_under_its_name_and_a_dev_set_does_not(world, tmp_path):
    (tmp_path / "news.csv").write_text("news\n")
    call("data", "add", world.root, tmp_path / "news.csv")
    shutil.copy(world.root / "dev.txt", world.root / "leak.txt")
    edit_config(world.root, train=["train.txt", "leak.txt"])
    done(world, "reconfigure")
    world.round('before_train() { cat "${parent%/parent/*}"/data/*/* >seen; }')
    first, second = request_of(world, 0)["data"]
    assert first.endswith("/train.txt") and second.endswith("news.csv")
    assert (world.root / "seen").read_text() == "train\nnews\n"


def test_a_dev_set_that_was_left_in_the_training_files_is_refused(tmp_path):
    def init_with(name, train, dev):
        for split, lines in {"train": train, "dev": dev}.items():
            (tmp_path / split).write_text("".join(f"example {line}\n" for line in lines))
        options = METRIC | {"command": ["sh", str(LEVELS)], "directory": str(tmp_path)}
        data = [tmp_path / "train"], [tmp_path / "dev"]
        return init(tmp_path / name, *data, recipe="command", device="cpu", options=options, overrides=QUICK)

    with pytest.raises(RecipeError, match="dev: 100% of its lines are in the training files"):
        init_with("drawn", range(600), range(599, 0, -10))
    # Lines that are tokens and not examples recur in honest data.
    assert init_with("tokens", [*range(60)] * 3, range(60)).examples == 1


def test_the_held_out_score_decides_nothing(world):
    summary = world.round("before_score() { case $data in *heldout.txt) level=0 first=0 ;; esac; }")
    assert (summary.outcome, summary.heldout_score, summary.score_after) == ("installed", 0, 20)


def test_an_edit_of_the_script_is_logged_and_the_weights_are_scored_again(world):
    script = world.root / "levels.sh"
    script.write_text(script.read_text().replace("count=100", "count=50"))
    summary = world.round()
    (changed,) = world.events("recipe_changed")
    assert changed.weights.scores == (20,) and (summary.score_before, summary.score_after) == (20, 40)


def test_links_in_a_candidate_become_copies_so_that_its_folder_can_be_pruned(world):
    world.round('after_train() { ln -s level "$candidate/latest"; ln -s "$parent/level" "$candidate/old"; }')
    assert [(world.model / name).read_text() for name in ("latest", "old")] == ["20\n", "10\n"]
    assert not any(path.is_symlink() for path in world.root.rglob("*"))


def reply(**changes):
    return f"reply='{json.dumps({'loss': 1, 'steps': 1, 'device': 'cpu'} | changes)}'"


BAD_TRAINERS = {
    "exit 0 at once": ("before_train() { echo bye; exit 0; }", "bad_candidate", "wrote no file.*ends: bye"),
    "no candidate": ('after_train() { rm -r "$candidate"/*; }', "bad_candidate", 'under.*"candidate"'),
    "half a result": ("reply='{\"loss\": 1,'", "bad_candidate", "not JSON"),
    "no steps": (reply(steps=0), "bad_candidate", '"steps" is wrong'),
    "NaN loss": (reply(loss=float("nan")), "diverged", "not finite"),
    "null loss": (reply(loss=None), "diverged", "not finite"),
    "other device": (reply(device="cuda"), "wrong_device", "ran on 'cuda'"),
    "NaN score": ("before_score() { first=NaN; }", "bad_candidate", "example 1 a score that is not finite"),
    "wrong count": ("before_score() { count=$((110 - level)); }", "bad_candidate", "90 scores.*100 for its"),
    "crash": ("before_train() { echo one; echo two >&2; exit 3; }", "crashed", r"status 3.*one \| two"),
    "killed": ("before_train() { kill -9 $$; }", "out_of_memory", "SIGKILL"),
    "edits its parent": (
        'after_train() { echo 1 >"$parent/level"; }',
        "bad_candidate",
        'changed the "parent"',
    ),
    "edits while scoring": ('before_score() { : >"$checkpoint/log"; }', "bad_candidate", "only to read"),
    "link to a folder": ('after_train() { ln -s "$PWD" "$candidate/up"; }', "bad_candidate", "up is neither"),
}


@pytest.mark.parametrize(("trouble", "reason", "detail"), BAD_TRAINERS.values(), ids=BAD_TRAINERS)
def test_r10_a_bad_trainer_fails_its_round_and_changes_nothing(world, trouble, reason, detail):
    summary = world.round(trouble)
    assert (summary.outcome, summary.reason) == ("failed", reason) and re.search(detail, summary.detail)
    assert level_of(world.model) == 10 and verify(world.run).ok
    assert "--- train" in (world.root / "rounds/round-00000000/command.log").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"command": "python train.py"},
            r"""must be a list, as in --option 'command=\["python", "train.py"]'""",
        ),
        ({"comand": ["x"]}, "did you mean 'command'"),
        ({"tolerance": -1}, "tolerance = -1 is not allowed"),
        ({"checkpoint": "../x"}, "must be a plain name"),
        ({"sources": ["*.rs"]}, "matches no file"),
        ({"command": ["levels.sh"]}, r"write \./levels.sh"),
        ({"command": ["true"]}, 'asked to start, the command wrote no file.*"checkpoint"'),
    ],
)
def test_bad_options_are_refused_and_leave_no_run(tmp_path, options, message):
    with pytest.raises((Refusal, RecipeError), match=message):
        init_levels_run(tmp_path / "run", options=options)
    assert not (tmp_path / "run/elver.toml").exists() and not list(tmp_path.rglob(".elver-init-*"))


def test_missing_options_are_all_named_at_once(template, tmp_path):
    files = ("--train", template / "train.txt", "--dev", template / "dev.txt")
    message = refusal("init", tmp_path / "run", *files, "--recipe", "command", "--device", "cpu")
    assert all(f" {key} (" in message for key in ("command", *METRIC))


def test_arguments_and_variables_reach_the_trainer_as_they_are(tmp_path):
    root, text = tmp_path / "run", "a b; $(touch never) *"
    root.mkdir()
    make_trouble(root, 'echo "$NOTE|$CUDA_VISIBLE_DEVICES|${checkpoint##*/}" >seen')
    wrapper = ["sh", "-c", 'printf %s "$0" >argument; exec sh levels.sh "$1"', text]
    options = {"command": wrapper, "environment": {"NOTE": text}, "checkpoint": "model.d"}
    init_levels_run(root, options=options)
    assert [(root / name).read_text() for name in ("argument", "seen")] == [text, f"{text}||model.d\n"]
    assert tomllib.loads((root / "elver.toml").read_text())["model"] == "model/model.d"
    assert not (root / "never").exists()

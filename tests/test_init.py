"""`elver init` as a new user meets it. Bad input gets one message and leaves nothing behind."""

import json
import tomllib
from pathlib import Path

import pytest

from elver.cli.create import spread_file_lists
from elver.recipes.parser.generated import generate_treebank
from support.in_process import call, refusal
from support.world import sha256

USUAL = ("--train", "a", "--dev", "c", "--device", "cpu", "--set", "lease_dir=leases")
MODEL = Path("model/model.safetensors")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abcde"):
        Path(name).write_text(generate_treebank(10, seed))
    Path("broken").write_text("# text\n1\tword\t_\tX\t_\t_\t7\troot\t_\t_\n")
    Path("empty").touch()
    return tmp_path.resolve()


def settings_of(run):
    return tomllib.loads(Path(run, "elver.toml").read_text())


def status_of(run):
    return json.loads(call("status", run, "--json").stdout)


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_init_takes_several_files_and_settings_and_counts_what_it_leaves_out(folder):
    Path("b").write_text("".join(Path(name).read_text() for name in "bde"))
    command = "init run --train a b --dev c d --heldout e --device cpu --set plan=restart --set seed=7"
    output = call(*command.split(), "--set", "lease_dir=leases").stdout
    assert "20 training examples; left out 20" in output and "elver fit run" in output

    settings, status = settings_of("run"), status_of("run")
    assert settings["train"] + settings["dev"] == [str(folder / name) for name in "abcd"]
    assert (settings["plan"], settings["seed"]) == ("restart", 7)
    assert settings["lease_dir"] == str(folder / "leases")
    assert len(status["dev_scores"]) == 2 and status["heldout_score"] is not None
    assert status["floor"] == settings["floor"] == pytest.approx(status["dev_scores"][0] - 0.5)
    assert status["installed_sha256"] == sha256(("run" / MODEL).read_bytes())
    assert json.loads(Path("run/status.json").read_text()) == status
    assert not list(folder.glob(".elver*"))


def test_the_same_data_and_seed_give_the_same_first_weights_and_a_given_floor_is_fixed():
    call("init", "one", *USUAL)
    call("init", "deep/other", *USUAL, "--floor", "84.94")
    assert status_of("one")["installed_sha256"] == status_of("deep/other")["installed_sha256"]
    assert status_of("deep/other")["floor"] == 84.94
    assert settings_of("one")["floor_rises"] and "floor_rises" not in settings_of("deep/other")


def test_model_is_where_weights_live_and_start_from_is_only_read(folder):
    live = folder / "served" / "parser.safetensors"
    call("init", "first", *USUAL, "--model", live, "--set", "seed=1")
    weights = live.read_bytes()
    assert not Path("first/model").exists()

    assert "The given model" in call("init", "second", *USUAL, "--model", live).stdout
    live.chmod(0o600)
    call("init", "third", *USUAL, "--start-from", live)
    assert Path("second/weights").stat().st_mode & 0o004
    assert not any(
        Path("third", name).stat().st_mode & 0o007 for name in ("weights", "rounds", "fits", MODEL)
    )
    assert [settings_of(run)["model"] for run in ("second", "third")] == [str(live), str(MODEL)]
    assert {status_of(run)["installed_sha256"] for run in ("first", "second", "third")} == {sha256(weights)}
    assert "leave one of them out" in refusal("init", "fourth", *USUAL, "--model", live, "--start-from", live)
    assert live.read_bytes() == ("third" / MODEL).read_bytes() == weights


BAD_INPUT = {
    "--set fracton=0.1": "no setting 'fracton'; did you mean 'fraction'?",
    "--set fraction=0.5": "fraction = 0.5: it must be less than or equal to 0.25",
    "--set fraction": "take KEY=VALUE",
    "--set plan=restart --set slice_seconds=5": "from 10 to 20",
    "--set max_run_gb=0.001": "raise the cap",
    "--floor nan": "finite",
    "--recipe tagger": "no recipe named 'tagger'",
    "--train broken": "broken:2: HEAD must be a number from 0 to 1",
    "--dev broken": "broken:2: HEAD",
    "--heldout broken": "broken:2: HEAD",
    "--train absent": "absent: cannot be read: No such file",
    "--train .": "not a regular file",
    "--dev empty": "empty: it holds no examples",
    "--dev a": "nothing is left to train on: 10 examples also occur in a scored set",
    "--start-from absent": "absent: cannot be read",
    "--start-from a": "a: not a whole safetensors file",
    "--model b": "b: not a whole safetensors file",
    "--model .": "is a folder",
    "--model run": "is a folder",
    "--model run/ledger.db": "among the run's own files",
    "--model run/rounds/model": "among the run's own files",
    "--model b/model": "b is not a writable folder",
    "--train caf\udce9": "not UTF-8",
}


@pytest.mark.parametrize("arguments", BAD_INPUT, ids=ascii)
def test_bad_input_gets_one_message_and_changes_nothing(folder, arguments):
    before = everything_in(folder)
    assert BAD_INPUT[arguments] in refusal("init", "run", *USUAL, *arguments.split())
    assert everything_in(folder) == before


@pytest.mark.parametrize("name", ["ledger.db", "elver.toml", "status.json", "identity.json", "weights"])
def test_init_overwrites_nothing_in_an_existing_folder(folder, name):
    Path(name).write_text("mine")
    before = everything_in(folder)
    assert f"already holds {name}" in refusal("init", ".", *USUAL)
    assert everything_in(folder) == before


def test_a_file_in_the_place_of_the_run_folder_is_explained():
    assert "the run folder comes first" in refusal("init", "--train", "a", "b", "--dev", "c")
    assert "a is not a writable folder" in refusal("init", "a/run", *USUAL)


@pytest.mark.parametrize(
    ("typed", "spread"),
    [
        ("init r --train a b --dev c d", "init r --train a --train b --dev c --dev d"),
        ("init r --train=a b --floor -1 --dev c", "init r --train=a --train b --floor -1 --dev c"),
        ("init --train a --dev c r", "init --train a --dev c r"),
        ("init r --heldout a b", "init r --heldout a b"),
        ("exec -- x --train a b", "exec -- x --train a b"),
    ],
)
def test_only_train_and_dev_take_several_values(typed, spread):
    assert spread_file_lists(typed.split()) == spread.split()

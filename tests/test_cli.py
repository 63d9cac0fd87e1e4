"""The commands from a user's side: what they print, and how they exit."""

import json
import os
import subprocess
import unicodedata

import pytest

from elver.cli.progress import progress_display
from elver.ledger import events as ev
from elver.recipes.parser.generated import generate_treebank
from elver.trainer.worker import messages as msg
from support.in_process import call, refusal
from support.real import ELVER, QUICK, elver
from support.world import sha256

STATUS_KEYS = {"kind", "config_sha256", "state", "detail", "round", "heartbeat_unix", "next_round"}
STATUS_KEYS |= {"reject_streak", "installed_sha256"}
HASH_KEYS = ("proposed_parent_sha256", "actual_parent_sha256", "candidate_sha256", "generation_sha256")
ESCAPES = "x\x1b[2J\x1b]0;title\x07\r\x9b\nforged"
RIGHT_TO_LEFT = "\u202e"


def printed_json(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def assert_harmless(text):
    assert not [c for c in text if unicodedata.category(c) in ("Cc", "Cf") and c not in "\t\n"], text
    assert "\nforged" not in text


def test_a_new_user_goes_from_a_treebank_to_parsed_text(tmp_path):
    run, train, dev = tmp_path / "my run", tmp_path / "train.conllu", tmp_path / "dev.conllu"
    train.write_text(generate_treebank(150, 0))
    dev.write_text(generate_treebank(30, 1))
    settings = QUICK | {"lease_dir": str(tmp_path / "leases"), "plan": "restart", "slice_seconds": 20}
    options = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    created = call("init", run, "--train", train, "--dev", dev, "--device", "cpu", *options)
    assert f"elver fit '{run}'" in created.stdout
    untrained = printed_json("eval", run, dev)
    assert printed_json("rounds", run) == []

    fitted = elver("fit", run, "--epochs", 3)
    assert fitted.stdout.startswith("Installed") and "training" in fitted.stderr
    trained = printed_json("eval", run, dev)
    assert trained["score"] > untrained["score"] + 10
    assert {"score", "words", "uas", "las_with_subtypes"} <= trained.keys()

    lines = elver("run", run, "--rounds", 2).stdout
    rounds = printed_json("rounds", run)
    assert [(found["index"], found["seed"]) for found in rounds] == [(0, 42), (1, 43)]
    assert rounds[0]["score_before"] == pytest.approx(trained["score"], abs=0.01)
    assert rounds[0]["actual_parent_sha256"] == trained["weights_sha256"]
    for found in rounds:
        assert found["outcome"] in ("installed", "rejected") and found["wall_seconds"] > 0
        assert all(len(found[key]) == 64 for key in HASH_KEYS)
        assert f"round {found['index']} {found['outcome']}, dev LAS" in lines
        assert f"{found['score_after']:.2f}" in call("rounds", run).stdout
    assert "waiting: cooling down" in lines

    status = printed_json("status", run)
    assert (
        status.keys() >= STATUS_KEYS and json.loads((run / "status.json").read_text()).keys() >= STATUS_KEYS
    )
    assert (status["kind"], status["next_round"], type(status["heartbeat_unix"])) == ("mova_eel", 2, int)
    assert status["config_sha256"] == json.loads((run / "identity.json").read_text())["config_sha256"]
    assert status["installed_sha256"] == sha256((run / "model" / "model.safetensors").read_bytes())
    assert status["installed_sha256"][:12] in call("status", run).stdout

    events = [json.loads(line) for line in call("events", run, "--json").stdout.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, status["seq"] + 1))
    assert (events[0]["kind"], events[-1]["kind"]) == ("run_created", "controller_stopped")
    assert [line.split()[3] for line in call("events", run).stdout.splitlines()] == [
        e["kind"] for e in events
    ]

    (tmp_path / "parsed").write_text(elver("parse", run, "-", input=dev.read_text()).stdout)
    assert printed_json("eval", run, tmp_path / "parsed")["score"] == 100


@pytest.mark.parametrize(
    "arguments",
    [
        "nonsense",
        "status",
        "init run --train a",
        "init run --train a --dev b --floor high",
        "run run --rounds 0",
        "run run --once --rounds 2",
        "fit run --epochs 0",
        "events run --after -1",
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert "Usage: elver" in call(*arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "rounds",
        "events",
        "weights",
        "run",
        "parse f",
        "eval f",
        "show 0",
        "lineage",
        "sql",
        "prune",
    ],
)
def test_a_folder_that_is_no_run_is_refused_and_left_empty(tmp_path, command):
    name, *rest = command.split()
    assert "is not a run folder" in refusal(name, tmp_path, *rest)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("content", "problem"), [(b"", "no event log"), (b"text" * 99, "not a database")])
def test_a_ledger_that_is_no_log_is_refused(tmp_path, content, problem):
    (tmp_path / "ledger.db").write_bytes(content)
    assert problem in refusal("status", tmp_path)


@pytest.mark.parametrize("command", ["parse", "eval"])
def test_parse_and_eval_name_the_file_that_is_wrong(tiny_run, command):
    text, dev = tiny_run / "text", tiny_run / "dev.conllu"
    assert "text: cannot be read" in refusal(command, tiny_run, text)
    text.write_text("\nA plain sentence.\n")
    assert "text:2: expected 10 columns" in refusal(command, tiny_run, text)
    assert "this run has no GPU" in refusal(command, tiny_run, dev, "--gpu")
    (tiny_run / "model" / "model.safetensors").write_text("half")
    assert "model.safetensors: not a whole" in refusal(command, tiny_run, dev)


@pytest.mark.parametrize("command", [("run", "--once"), ("fit",)])
@pytest.mark.parametrize(
    ("name", "old", "new", "problem"),
    [
        ("elver.toml", "\nfloor = ", "\n# floor = ", "elver.toml: the setting 'floor' is missing"),
        ("elver.toml", "\nfloor = ", "\nflor = ", "there is no setting 'flor'"),
        ("elver.toml", "# seed = 42", "seed = 1", "elver reconfigure"),
        ("dev.conllu", "\n\n", "\n\n\n", "dev.conllu has changed since it was pinned"),
    ],
)
def test_a_bad_edit_stops_training_with_one_message(tiny_run, monkeypatch, command, name, old, new, problem):
    monkeypatch.setattr("elver.cli.train._on_stop_signals", lambda action: None)
    before = call("events", tiny_run).stdout
    (tiny_run / name).write_text((tiny_run / name).read_text().replace(old, new))
    (message,) = call(*command, tiny_run, status=1).stderr.splitlines()
    assert problem in message
    assert call("events", tiny_run).stdout == before
    assert not (tiny_run / "rounds").exists() and not (tiny_run / "fits").exists()


def test_events_can_start_after_a_sequence_number(make_world):
    world = make_world()
    world.play(81.0)
    everything = call("events", world.root).stdout.splitlines()
    assert call("events", world.root, "--after", 3).stdout.splitlines() == everything[3:] != []
    assert call("events", world.root, "--after", 999).stdout == ""


def test_a_reader_that_leaves_early_causes_no_complaint(make_world):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end) as closed_pipe:
        buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        command = [*ELVER, "status", make_world().root]
        result = subprocess.run(
            command, stdout=closed_pipe, stderr=subprocess.PIPE, env=buffered, timeout=120
        )
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.parametrize(
    "command", [["status"], ["rounds"], ["events"], ["show", 0], ["sql", "SELECT * FROM operations"]]
)
@pytest.mark.parametrize("form", [(), ("--json",)])
def test_text_in_the_log_cannot_steer_the_terminal(make_world, command, form):
    world = make_world()
    world.play(msg.Failure(reason="crashed", detail=RIGHT_TO_LEFT + ESCAPES))
    world.run.append(ev.MarkerSet(marker="PAUSE", user=ESCAPES, note=RIGHT_TO_LEFT + ESCAPES))
    output = call(command[0], world.root, *command[1:], *form, terminal=True).stdout
    assert "crashed" in output or "forged" in output
    assert_harmless(output)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (("status", ESCAPES), 1),
        (("init", "run", "--train", "t", "--dev", ESCAPES, "--device", "cpu"), 1),
        ((ESCAPES,), 2),
        (("status", "run", ESCAPES), 2),
        (("status", f"--{ESCAPES}"), 2),
    ],
)
def test_arguments_cannot_steer_the_terminal(tmp_path, monkeypatch, arguments, status):
    monkeypatch.chdir(tmp_path)
    message = call(*arguments, status=status, terminal=True).stderr
    assert "forged" in message
    assert_harmless(message)


def test_parse_escapes_control_characters_on_a_terminal_and_keeps_them_in_a_file(tiny_run):
    path, form = tiny_run / "input", "a\x1b[2J\x9bb"
    path.write_text(f"# {form}\n1\t{form}" + "\t_" * 8)
    shown = call("parse", tiny_run, path, terminal=True).stdout
    assert "1\ta\\x1b[2J\\x9bb\t" in shown
    assert_harmless(shown)
    assert call("parse", tiny_run, path).stdout.count(form) == 2


def test_progress_in_a_log_file_is_one_line_for_each_tenth(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with progress_display() as show:
        for step in range(1000):
            show(msg.Progress(stage="training", share_done=step / 1000))
    captured = capsys.readouterr()
    assert (captured.out, captured.err) == ("", "".join(f"training {n}%\n" for n in range(0, 100, 10)))

"""`status` and `health` skip the state and the libraries, and must still never give an old answer."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from elver.cli.launch import _plain_look
from elver.ledger.errors import CorruptLog
from elver.projections.history import History
from elver.trainer.files import locks
from elver.trainer.reading import vitals
from support.desk import asked, command, crash_in_round, done, failure, step

LAUNCH_AND_LIST_IMPORTS = """
import atexit, sys
from elver.cli.launch import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def launch(*arguments):
    words = [sys.executable, "-P", "-c", LAUNCH_AND_LIST_IMPORTS, *map(str, arguments)]
    result = subprocess.run(words, capture_output=True, text=True, timeout=120)
    return result, {name.partition(".")[0] for name in result.stderr.split()}


def execute(world, script):
    with closing(sqlite3.connect(world.root / "ledger.db")) as connection:
        connection.executescript(script)


def health(world):
    return vitals.read_health(world.root, world.clock)


@pytest.fixture
def world(make_world):
    world = make_world()
    world.play(81.0, 70.0)
    return world


@pytest.fixture
def held(world):
    """The world, with its controller's lock taken as `elver run` takes it."""
    with locks.holding(world.run.controller_lock):
        yield world


@pytest.mark.parametrize("arguments", ["status", "status --json", "health"])
def test_the_plain_forms_print_the_same_without_loading_the_slow_libraries(world, arguments):
    name, *options = arguments.split()
    result, modules = launch(name, world.root, *options)
    assert (result.returncode, result.stdout) == command(world, name, *options)[:2]
    assert "sqlite3" in modules and not modules & {"pydantic", "typer", "filelock", "rich", "numpy"}


def test_help_loads_no_command():
    result, modules = launch("--help")
    assert "Usage: elver" in result.stdout
    assert "typer" in modules and not modules & {"pydantic", "rich", "numpy", "psutil"}


@pytest.mark.parametrize(
    "arguments", ["status", "status -h", "status --json", "status a b", "status a --watch", "rounds a"]
)
def test_anything_but_a_plain_form_is_left_to_typer(arguments):
    assert _plain_look(arguments.split()) is None


def test_a_plain_form_refuses_like_any_command(tmp_path):
    result, _ = launch("status", tmp_path)
    assert result.returncode == 1 and result.stderr.startswith(f"elver: {tmp_path} is not a run folder")


def test_the_stored_standing_gives_the_states_status_after_every_append(make_world, monkeypatch):
    world, states = make_world(approval=True, patience=1), set()
    append = world.run.append

    def checked(*events):
        state, expected = append(*events), world.run.status()
        with monkeypatch.context() as patch:
            patch.setattr(History, "state", None)
            assert vitals.read_status(world.root) == expected
        states.add(expected.state)
        return state

    world.run.append = checked
    world.play(81.0, 70.0)
    world.probe.verdict = "busy"
    step(world)
    world.probe.verdict = "idle"
    world.play(failure())
    world.controller.stop("signal")
    assert states >= {"round_active", "yielding", "backing_off", "waiting_for_gpu", "paused"}


@pytest.mark.parametrize(
    "loss",
    [
        "DROP TABLE state",
        "DELETE FROM state",
        "UPDATE state SET standing = 'damaged'",
        "UPDATE state SET standing = json_remove(standing, '$.floor')",
        "UPDATE state SET standing = json_set(standing, '$.next_round', 9), hash = 'of another log'",
        "UPDATE state SET standing = json_set(standing, '$.next_round', 9, '$.seq', 3)",
    ],
)
def test_a_standing_that_is_lost_or_is_not_the_last_events_is_derived_again(world, loss):
    expected = world.run.status()
    execute(world, loss)
    assert vitals.read_status(world.root) == expected


def test_verify_finds_a_standing_that_was_altered(world):
    execute(world, "UPDATE state SET standing = json_set(standing, '$.floor', 99)")
    assert command(world, "verify").code == 1
    assert vitals.read_status(world.start().root).floor == 0


def test_a_log_that_was_put_back_to_an_older_copy_gives_no_status(world, tmp_path):
    world.run.history.log.copy_to(tmp_path / "old.db")
    world.play(82.0)
    world.close()
    (tmp_path / "old.db").replace(world.root / "ledger.db")
    with pytest.raises(CorruptLog, match="cut short"):
        vitals.read_status(world.root)
    assert command(world, "health").code == 1


@pytest.mark.parametrize(
    ("marker", "state"), [("PAUSE", "paused"), ("STOP", "stopped"), ("leases/PAUSE", "paused")]
)
def test_a_marker_shows_at_once_although_nothing_was_logged(world, marker, state):
    (world.root / "leases").mkdir(exist_ok=True)
    (world.root / marker).touch()
    assert asked(world, "status")["state"] == state
    (world.root / marker).unlink()
    assert asked(world, "status")["state"] == "yielding"


def test_a_dead_controller_is_reported_apart_from_its_last_state(world):
    with locks.holding(world.run.controller_lock):
        crash_in_round(world)
        assert asked(world, "status")["controller_alive"]
    status = asked(world, "status")
    assert (status["state"], status["controller_alive"]) == ("round_active", False)
    assert "controller  not running" in done(world, "status")
    answer = command(world, "health", "--json")
    assert (answer.code, json.loads(answer.out)["verdict"]) == (3, "not_running")


def test_another_reader_is_not_taken_for_a_controller(world):
    with locks.holding(world.run.controller_lock, shared=True):
        assert not vitals.read_status(world.root).controller_alive


def test_resting_training_waiting_and_a_pause_that_was_asked_for_are_healthy(held):
    seen = [health(held)]
    held.play(lambda job: seen.append(health(held)) or 82.0)
    held.probe.verdict = "busy"
    step(held)
    seen.append(health(held))
    done(held, "pause")
    seen.append(health(held))
    assert [(verdict, detail.partition(":")[0]) for verdict, detail in seen] == [
        ("healthy", state) for state in ("yielding", "round_active", "waiting_for_gpu", "paused")
    ]


def test_a_device_that_cannot_be_read_bad_input_and_a_failure_hold_the_run_up(held):
    held.probe.verdict = "unknown"
    step(held)
    assert health(held) == ("held_up", "waiting_for_gpu: cpu is unknown")
    held.probe.verdict = "idle"
    (held.root / "dev0.txt").write_text("edited")
    step(held)
    assert health(held).verdict == "held_up" and "dev0.txt" in health(held).detail
    (held.root / "dev0.txt").write_text("dev0.txt")
    held.play(failure())
    (held.root / "PAUSE").touch()
    assert health(held).verdict == "held_up" and "`elver resume RUN`" in health(held).detail


def test_a_controller_that_holds_the_run_and_is_silent_has_stalled(held):
    held.clock.sleep(119)
    assert health(held).verdict == "healthy"
    held.clock.sleep(2)
    assert health(held).verdict == "stalled"
    assert "running, but its last heartbeat was at" in done(held, "status")
    step(held)
    assert health(held).verdict == "healthy"


def test_each_verdict_has_its_exit_status(held, monkeypatch):
    monkeypatch.setattr(vitals, "Clock", lambda: held.clock)
    assert done(held, "health").startswith("healthy: yielding: cooling down")
    held.play(failure())
    assert command(held, "health").code == 4
    held.clock.sleep(600)
    assert command(held, "health").code == 5

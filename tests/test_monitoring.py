"""The live view and the metrics."""

import json
import re
from unittest import mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from elver.ledger.values import Metric
from elver.trainer.files import locks
from elver.trainer.worker.messages import Failure
from support.desk import command, crash_in_round, done, step
from support.in_process import call

AWKWARD = 'a"b\\n\n} 1\r\x1b[2J[bold red]\u202e'


def watched(world, acts, *options, terminal=False):
    """What `status --watch` prints if one of `acts` happens in each pause, and then Ctrl-C."""
    remaining = list(acts)

    def sleep(seconds):
        if not remaining:
            raise KeyboardInterrupt
        remaining.pop(0)()

    clock = mock.Mock(now=world.clock.now, elapsed=world.clock.elapsed, sleep=sleep)
    with mock.patch("elver.trainer.run.Clock", lambda: clock):
        return call("status", world.root, "--watch", *options, terminal=terminal).stdout


def frames(world, acts):
    terminal = {"TERM": "xterm", "COLUMNS": "200", "LINES": "50"}
    with mock.patch.dict("os.environ", terminal, clear=True):
        drawn = watched(world, acts, terminal=True)
    assert "\x1b[2J" not in drawn
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", drawn).split("run         ")[1:]


def metrics(world):
    """Each sample's value, by its name and its labels apart from the run's."""
    found = {}
    for family in text_string_to_metric_families(done(world, "status", "--prometheus")):
        assert family.documentation and family.type in ("gauge", "counter")
        for sample in family.samples:
            assert sample.labels.pop("run") == str(world.root)
            key = (sample.name, *sample.labels.values())
            assert key not in found
            found[key] = sample.value
    return found


def test_the_live_view_follows_the_scores_the_cooldown_and_the_controller(make_world):
    world = make_world(max_run_gb=7)
    with locks.holding(world.run.controller_lock):
        start, played, later, *_ = frames(
            world, [lambda: world.play(87.0, 80.0, 83.0, 84.0), lambda: world.clock.sleep(10)]
        )
    assert "no round has been scored yet" in start and re.search(r"cooldown +none", start)
    for part in ("█▁▄▅  87.00 -> 84.00", "rounds 0 to 3", "reject streak 3", "0:00:30 left", "0.00 of 7 GB"):
        assert part in played
    assert "0:00:20 left" in later and "controller  running" in later
    assert "controller  not running" in frames(world, [])[0]


def test_the_live_view_shows_a_reason_as_text(make_world):
    world = make_world()
    world.play(Failure(reason="crashed", detail=AWKWARD))
    assert r"} 1\r\x1b[2J[bold red]\u202e" in frames(world, [])[0]


def test_without_a_terminal_each_change_is_one_line(make_world):
    world = make_world()
    acts = [lambda: None, lambda: world.play(81.0), lambda: None, (world.root / "PAUSE").touch]
    lines = watched(world, acts).splitlines()
    assert [line.split()[2] for line in lines] == ["waiting_for_gpu:", "yielding:", "paused:"]
    assert "dev LAS 81.00" in lines[1]
    documents = map(json.loads, watched(world, [(world.root / "PAUSE").unlink], "--json").splitlines())
    assert [status["state"] for status in documents] == ["paused", "yielding"]


def test_watching_ends_with_a_message_when_the_run_is_moved(make_world, tmp_path):
    world = make_world()
    with pytest.raises(AssertionError, match="was moved, replaced or removed"):
        watched(world, [lambda: world.root.rename(tmp_path / "elsewhere")])


def test_the_metrics_give_the_runs_figures(make_world):
    world = make_world(scores=(80.0, 60.0), floor=75)
    assert metrics(world)["elver_rounds_total", "failed"] == 0
    world.play((82.0, 61.0), lambda job: world.clock.sleep(7) or (70.0, 61.0))
    with locks.holding(world.run.controller_lock):
        found = metrics(world)
    expected = {
        ("elver_healthy",): 1,
        ("elver_controller_alive",): 1,
        ("elver_state", "yielding"): 1,
        ("elver_state", "paused"): 0,
        ("elver_dev_score", "dev0.txt", "LAS", "1"): 82,
        ("elver_dev_score", "dev1.txt", "LAS", "2"): 61,
        ("elver_floor", "LAS"): 75,
        ("elver_rounds_total", "installed"): 1,
        ("elver_rounds_total", "rejected"): 1,
        ("elver_round_seconds_total", "rejected"): 7,
        ("elver_reject_streak",): 1,
        ("elver_events_total",): world.state.seq,
        ("elver_run_limit_bytes",): 50e9,
    }
    assert found.items() >= expected.items()
    assert metrics(world)["elver_healthy",] == 0


def test_a_round_is_counted_only_once_it_has_ended(make_world):
    world = make_world()
    crash_in_round(world)
    assert not any(value for key, value in metrics(world).items() if key[0] == "elver_rounds_total")
    step(world.start())
    assert metrics(world)["elver_rounds_total", "abandoned"] == 1


def test_a_name_stays_one_label(make_world):
    world = make_world(metric=Metric(name=AWKWARD, higher_is_better=False, tolerance=0.01), floor=99)
    assert metrics(world)["elver_floor", 'a"b\\n\\n} 1\\r\\x1b[2J[bold red]\\u202e'] == 99


@pytest.mark.parametrize("other", ["--watch", "--json"])
def test_the_metrics_have_one_form(make_world, other):
    assert command(make_world(), "status", "--prometheus", other).code == 2

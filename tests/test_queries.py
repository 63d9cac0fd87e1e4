"""Filters on rounds and events, times, formats, and a user's own SQL."""

import csv
import io
import json
import os
import signal
import sqlite3
import subprocess
import tarfile
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from elver.cli.output import figure
from elver.ledger import events as ev
from elver.ledger.errors import CorruptLog, Refusal
from elver.ledger.values import Metric
from elver.trainer.audit import Audit, EventFilter, RoundFilter
from elver.trainer.worker import messages as msg
from support.eventful import eventful_world
from support.in_process import call, refusal
from support.real import ELVER

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Shared, so only read."""
    world = eventful_world(tmp_path_factory.mktemp("queries") / "run")
    yield world
    world.close()


def asked(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def indices(world, *options):
    return [found["index"] for found in asked("rounds", world.root, *options)]


def events(world, *options):
    return [json.loads(line) for line in call("events", world.root, "--json", *options).stdout.splitlines()]


def execute(root, script):
    with closing(sqlite3.connect(root / "ledger.db")) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--outcome held,failed", [3, 6]),
        ("--outcome held --outcome rejected --last 2", [2, 3]),
        ("--evidence incomplete", [6]),
        ("--since 3d --until 1d", [2, 3, 4]),
        ("--until 3d --outcome installed", [0]),
        ("--device cpu --last 1", [7]),
        ("--device GPU-1", []),
        ("--case '_OR_1=1", []),
        ("--generation %", []),
        ("--last 0", []),
        ("--last 99", list(range(8))),
    ],
)
def test_rounds_are_filtered(world, options, expected):
    assert indices(world, *options.split()) == expected


def test_rounds_are_found_by_generation_and_by_each_way_of_writing_a_time(world):
    fifth = world.run.history.rounds()[4]
    assert indices(world, "--generation", fifth.generation_sha256[:6].upper()) == [4, 5, 6, 7]
    unix = int(fifth.reserved_unix)
    local, utc = datetime.fromtimestamp(unix), datetime.fromtimestamp(unix, UTC)
    for text in (f"@{unix}", str(local), utc.strftime("%Y-%m-%dT%H:%M:%SZ")):
        assert indices(world, "--until", text) == [0, 1, 2, 3]


def test_json_and_the_python_api_give_the_summaries_of_a_replay(world):
    summaries = world.run.history.rounds()
    with Audit(world.root) as audit:
        assert audit.rounds() == summaries
    assert call("rounds", world.root, "--json").stdout.strip() == json.dumps(
        [s.model_dump() for s in summaries]
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "rounds --outcome instaled",
        "rounds --evidence none",
        "rounds --since yesterday",
        "rounds --since 20270101",
        "rounds --json --csv",
        "events --kind round",
        "events --follow --until 1h",
        "replay --at noon",
        "sql --param x",
        "show first",
    ],
)
def test_a_wrong_option_is_a_usage_error(world, arguments):
    name, *options = arguments.split()
    assert "Usage: elver" in call(name, world.root, *options, status=2).stderr


def test_a_time_before_the_run_or_a_round_that_never_was_is_refused(world):
    assert "did not exist yet" in refusal("replay", world.root, "--at", "11d")
    for index in (8, 10**30):
        assert "the rounds run from 0 to 7" in refusal("show", world.root, index)


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers(make_world):
    world = make_world()
    world.play(msg.Failure(reason="crashed", detail=' =HYPERLINK("x");@y\n\x1b[2J'))
    (row,) = csv.DictReader(io.StringIO(call("rounds", world.root, "--csv").stdout))
    assert (row["detail"], row["seed"], row["steps"]) == ('\' =HYPERLINK("x");@y\\n\\x1b[2J', "42", "")
    query = """SELECT -1.5 AS "=a", '-1' AS b, '+x' AS b, x'00ff' AS c, 1e999 AS d"""
    printed = call("sql", world.root, query, "--csv").stdout
    assert list(csv.reader(io.StringIO(printed))) == [
        ["'=a", "b", "b_2", "c", "d"],
        ["-1.5", "'-1", "'+x", "00ff", "inf"],
    ]


def test_a_listing_longer_than_a_batch_is_whole_in_each_format(world):
    query = f"{ENDLESS} LIMIT 4001"
    assert [row["i"] for row in asked("sql", world.root, query)] == list(range(1, 4002))
    assert call("sql", world.root, query).stdout.split() == ["i", *map(str, range(1, 4002))]


@pytest.mark.parametrize(
    ("value", "text"),
    [(85.444, "85.44"), (0, "0.00"), (0.85444, "0.8544"), (-0.0123, "-0.01230"), (3e-9, "3.000e-09")],
)
def test_a_figure_keeps_the_digits_that_matter(value, text):
    assert figure(value) == text


def test_scores_are_as_fine_as_the_metrics_tolerance(make_world):
    world = make_world(
        scores=(2.3456,), metric=Metric(name="loss", higher_is_better=False, tolerance=0.001), floor=3
    )
    world.worker.noise = 0.0001
    world.play(2.3441)
    for arguments in (["rounds"], ["lineage"], ["show", 0], ["weights"], ["replay"]):
        assert "2.3441" in call(arguments[0], world.root, *arguments[1:]).stdout
    assert "+0.0015  score <= 3.0000" in call("show", world.root, 0).stdout


def test_events_are_filtered(world, monkeypatch):
    monkeypatch.setattr("elver.projections.search.PAGE_EVENTS", 7)
    everything = events(world)
    assert [event["seq"] for event in everything] == list(range(1, world.state.seq + 1))
    assert events(world, "--last", 3) == everything[-3:]
    assert [e["round"] for e in events(world, "--kind", "held,rejected", "--since", "3d")] == [2, 3]
    assert [e["round"] for e in events(world, "--kind", "installed", "--last", 2)] == [5, 7]
    kinds = [event["kind"] for event in events(world, "--round", 1)]
    assert kinds == ["round_reserved", "worker_started", "rejected"]
    with Audit(world.root) as audit:
        assert list(audit.events(EventFilter(after_seq=-1))) == list(audit.events())


def test_rare_events_are_found_through_the_index(world):
    with Audit(world.root) as audit:
        connection, statements = audit.history.log.connection, []
        connection.set_trace_callback(statements.append)
        audit.story(5), audit.lineage(), list(audit.events(EventFilter(kinds=["held", "installed"])))
        connection.set_trace_callback(None)
        searches = [sql for sql in statements if "events.kind !=" in sql]
        assert len(searches) > 5
        for sql in (*searches, *(f"SELECT * FROM {view}" for view in ("installs", "operations", "settings"))):
            assert "INDEX events_kind" in str(connection.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall()), sql


def test_following_yields_each_new_event_once_and_ends_with_its_round(make_world):
    world = make_world()
    with Audit(world.root) as audit:
        endings = audit.events(EventFilter(kinds=["installed", "rejected"]), follow=True)
        world.play(81.0)
        assert next(endings).event.round == 0
        seen = []

        def watch(job):
            seen.append(audit.events(EventFilter(round=1), follow=True))
            seen.append(next(seen[0]))
            return 70.0

        world.play(watch)
        assert next(endings).event.round == 1
        assert [record.event.kind for record in seen[0]] == ["worker_started", "rejected"]


def test_follow_prints_at_once_through_a_pipe_and_ends_quietly_on_ctrl_c(make_world):
    world = make_world()
    with started("events", world.root, "--follow", "--last", 1) as process:
        assert "controller_started" in process.stdout.readline()
        world.run.append(ev.MarkerSet(marker="PAUSE", user="ada", note=""))
        assert "user=ada" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read().strip()) == (130, "")


@contextmanager
def started(*arguments):
    process = subprocess.Popen(
        [*ELVER, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs, such as a test run, with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    watchdog = threading.Timer(60, process.kill)
    watchdog.start()
    with process:
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def test_a_filter_does_not_hide_that_an_event_was_edited(make_world):
    world = make_world()
    world.play(70.0)
    execute(world.root, "DROP TRIGGER events_no_update; UPDATE events SET at = 1 WHERE kind = 'rejected'")
    with Audit(world.root) as audit, pytest.raises(CorruptLog):
        list(audit.events(EventFilter(kinds=["rejected"])))
    assert "does not match its hash" in refusal("show", world.root, 0)
    assert "worker_started" in call("events", world.root, status=1).stdout


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM rounds",
        "WITH x AS (SELECT 1) DELETE FROM rounds RETURNING *",
        "DROP VIEW summaries",
        "CREATE TEMP TABLE rounds (x)",
        "UPDATE sqlite_master SET sql = ''",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA user_version = 9",
        "PRAGMA journal_mode = DELETE",
        "SELECT * FROM pragma_optimize",
        "SELECT load_extension('other')",
        "SELECT 1; DELETE FROM rounds",
        "COMMIT",
        "ANALYZE",
        "",
    ],
)
def test_sql_changes_nothing(world, tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    files = [world.root / "ledger.db", world.root / "ledger.db-wal"]
    before = [file.stat().st_mtime_ns for file in files]
    with Audit(world.root) as audit:
        with pytest.raises(Refusal, match=r"only a query that reads|the query failed"):
            audit.sql(query)
        assert len(audit.rounds()) == 8
    assert [file.stat().st_mtime_ns for file in files] == before and not os.listdir(tmp_path)


def test_sql_takes_parameters_and_names_its_mistakes(world):
    query = "SELECT action FROM operations WHERE note = :note"
    assert asked("sql", world.root, query, "--param", "note==driver update") == [{"action": "pause"}]
    assert "binding parameter :note" in refusal("sql", world.root, query)
    assert "lists the views" in refusal("sql", world.root, "SELECT * FROM sumaries")
    assert asked("sql", world.root, "PRAGMA table_info(events)")[0]["name"] == "seq"
    assert "dev_scores" in call("sql", world.root).stdout


def test_an_endless_query_holds_up_no_round_and_ends_on_ctrl_c(make_world):
    world = make_world()
    query = f"{ENDLESS} WHERE i < 10000"
    with started("sql", world.root, query) as process:
        assert process.stdout.readline().strip() == "i"
        assert [summary.outcome for summary in world.play(81.0, 82.0)] == ["installed"] * 2
        while process.stdout.readline().strip() != "7999":  # the last whole batch; then only SQLite runs
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1].strip(), process.returncode) == ("", 130)


def test_generations_and_prunings_agree_with_the_run(world):
    with Audit(world.root) as audit:
        generations = audit.sql("SELECT trainings, examples FROM generations ORDER BY seq")
        pruned = audit.sql("SELECT path, result FROM prunings WHERE path LIKE 'rounds/round-________'")
    assert generations == [{"trainings": 5, "examples": 1}, {"trainings": 4, "examples": 3}]
    assert pruned == [{"path": f"rounds/round-{index:08}", "result": "deleted"} for index in range(4)]


@pytest.mark.parametrize(
    "loss",
    [
        "DROP TABLE rounds",
        "DROP VIEW installs; DROP INDEX events_kind",
        'DELETE FROM rounds WHERE "index" = 1',
    ],
)
def test_a_reader_derives_what_is_missing_and_stores_nothing(make_world, loss):
    world = make_world()
    world.play(81.0, 70.0, 82.0)
    questions = (
        ["rounds"],
        ["show", 1],
        ["lineage"],
        ["sql", "SELECT * FROM summaries, installs ORDER BY summaries.round, seq"],
    )
    before = [asked(name, world.root, *rest) for name, *rest in questions]
    execute(world.root, loss)
    written = (world.root / "ledger.db-wal").stat().st_mtime_ns
    assert [asked(name, world.root, *rest) for name, *rest in questions] == before
    assert (world.root / "ledger.db-wal").stat().st_mtime_ns == written


def test_a_run_on_a_network_volume_is_not_opened(make_world, monkeypatch):
    world = make_world()
    mount = SimpleNamespace(mountpoint=str(world.root), fstype="nfs4")
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [mount])
    with pytest.raises(Refusal, match="network file system"):
        Audit(world.root)


def test_a_format_1_run_answers_every_question(tmp_path):
    with tarfile.open(Path(__file__).parent / "fixtures" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with Audit(tmp_path / "run") as audit:
        assert [summary.index for summary in audit.rounds(RoundFilter(outcomes=["installed"]))] == [1, 2]
        assert audit.story(0).gates[-1].verdict == "stopped"
        assert [step.how for step in audit.lineage()] == ["round", "round", "rollback", "init"]
        counts = {view: len(audit.sql(f"SELECT * FROM {view}")) for view in audit.views()}
    assert (counts["summaries"], counts["installs"], counts["events"]) == (3, 5, 35)

"""The report's figures, and the page in a real browser without a network."""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from generated_log import generate_run
from report_picture import offline_chromium

from elver.ledger import events as ev
from elver.ledger.values import Metric
from elver.trainer.commands.importing import import_run
from elver.trainer.report import page as report_page
from elver.trainer.report.bar_charts import gain_rates
from elver.trainer.report.round_list import Row, pack
from elver.trainer.report.score_chart import score_chart
from elver.trainer.report.spending import Use
from elver.trainer.report.timeline import Gain, timeline_of
from elver.trainer.run import Run
from elver.trainer.worker.messages import Failure
from support.desk import crash_in_round, done, refused, step

LOSS = Metric(name="loss", higher_is_better=False, tolerance=0.01)
MARKUP = '</script><img src=x onerror="document.title=1">{{ 7 * 7 }} $\\bad$ &amp;'


def taking(world, seconds, result):
    return lambda job: world.clock.sleep(seconds) or result


def timeline(world):
    return timeline_of(world.run.history.log.records())


def drawn(world, dev_set=0):
    panel = score_chart(timeline(world), dev_set).axes[0]
    return panel, {line.get_label(): line.get_xydata().tolist() for line in panel.lines}


def spent(world):
    return {use: round(seconds) for use, seconds in timeline(world).spending.seconds().items()}


def test_every_second_of_a_run_goes_to_one_use(make_world):
    world = make_world()
    world.play(taking(world, 20, 81.0), taking(world, 13, 70.0))
    world.probe.verdict = "busy"
    step(world)
    world.clock.sleep(1000)
    world.probe.verdict = "idle"
    world.play(taking(world, 7, Failure(reason="crashed", detail="")))
    world.clock.sleep(300)
    world.controller.stop("signal")
    world.clock.sleep(4000)
    assert spent(world.start()) == {
        Use.INSTALLED: 20,
        Use.NOT_INSTALLED: 13,
        Use.CUT_SHORT: 7,
        Use.RESTING: 10,
        Use.OTHERS: 1000,
        Use.PAUSED: 300,
        Use.NO_CONTROLLER: 4000,
    }


def test_neither_the_time_after_a_crash_nor_a_jump_of_the_clock_counts_as_training(make_world):
    world = make_world()
    world.play(
        lambda job: setattr(world.clock, "unix", world.clock.unix + 9999) or taking(world, 20, 81)(job)
    )
    crash_in_round(world)
    world.clock.sleep(500)
    world.run.append(ev.MarkerSet(marker="PAUSE", user="someone", note=""))
    world.clock.sleep(100)
    step(world.start())
    assert spent(world).items() >= {Use.INSTALLED: 20, Use.NO_CONTROLLER: 600}.items()
    assert Use.CUT_SHORT not in spent(world)


def test_a_falling_loss_is_a_gain_and_a_rollback_takes_it_back(make_world):
    world = make_world(metric=LOSS, scores=(4.0,), floor=9)
    world.play(taking(world, 10, 3.0), taking(world, 10, 8.0), taking(world, 10, 2.5))
    done(world, "rollback")
    assert timeline(world).gains == [Gain(10, 1), Gain(30, 0.5), Gain(30, -0.5)]


def test_a_gain_is_spread_over_the_training_that_led_to_it():
    assert gain_rates([Gain(1800, 2), Gain(5400, 1)], 7200, 4) == pytest.approx([4, 1, 1, 0])
    assert gain_rates([Gain(1800, 2), Gain(3600, 1), Gain(3600, -1)], 3600, 2) == pytest.approx([4, 0])


def test_the_score_chart_marks_installs_candidates_and_the_rising_floor(make_world):
    world = make_world(scores=(80.0, 60.0), floor=79.5, floor_rises=True)
    world.play((82.0, 61.0), (81.0, 61.0), (82.0, 61.0), (84.0, 62.0))
    lines = drawn(world)[1]
    assert lines["install"] == [[0, 82], [3, 84]]
    assert (lines["rejected"], lines["held"]) == ([[1, 81]], [[2, 82]])
    assert dict(lines["floor"]) == {-1: 79.5, 0: 81.5, 3: 83.5}
    second = drawn(world, 1)[1]
    assert second["install"] == [[0, 61], [3, 62]] and "floor" not in second


def test_one_wild_candidate_does_not_flatten_the_chart(make_world):
    world = make_world(metric=LOSS, scores=(4.0,), floor=4.5, plan="restart")
    world.play(3.0, 3.1, 3.2, 1e9, 3.1, 3.3)
    panel, lines = drawn(world)
    assert 4.5 < panel.get_ylim()[1] < 5 and [3, panel.get_ylim()[1]] in lines["rejected"]


def test_100_000_rounds_fit_in_a_page_and_noisy_notes_cost_the_oldest_their_place():
    chance = random.Random(0)

    def row(index, note):
        before, after, seconds = (f"{chance.gauss(85, 1):.2f}" for _ in range(3))
        began = f"2027-01-{index // 4000:02} {index // 180 % 24:02}:{index // 3 % 60:02}"
        return Row(str(index), began, chance.choice(["held", "rejected"]), before, after, "", seconds, note)

    usual = [row(index, f"lost {chance.random():.2f} on the first dev set") for index in range(100_000)]
    packed, listed = pack(usual, report_page.LIMIT_BYTES // 2)
    assert listed == 100_000
    packed, listed = pack([row(index, chance.randbytes(200).hex()) for index in range(1000)], 50_000)
    assert len(packed) <= 50_000 and 100 < listed < 200


@pytest.mark.parametrize("loss", ["DROP TABLE rounds", 'DELETE FROM rounds WHERE "index" = 1'])
def test_a_report_derives_the_summaries_that_are_missing(make_world, loss):
    world = make_world()
    world.play(81.0, 70.0, 82.0)
    with closing(sqlite3.connect(world.root / "ledger.db")) as connection:
        connection.executescript(loss)
    assert b"<dt>Rounds</dt><dd>3</dd>" in report_page.render_report(world.run)


@pytest.mark.parametrize("name", ["ledger.db", "model", "missing/report.html"])
def test_a_report_replaces_nothing_but_a_page(make_world, name):
    world = make_world()
    assert name in refused(world, "report", "-o", world.root / name)
    done(world, "verify")


def test_a_report_replaces_an_earlier_report_privately_and_never_a_users_page(make_world, tmp_path):
    world, path = make_world(), tmp_path / "index.html"
    path.write_text("<title>Mine</title>")
    assert "no report of Elver's" in refused(world, "report", "-o", path)
    assert path.read_text() == "<title>Mine</title>"
    path.write_bytes(report_page.render_report(world.run) + b"earlier")
    path.chmod(0o600)
    done(world, "report", "-o", path)
    assert not path.read_bytes().endswith(b"earlier") and path.stat().st_mode & 0o077 == 0


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with offline_chromium() as browser:
        yield browser


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a run's report, which may ask for nothing but itself and must cause no error."""
    path, context, troubles = tmp_path / "report.html", browser.new_context(offline=True), []

    def open_it(root):
        with Run(root) as run:
            assert report_page.write_report(run, path) == os.path.getsize(path)
        page = context.new_page()
        page.on("request", lambda asked: asked.url == path.as_uri() or troubles.append(asked.url[:99]))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(picture => picture.naturalWidth > 0)")
        return page

    yield open_it
    context.close()
    assert troubles == []


def column(page, number):
    return page.locator(f"#rounds tbody td:nth-child({number})").all_inner_texts()


def test_a_long_run_can_be_paged_filtered_and_searched(open_report, tmp_path):
    root = generate_run(tmp_path / "run", rounds=250)
    with Run(root) as run:
        rounds = run.history.rounds()[::-1]
    page = open_report(root)
    assert page.locator("img").count() >= 3 and "Held-out" in page.inner_text("#figures")
    page.click("#older")
    assert column(page, 1) == [str(summary.index) for summary in rounds[100:200]]
    page.select_option("#outcome", "installed")
    installs = [summary for summary in rounds if summary.outcome == "installed"][:100]
    assert column(page, 5) == [f"{summary.score_after:.2f}" for summary in installs]
    page.fill("#search", str(installs[-1].index))
    assert column(page, 1) == [str(installs[-1].index)] and page.is_disabled("#older")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_dev_files_are_told_apart_without_the_folders_that_they_share():
    assert report_page.short_names([Path("/home/a/dev.txt")]) == ["dev.txt"]
    assert report_page.short_names([Path("/home/a/dev.txt"), Path("/home/b/dev.txt")]) == [
        "a/dev.txt",
        "b/dev.txt",
    ]


def test_names_and_reasons_stay_text(open_report, make_world):
    world = make_world(metric=LOSS.but(name=MARKUP), scores=(4.0, 2.0), floor=9)
    world.play(taking(world, 1800, (3.0, 1.0)), Failure(reason="crashed", detail=MARKUP))
    world.close()
    page = open_report(world.root.rename(world.root.with_name("<b>&lt;")))
    page.locator("#controls").wait_for()
    assert page.title() == "<b>&lt;: Elver report" and page.inner_text("h1") == "<b>&lt;"
    assert column(page, 8) == [MARKUP, ""] and MARKUP in page.inner_text("#state")
    assert f"{MARKUP} on dev0.txt; lower is better" in page.inner_text("#scores")
    assert page.locator("#scores img").count() == 2
    assert "Gain per device-hour\n+2\n+1.000 in all" in page.inner_text("#figures")


def test_a_run_without_rounds_has_a_report(open_report, make_world):
    page = open_report(make_world().root)
    assert "80.00" in page.inner_text("#figures") and "no round yet" in page.inner_text("#outcomes")


def test_imported_rounds_are_listed_with_their_gaps_and_take_no_time(open_report, make_world, tmp_path):
    world, old = make_world(plan="restart"), tmp_path / "old" / "eel"
    files = {
        "identity.json": {"owner": "peta-eel-v1", "config_sha256": "e" * 64},
        "counter.json": {"next_round": 1710, "last_round": 1709, "yield_until_unix": 0, "reject_streak": 9},
        "receipts/00000003.json": {"round": 3, "outcome": "rejected", "wall_seconds": 900},
        "receipts/00001709.json": {"round": 1709, "outcome": "deferred", "reject_streak": 9},
    }
    (old / "receipts").mkdir(parents=True)
    for name, document in files.items():
        (old / name).write_text(json.dumps(document))
    import_run(old.parent, world.run)
    world.play(taking(world, 20, 81.0))
    page = open_report(world.root)
    page.locator("#controls").wait_for()
    assert column(page, 1) == ["1710", "1709", "3"]
    assert [note.startswith("imported") for note in column(page, 8)] == [False, True, True]
    assert "Training time\n20.0 s" in page.inner_text("#figures")
    assert drawn(world)[1]["dev, live weights"][:2] == [[1709, 80], [1710, 81]]

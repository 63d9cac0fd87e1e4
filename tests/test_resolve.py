"""Rounds that only an operator can close."""

import pytest

from elver.trainer.decide import Train, Wait
from elver.trainer.files import disk
from elver.trainer.files.install import staged_path
from support.desk import Crash, asked, command, crash_in_round, done, failure, outcomes, refused, step
from support.world import weights_bytes

OUTCOME = {"abandon": "abandoned", "installed": "installed", "finish": "installed"}
EITHER = ("installed", "abandon")

# When the controller died, what was then done to the live and the staged file, and the choices left.
PAUSING_ROWS = [
    ("after", "parent", None, EITHER),
    ("before", None, "removed", EITHER),
    ("before", None, "other", EITHER),
    ("before", "other", None, EITHER),
    ("before", "candidate", None, EITHER),
    ("before", "removed", None, EITHER),
    ("after", "other", None, EITHER),
    ("after", "removed", None, EITHER),
    ("training", "other", None, ("abandon",)),
    ("training", "removed", None, ("abandon",)),
]


def meddle(path, how):
    contents = {
        "parent": weights_bytes(80.0),
        "candidate": weights_bytes(81.0, salt="round-00000000"),
        "other": weights_bytes(90.0),
    }
    if how == "removed":
        path.unlink()
    elif how:
        path.write_bytes(contents[how])


def assert_stuck(world):
    assert isinstance(step(world.start()), Wait)
    status = asked(world, "status")
    assert status["state"] == "paused" and "`elver resolve RUN 0`" in status["detail"]
    for name in ("resume", "rollback", "reconfigure", "pin"):
        assert "round 0 is unresolved" in refused(world, name)
    assert isinstance(step(world), Wait) and outcomes(world) == ["uncertain"]


@pytest.mark.parametrize(
    ("when", "live", "staged", "choices", "choice"), [(*row, c) for row in PAUSING_ROWS for c in row[-1]]
)
def test_r16_a_row_that_pauses_is_cleared_only_by_resolve(make_world, when, live, staged, choices, choice):
    world = make_world()
    crash_in_round(world, when)
    meddle(world.model, live)
    meddle(staged_path(world.run, world.state), staged)
    found = disk.sha256_if_present(world.model)
    assert_stuck(world)
    case = asked(world, "resolve", 0)
    assert tuple(case["choices"]) == choices and len(case["histories"]) == 2
    assert "does not allow 'finish'" in refused(world, "resolve", 0, "--as", "finish")

    done(world, "resolve", 0, "--as", choice, "--note", "asked the night shift")
    assert world.events("resolved")[0].note == "asked the night shift"
    assert (outcomes(world), disk.sha256_if_present(world.model)) == ([OUTCOME[choice]], found)
    if live == "removed":
        assert "elver rollback" in case["choices"][choice]
        done(world, "rollback")
        done(world, "resume")
    (summary,) = world.play(99)
    assert (summary.index, summary.seed, summary.outcome) == (1, 43, "installed")
    assert found in (None, summary.actual_parent_sha256)
    done(world, "verify")


@pytest.mark.parametrize(
    ("when", "choice", "score"),
    [
        ("training", "abandon", 80),
        ("before", "finish", 81),
        ("before", "abandon", 80),
        ("after", "installed", 81),
    ],
)
def test_r16_manual_recovery_pauses_even_where_one_history_is_left(make_world, when, choice, score):
    world = make_world(recovery="manual")
    crash_in_round(world, when)
    assert_stuck(world)
    assert len(asked(world, "resolve")["histories"]) == 1
    done(world, "resolve", "--as", choice)
    assert (outcomes(world), world.state.installed.scores) == ([OUTCOME[choice]], (score,))
    done(world, "verify")
    assert isinstance(step(world), Train)


def test_a_resume_before_the_round_was_examined_does_not_step_over_it(make_world):
    world = make_world(recovery="manual")
    crash_in_round(world)
    assert "`elver run RUN --once` settles it" in refused(world, "resolve", 0)
    done(world, "resume")
    assert_stuck(world)


def test_resolve_without_a_choice_explains_and_records_nothing(make_world):
    world = make_world()
    crash_in_round(world, "after")
    meddle(world.model, "parent")
    step(world.start())
    before, text = world.events(), done(world, "resolve", 0)
    for part in (
        "holds the parent",
        "is absent",
        "someone put the parent back",
        "--as abandon",
        "Nothing was",
    ):
        assert part in text
    assert "`elver resolve RUN 0`" in refused(world, "resolve", 5)
    assert world.events() == before


def test_a_decision_survives_a_crash_before_it_is_carried_out(make_world, monkeypatch):
    world = make_world(recovery="manual")
    crash_in_round(world, "before")
    step(world.start())

    def crash(*paths):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(disk, "rename", crash)
        command(world, "resolve", 0, "--as", "finish")
    world.start().controller.step()
    assert outcomes(world) == ["installed"]


def test_resolve_refuses_rounds_that_need_no_decision(make_world):
    world = make_world()
    world.play(81)
    assert "nothing is unresolved" in refused(world, "resolve")
    assert "round 0 needs no decision" in refused(world, "resolve", 0, "--as", "abandon")
    assert "there is no round 7" in refused(world, "resolve", 7)


def test_releasing_a_failed_folder_does_not_lift_the_pause_and_says_so(make_world):
    world = make_world()
    world.play(failure())
    assert "still paused" in done(world, "resolve", 0, "--as", "release")
    assert isinstance(step(world), Wait)
    assert "needs no decision" in refused(world, "resolve", 0, "--as", "release")

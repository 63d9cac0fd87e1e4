"""Every later release must open these stored runs whole. Never regenerate one: add another.

format-1: a very small parser on generated data, with a fit, three rounds, a rollback, a pin, a change
of data and a change of config.
"""

import tarfile
from pathlib import Path

import pytest

from elver.trainer.commands.evaluate import evaluate
from elver.trainer.commands.serve import controller_for, serve
from elver.trainer.commands.verify import verify
from elver.trainer.run import Run
from support.world import ScriptedClock

INSTALLED = "7f06622032055ac14865f7b08e8086715ff50e557d8363ac5fd3dc06989ce714"


@pytest.fixture
def format_1(tmp_path):
    with tarfile.open(Path(__file__).parent / "fixtures" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with Run(tmp_path / "run", ScriptedClock(unix=4e9)) as run:
        yield run


def test_a_format_1_run_replays_to_the_history_that_it_had(format_1):
    state = format_1.history.verified_state()
    assert (state.installed.sha256, state.pace.next_round, state.policy.fraction) == (INSTALLED, 3, 0.2)
    rounds = [(summary.outcome, summary.seed) for summary in format_1.history.rounds()]
    assert rounds == [("held", 42), ("installed", 43), ("installed", 44)]
    result = verify(format_1)
    assert (result.ok, result.events) == (True, 35)


def test_the_weights_of_a_format_1_run_score_as_they_did(format_1):
    assert evaluate(format_1, format_1.root / "dev.conllu")["score"] == pytest.approx(33.68, abs=0.3)


def test_a_format_1_run_goes_on_from_its_working_state(format_1):
    with controller_for(format_1) as controller:
        serve(controller, rounds=1)
    last = format_1.history.rounds()[-1]
    assert (last.seed, last.actual_parent_sha256) == (45, INSTALLED)
    assert last.resumed_state_sha256 and verify(format_1).ok

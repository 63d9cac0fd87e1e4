"""The real controller and commands on a simulated disk. `support/oracle.py` holds what is asserted."""

import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from elver.trainer.files import disk
from support.faulty_disk import LOSSES
from support.oracle import LIVE
from support.simulation import RULES, Simulation
from support.templates import TEMPLATES, Template, scratch_folder


class Histories(RuleBasedStateMachine):
    """Its rules are added below. Each ends with the oracle's checks, and every history with an install."""

    def __init__(self):
        super().__init__()
        self.stack, self.simulation = ExitStack(), None

    @initialize(template=st.sampled_from(TEMPLATES), seed=st.integers(0, 1000))
    def begin(self, template, seed):
        folder = self.stack.enter_context(scratch_folder())
        self.simulation = self.stack.enter_context(Simulation(folder / "run", template, seed))

    def teardown(self):
        with self.stack:
            if self.simulation and sys.exception() is None:
                self.simulation.make_progress()


def add_rule(name, title, options):
    def act(self, **arguments):
        getattr(self.simulation, name)(**arguments)

    act.__name__ = title
    setattr(Histories, title, rule(**{key: st.sampled_from(values) for key, values in options.items()})(act))


for name, (weight, options) in RULES.items():
    # Hypothesis has no weights, so a likelier rule is added several times.
    for copy in range(weight):
        add_rule(name, f"{name}_{copy}" if copy else name, options)

TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=50, stateful_step_count=15)


def at_each_operation(template, action):
    """Calls `action(simulation, at)` on a fresh run for each `at`, until no fault strikes any more."""
    for at in count():
        with scratch_folder() as folder, Simulation(folder / "run", template, at) as simulation:
            action(simulation, at)
            struck = simulation.counts["crashes"] + simulation.counts["full disks"]
            simulation.make_progress()
        if not struck:
            assert at > 5
            return


@pytest.mark.parametrize("loss", LOSSES)
def test_power_loss_at_each_point_of_a_round_needs_no_operator(loss):
    at_each_operation(Template("carry"), lambda simulation, at: simulation.round("gain", loss, at))


@pytest.mark.parametrize("loss", LOSSES)
def test_power_loss_at_each_point_of_a_rollback_needs_no_resolution(loss):
    at_each_operation(Template("restart"), lambda simulation, at: simulation.rollback(None, loss, at))


def test_recovery_syncs_what_the_crashed_process_had_not():
    def crash_recover_and_lose_power(simulation, at):
        simulation.round("gain", "crash", at)
        simulation.look()
        simulation.lose_power("everything")

    at_each_operation(Template("carry"), crash_recover_and_lose_power)


@pytest.mark.parametrize("fault", ["files_full", "all_full"])
def test_a_disk_that_fills_at_each_point_of_a_round_needs_no_operator(fault):
    at_each_operation(Template("carry"), lambda simulation, at: simulation.round("gain", fault, at))


@pytest.fixture
def simulation():
    with scratch_folder() as folder, Simulation(folder / "run", Template("restart")) as simulation:
        yield simulation


def test_weights_replaced_while_a_round_trains_are_not_overwritten(simulation):
    simulation.worker.script.append(lambda job: simulation.meddle("better") or 81.0)
    simulation.round()
    assert simulation.oracle.sha256(LIVE) == simulation.oracle.outside[0]
    simulation.make_progress()


def test_a_slip_within_the_tolerance_is_stopped_by_the_floor(simulation):
    simulation.round("slip")
    assert simulation.run.history.rounds()[-1].reason == "below_floor"


def test_only_a_reviewed_case_installs_without_a_proven_gain():
    with scratch_folder() as folder, Simulation(folder / "run", Template("carry")) as simulation:
        simulation.round("noise")
        simulation.urge(reviewed=True)
        simulation.round("noise")
        assert [(summary.outcome, summary.reason) for summary in simulation.run.history.rounds(2)] == [
            ("held", "unproven"),
            ("installed", None),
        ]


@pytest.mark.parametrize("seconds", [86_400, -86_400])
def test_a_clock_jump_is_not_part_of_a_rounds_time(simulation, seconds):
    simulation.worker.script.append(lambda job: simulation.clock.sleep(7) or simulation.jump(seconds) or 81.0)
    simulation.round()
    assert simulation.run.history.rounds()[-1].wall_seconds == pytest.approx(7)


@pytest.mark.parametrize(
    ("loss", "left"),
    [
        ("everything", {"both": b"data", "name": b""}),
        ("names", {"both": b"data", "name": b"data"}),
        ("bytes", {"both": b"data", "name": b"", "bytes": b"data", "neither": b""}),
    ],
)
def test_the_simulated_disk_keeps_only_what_was_synced(simulation, loss, left):
    folder = simulation.root / "trial"
    disk.ensure_folder(folder)
    disk.write(folder / "name", b"data")
    disk.put(folder / "both", b"data")
    disk.write(folder / "bytes", b"data")
    disk.sync(folder / "bytes")
    disk.write(folder / "neither", b"data")
    simulation.lose_power(loss)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == left


def test_a_short_soak_passes():
    soak = [sys.executable, Path(__file__).with_name("soak.py"), "--histories=40", "--kills=10"]
    result = subprocess.run(soak, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " 40  histories" in result.stdout
    assert " 10  kills" in result.stdout

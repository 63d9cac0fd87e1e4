"""Power loss, a full disk and SIGKILL at each durable step of an add, an export and an acknowledgement."""

import shutil
from itertools import count

import pytest

from elver.trainer.data import listing
from elver.trainer.files import disk
from support.kills import check_recovery, kill_at
from support.simulation import Simulation
from support.templates import Template, scratch_folder

FRESH = Template("restart", rounds=0)


def at_each_operation(action):
    """Afterwards the oracle demands a round on exactly the data whose commands returned."""
    for at in count():
        with scratch_folder() as folder, Simulation(folder / "run", FRESH, at) as simulation:
            action(simulation, at)
            struck = simulation.counts["crashes"] + simulation.counts["full disks"]
            simulation.make_progress()
            assert not simulation.oracle.stored("SELECT id FROM cases WHERE state != 'done'")
        if not struck:
            assert at > 10
            return


@pytest.mark.parametrize("fault", ["everything", "some", "all_full"])
def test_a_fault_at_each_point_of_the_first_add_leaves_both_files_or_neither(fault):
    at_each_operation(lambda simulation, at: simulation.annotate("new", fault, at))


def test_an_add_syncs_what_a_crashed_one_had_not():
    def crash_add_again_and_lose_power(simulation, at):
        random = simulation.random.getstate()
        simulation.annotate("new", "crash", at)
        simulation.random.setstate(random)
        simulation.annotate("new")
        simulation.lose_power("everything")

    at_each_operation(crash_add_again_and_lose_power)


@pytest.mark.parametrize(("outcome", "fault"), [("gain", "everything"), ("loss", "all_full")])
def test_a_fault_at_each_point_of_a_priority_round_ends_the_case_once(outcome, fault):
    def export_train_and_acknowledge(simulation, at):
        simulation.urge()
        simulation.round(outcome, fault, at)

    at_each_operation(export_train_and_acknowledge)


def kill_everywhere(prepare, action, look):
    with scratch_folder() as folder:
        start, root, seen = folder / "start", folder / "run", set()
        with Simulation(start, FRESH) as simulation:
            prepare(simulation)
        for point in count():
            shutil.copytree(start, root)
            if not kill_at(root, action, point):
                return seen
            with Simulation(root) as simulation:
                seen.add(look(simulation))
            check_recovery(root)
            shutil.rmtree(root)


def test_kills_in_an_add():
    def add_and_go_on(simulation):
        simulation.annotate()
        disk.sync(simulation.root)  # a point after the commit

    def examples(simulation):
        return listing.overview(simulation.run).examples

    assert kill_everywhere(lambda simulation: None, add_and_go_on, examples) == {1, 3}


def test_kills_in_an_export_and_an_acknowledgement():
    def case_and_debt(simulation):
        ((state,),) = simulation.oracle.stored("SELECT state FROM cases")
        return state, bool(simulation.oracle.owed)

    seen = kill_everywhere(Simulation.urge, lambda simulation: simulation.round("loss"), case_and_debt)
    assert seen == {("reviewed", False), ("reviewed", True), ("done", True), ("done", False)}

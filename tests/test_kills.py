"""SIGKILL before and after every durable operation, and again at every point of the recovery."""

import hashlib
import shutil
from collections import Counter
from contextlib import closing
from itertools import count

import pytest

from support.kills import check_recovery, kill_at
from support.oracle import Oracle
from support.simulation import Simulation
from support.templates import Template, scratch_folder


def remains(root):
    """What tells one kill's result from another's. A kill cannot undo an unsynced write."""
    with closing(Oracle(root)) as oracle:
        oracle.read_log()
    files = (path for path in root.glob("*/**/*") if path.is_file())
    contents = frozenset(
        (path.relative_to(root), hashlib.sha256(path.read_bytes()).digest()) for path in files
    )
    folders = frozenset(path.relative_to(root) for path in root.glob("*/*"))
    return oracle.phase, oracle.seq, contents, folders


def kill_everywhere(start, action, *, again):
    """Counts the kills by the phase that they left. With `again`, each different recovery is killed too."""
    root, phases, seen = start.with_name(f"{start.name}+"), Counter(), set()
    for point in count():
        shutil.copytree(start, root)
        killed = kill_at(root, action, point)
        if killed and again and (left := remains(root)) not in seen and left[0] != "settled":
            seen.add(left)
            phases["recovery"] += kill_everywhere(root, Simulation.look, again=False).total()
        if killed:
            phases[check_recovery(root)] += 1
        shutil.rmtree(root)
        if not killed:
            return phases


@pytest.fixture
def root():
    with scratch_folder() as folder:
        yield folder / "run"


def test_r16_kills_in_a_round_its_install_its_prune_and_their_recovery(root):
    Template("carry").copy_to(root)
    phases = kill_everywhere(root, Simulation.round, again=True)
    assert phases.keys() == {"settled", "round", "round install", "pruning", "recovery"}


def test_r16_kills_in_a_first_round_that_is_rejected(root):
    Template("restart", rounds=0).copy_to(root)
    phases = kill_everywhere(root, lambda simulation: simulation.round("loss"), again=False)
    assert phases.keys() == {"settled", "round"}


def test_r16_kills_in_a_rollback_and_its_recovery(root):
    Template("restart").copy_to(root)
    phases = kill_everywhere(root, Simulation.rollback, again=True)
    assert phases.keys() == {"settled", "rollback", "rollback install", "recovery"}

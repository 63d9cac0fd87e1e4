"""Data that is the deployment's own: a source that hangs, and files that are private."""

import sys
import threading
from types import SimpleNamespace

import pytest

from elver.trainer.controller import Blocked
from elver.trainer.data import DataStatus, Export, ExportedFile
from elver.trainer.decide import Stop
from support.desk import outcomes, step


class Source:
    def __init__(self):
        self.threads, self.exports = set(), 0
        self.answers, self.before_export = threading.Event(), lambda: None

    def status(self):
        self.threads.add(threading.get_ident())
        return DataStatus(generation="1")

    def export(self, folder, case):
        self.threads.add(threading.get_ident())
        self.exports += 1
        self.before_export()
        self.answers.wait(60)
        (folder / "more.txt").write_text("secret")
        return Export(generation="1", files=(ExportedFile(name="more.txt"),))

    def priority(self):
        return None

    def acknowledge(self, receipt):
        pass


@pytest.fixture
def source(monkeypatch):
    monkeypatch.setitem(sys.modules, "team", SimpleNamespace(source=(source := Source())))
    yield source
    source.answers.set()


def test_r5_a_stop_is_obeyed_while_the_source_hangs(make_world, source):
    world = make_world(data="team:source")
    source.before_export = (world.root / "STOP").touch
    assert isinstance(step(world), Stop) and source.exports == 1 and not outcomes(world)


def test_a_source_that_overruns_blocks_the_run_until_it_answers(make_world, source):
    world = make_world(data="team:source", load_seconds=0.5)
    for _ in range(2):
        assert isinstance(step(world), Blocked)
        assert "export has not answered within load_seconds" in world.run.status().detail
        world.clock.sleep(1000)
    assert source.exports == 1
    source.answers.set()
    world.run.data._last[0].exception(60)
    assert world.play(81)[0].outcome == "installed" and len(source.threads) == 1


@pytest.mark.parametrize(("folder_mode", "open_to"), [(0o755, 0), (0o775, 0o040)])
def test_only_those_who_may_change_the_run_can_read_its_snapshots(make_world, source, folder_mode, open_to):
    world = make_world(data="team:source")
    (world.root / "snapshots").chmod(folder_mode)
    source.answers.set()
    world.play(81)
    dataset = world.worker.trainings[0].dataset
    copies = (dataset.train[0].path, dataset.export.path.parent)
    assert {path.stat().st_mode & 0o044 for path in copies} == {open_to}

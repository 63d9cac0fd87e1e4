"""One contract for the built-in store and for a deployment's own source, and the ways to name one."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from elver.recipes import user_code
from elver.recipes.parser.reader import TreeReader
from elver.trainer.controller import Blocked
from elver.trainer.data import DataStatus, adding, cases, retracting
from elver.trainer.data.contract import TrainingDataContract
from elver.trainer.data.store import AnnotationStore
from elver.trainer.run import Run
from support.annotations import TREE_RUN, labels, refused, tree, write
from support.desk import step
from support.world import ScriptedClock, create_scripted_run, select

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_database.py"
Treebank, SCHEMA = (user_code.load(f"{EXAMPLE}:{name}") for name in ("Treebank", "SCHEMA"))


def numbered(number, label=0):
    return tree(f"sentence number {number}", ("obj", "obl")[label], id=f"s{number}")


def execute(path, script, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(script, parameters) if parameters else database.executescript(script)


class TestBuiltInStore(TrainingDataContract):
    reader = TreeReader()

    def create(self, folder):
        self.root, self.file = folder / "run", folder / "new.conllu"
        create_scripted_run(self.root, ScriptedClock(), **TREE_RUN)

    def open(self):
        return AnnotationStore(self.root)

    def do(self, command, *arguments):
        with Run(self.root) as run:
            return command(run, *arguments)

    def annotate(self, number, label):
        self.file.write_text(numbered(number, label))
        self.do(adding.add, [self.file])

    def withdraw(self, number):
        self.do(retracting.retract, [f"s{number}"])

    def admit(self, number):
        return self.do(cases.admit, f"sentence number {number}")

    def review(self, case, number):
        self.file.write_text(numbered(number))
        self.do(cases.attach, case, self.file)


class TestOwnDatabase(TrainingDataContract):
    reader = TreeReader()

    def create(self, folder):
        self.path = folder / "treebank.db"
        execute(self.path, SCHEMA)

    def open(self):
        return Treebank(self.path)

    def annotate(self, number, label):
        query = "REPLACE INTO sentences (id, text, conllu) VALUES (?, '', ?)"
        execute(self.path, query, f"s{number}", numbered(number, label))

    def withdraw(self, number):
        execute(self.path, "DELETE FROM sentences WHERE id = ?", f"s{number}")

    def admit(self, number):
        execute(self.path, "INSERT INTO sentences (id, text, urgency) VALUES (?, 'a text', 0)", f"s{number}")
        return f"s{number}"

    def review(self, case, number):
        execute(self.path, "UPDATE sentences SET conllu = ? WHERE id = ?", numbered(number), case)


@pytest.mark.parametrize(
    ("method", "broken", "test"),
    [
        ("status", lambda self: DataStatus(generation="1"), "the_generation_follows"),
        ("acknowledge", lambda self, receipt: None, "an_acknowledgement_lasts"),
    ],
)
def test_the_contract_fails_a_broken_source(tmp_path, monkeypatch, method, broken, test):
    monkeypatch.setattr(Treebank, method, broken)
    (name,) = (name for name in dir(TrainingDataContract) if name.startswith(f"test_{test}"))
    with pytest.raises(AssertionError):
        getattr(TestOwnDatabase(), name)(tmp_path)


@pytest.mark.parametrize("named", ["in the config", "from Python"])
def test_a_deployments_own_source_feeds_rounds_and_gets_its_receipts(make_world, tmp_path, named):
    team = TestOwnDatabase()
    team.create(tmp_path)
    if named == "in the config":
        world = make_world(**TREE_RUN, data=f"{shutil.copy(EXAMPLE, tmp_path)}:Treebank")
    else:
        world = make_world(**TREE_RUN)
        world.data = team.open()
        world.start()
    team.annotate(1, 1)
    team.review(team.admit(2), 2)
    (summary,) = world.play(81)
    selection = select(world.worker.trainings[-1].dataset)
    assert {("sentence number 1", "obl"), ("sentence number 2", "obj")} < set(labels(selection.examples))
    assert [selection.examples[position].id for position in selection.urgent] == ["s2"]
    assert summary.priority_case == "s2" and team.open().priority() is None
    assert not list(world.root.glob("annotations*"))


def test_the_stores_commands_refuse_a_run_with_its_own_source(make_world):
    world = make_world(**TREE_RUN, data="team.py:Treebank")
    file = write(world, numbered(1))
    commands = {
        "data add": [file],
        "data list": [],
        "data status": [],
        "data retract": ["cat"],
        "priority add": ["text"],
        "priority attach": ["case-1", file],
        "priority cancel": ["case-1"],
        "priority list": [],
    }
    for command, arguments in commands.items():
        assert "from team.py:Treebank, not from the built-in store" in refused(world, command, *arguments)
    assert not list(world.root.glob("annotations*"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Source = 3", "is no TrainingData"),
        ("raise KeyError('password')", "cannot be imported: KeyError"),
        ("class Source:\n status = export = priority = acknowledge = lambda *_: 1 / 0", "team.py:2"),
        ("class Source:\n status = export = priority = acknowledge = lambda *_: None", "status failed"),
    ],
)
def test_a_faulty_source_blocks_the_run_with_a_message(make_world, tmp_path, source, message):
    (tmp_path / "team.py").write_text(source)
    world = make_world(data=f"{tmp_path / 'team.py'}:Source")
    result = step(world)
    assert isinstance(result, Blocked) and message in result.detail
    assert world.state.pace.next_round == 0

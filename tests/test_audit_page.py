"""The commands and the code on docs/audit.md are run, and give the answers that the history holds."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from elver.trainer.audit import Audit
from support.eventful import eventful_world
from support.in_process import call

PAGE = (Path(__file__).parents[1] / "docs" / "audit.md").read_text()
RECIPES = dict(re.findall(r"^### (\d+)\. .*\n\n```sh\n([^`]*)```", PAGE, re.MULTILINE))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    world = eventful_world(tmp_path_factory.mktemp("audit") / "run")
    yield world
    world.close()


def words(command, world):
    return [re.sub("^RUN", str(world.root), word) for word in shlex.split(command)]


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


# For each question: what to pick from the answer as JSON, what that must be, and a line of the text.
ANSWERS = {
    "1": (lambda rows: columns(rows, "index", "reason"), [(2, "later_dev_loss")], r"^2 .* later_dev_loss$"),
    "2": (
        lambda story: columns(story["gates"][:3], "dev_set", "gain", "limit", "verdict"),
        [
            ("dev0.txt", 1, -0.5, "passed"),
            ("dev1.txt", -0.5, 0, "stopped"),
            ("dev0.txt", 1, 81.5, "not_reached"),
        ],
        r"^no loss +dev1.txt +61.00 +60.50 +-0.50 .* stopped$",
    ),
    "3": (
        lambda steps: columns(steps, "how", "round", "examples"),
        [
            *[("round", 7, 3), ("rollback", None, None), ("round", 4, 3), ("round", 0, 1)],
            *[("fit", None, 1), ("init", None, None)],
        ],
        r" round 4 +82.00 -> 85.00 .* carries training on \w{12}$",
    ),
    "4": (lambda facts: (facts["score"], facts["next_round"]), (85, 5), r"^score +85.00$"),
    "5": (lambda rows: columns(rows, "examples", "installs", "gained"), [(1, 2, 2), (3, 3, 6)], r" 3 +3 +6$"),
    "6": (lambda rows: rows, [{"cause": "busy", "minutes": 30}], r"^busy +30$"),
    "7": (lambda rows: columns(rows, "round", "dev_set", "score_after"), [(2, 2, 60.5)], r"^2 +2 +61 +60.5$"),
    "8": (
        lambda rows: [row["note"] or row["action"] for row in rows],
        ["fit", "rollback", "resume", "resume", "=driver update", "resume", "reconfigure"],
        r" pause +=driver update$",
    ),
    "9": (
        lambda rows: columns(rows, "name", "previous", "value"),
        [("fraction", 0.15, 0.2)],
        r" fraction +0.15 +0.2$",
    ),
    "10": (
        lambda rows: [row["path"] for row in rows if "failure" in row["why"]],
        ["rounds/round-00000006"],
        r"^stays +rounds/round-00000006 .* evidence of a failure",
    ),
}


def test_the_cookbook_has_ten_questions():
    assert list(RECIPES) == list(ANSWERS) == [str(number) for number in range(1, 11)]


@pytest.mark.parametrize("number", ANSWERS)
def test_a_question_of_the_cookbook_gets_its_answer(world, number):
    pick, expected, line = ANSWERS[number]
    program, *arguments = words(RECIPES[number], world)
    assert program == "elver"
    assert pick(json.loads(call(*arguments, "--json").stdout)) == expected
    text = call(*arguments).stdout
    assert re.search(line, text, re.MULTILINE), text


def test_sqlite_utils_reads_the_views_without_elver(world):
    (command,) = re.findall(r"^sqlite-utils (.*)", PAGE, re.MULTILINE)
    printed = subprocess.check_output([sys.executable, "-m", "sqlite_utils", *words(command, world)])
    counts = dict(columns(json.loads(printed), "outcome", "rounds"))
    assert counts == {"installed": 4, "rejected": 2, "held": 1, "failed": 1}


def test_the_python_example_runs(world, capsys):
    (code,) = re.findall(r"```python\n([^`]*)```", PAGE)
    exec(code.replace('"RUN"', repr(str(world.root))))
    assert capsys.readouterr().out.splitlines() == [
        "1 first_dev_loss dev0.txt",
        "2 later_dev_loss dev1.txt",
        "['round', 'rollback', 'round', 'round', 'fit', 'init']",
        "['=driver update']",
        "[{'n': 4}]",
    ]


def test_the_page_lists_exactly_the_views_and_their_columns(world):
    section = PAGE.partition("### Views")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|.*\| (`.*`) \|$", section, re.MULTILINE)
    with Audit(world.root) as audit:
        assert {name: re.findall(r"\w+", listed) for name, listed in rows} == audit.views()

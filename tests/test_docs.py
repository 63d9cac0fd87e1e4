"""The reference pages name everything that exists, and the docs name nothing that does not."""

import json
import re
from pathlib import Path

import pytest
import typer

from elver.cli.main import app
from elver.ledger.policy import Policy
from elver.ledger.records import event_types
from elver.projections.rounds import Summary
from elver.projections.status import Status

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = {
    f"{name} {inner}".strip(): command
    for name, group in typer.main.get_command(app).commands.items()
    for inner, command in getattr(group, "commands", {"": group}).items()
}


def text_of(page):
    return (ROOT / "docs" / page).read_text()


@pytest.mark.parametrize(
    ("page", "names"), [("config.md", Policy.model_fields), ("events.md", event_types())]
)
def test_a_reference_table_has_a_row_for_each_name_and_no_other(page, names):
    assert re.findall(r"^\| `(\w+)` \|", text_of(page), re.MULTILINE) == list(names)


def test_every_command_and_every_json_field_is_documented():
    wanted = {
        "commands.md": [
            *(f"`elver {name} " for name in COMMANDS),
            *(f"`{name}`" for name in Summary.model_fields),
        ],
        "monitoring.md": [f"`{name}`" for name in Status._fields],
    }
    assert [name for page, names in wanted.items() for name in names if name not in text_of(page)] == []


def test_the_settings_table_gives_the_real_defaults():
    shown = dict(re.findall(r"^\| `(\w+)` \| (`.*?`|none|required)", text_of("config.md"), re.MULTILINE))
    for name, field in Policy.model_fields.items():
        if not field.is_required():
            assert shown[name] == ("none" if field.default is None else f"`{json.dumps(field.default)}`")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_options_on_a_page_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for name, rest in re.findall(
        r"(?:^|`|bin/)elver ((?:data |priority )?[a-z]+)([^`#\n]*)", text, re.MULTILINE
    ):
        parameters = COMMANDS[name].params if name not in ("data", "priority") else []
        known = {"--help", *(option for parameter in parameters for option in parameter.opts)}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_on_a_page_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), link


def test_every_rule_is_among_the_guarantees_with_a_test_of_its_own():
    rules = re.findall(r"^\| R(\d+) \|.*`test_r\1_", text_of("guarantees.md"), re.MULTILINE)
    assert rules == [str(number) for number in range(1, 21)]


def test_make_test_runs_every_test_that_a_guarantee_names():
    files = (path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    run = "".join(text for text in files if not re.search(r"^pytestmark = ", text, re.MULTILINE))
    named = set(re.findall(r"`(test_\w+)`", text_of("guarantees.md")))
    assert named - set(re.findall(r"^def (test_\w+)", run, re.MULTILINE)) == set()

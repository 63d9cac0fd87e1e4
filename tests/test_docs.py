"""The reference pages name everything that exists, and the docs name nothing that does not."""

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_options_and_links_on_a_page_exist(page):
    text = page.read_text()
    for name, rest in re.findall(
        r"(?:^|`|bin/)elver ((?:data |priority )?[a-z]+)([^`#\n]*)", text, re.MULTILINE
    ):
        parameters = COMMANDS[name].params if name not in ("data", "priority") else []
        known = {"--help", *(option for parameter in parameters for option in parameter.opts)}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known
    assert [
        link for link in re.findall(r"\]\((?!https:)([^)#]+)", text) if not (page.parent / link).exists()
    ] == []

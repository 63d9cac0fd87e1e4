"""Imports run one way, and only workers and the commands that run a model load torch."""

import ast
import json
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[1]
MAY_IMPORT = {
    "cli": {"trainer", "projections", "ledger", "recipes"},
    "trainer": {"projections", "ledger", "recipes"},
    "projections": {"ledger"},
    "ledger": {"migrations"},
    "migrations": set(),
    "recipes": set(),
}


def imports_of(layer):
    """Every import, also those inside functions, as (file, full name)."""
    for path in (PROJECT / layer).rglob("*.py"):
        package = ".".join(("elver", *path.relative_to(PROJECT).parent.parts))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path, f"{module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way_and_reach_no_test_oracle(layer):
    imports = list(imports_of(layer))
    assert imports
    for path, name in imports:
        top, *parts = name.split(".")
        assert top not in (*MAY_IMPORT, "udtools", "ufal"), (path, name)
        assert top != "elver" or parts[0] in MAY_IMPORT[layer] | {layer}, (path, name)


def test_r20_only_the_download_of_an_encoder_imports_a_network_client():
    clients = {"aiohttp", "http", "httpx", "huggingface_hub", "requests", "urllib", "urllib3"}
    users = {
        str(path.relative_to(PROJECT))
        for layer in MAY_IMPORT
        for path, name in imports_of(layer)
        if name.partition(".")[0] in clients and not name.startswith("urllib.parse")
    }
    assert users == {"recipes/hf/pretrained.py"}


RUN_COMMANDS = """
import json, sys
from elver.cli.main import main

for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    try:
        main()
    except SystemExit as end:
        assert not end.code, arguments
    assert "torch" not in sys.modules, arguments
"""


def test_the_controller_and_the_read_only_commands_never_import_torch(tiny_run):
    readers = ("status", "rounds", "events", "weights", "verify", "replay", "lineage")
    commands = [
        ["--help"],
        ["run", str(tiny_run), "--rounds", "1"],
        *([name, str(tiny_run), *form] for name in readers for form in ([], ["--json"])),
        ["show", str(tiny_run), "0"],
        ["sql", str(tiny_run), "SELECT * FROM installs"],
        ["prune", str(tiny_run), "--dry-run"],
        ["data", "add", str(tiny_run), str(tiny_run / "train.conllu")],
        *([name, str(tiny_run)] for name in ("pause", "stop", "resume")),
    ]
    result = subprocess.run(
        [sys.executable, "-P", "-c", RUN_COMMANDS, json.dumps(commands)],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert "dev LAS" in result.stdout and "round 0 " in result.stdout

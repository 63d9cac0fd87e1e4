"""The commands that copy a run, and free its disk."""

from pathlib import Path
from typing import Annotated

import typer

from .options import AsJson, RunFolder, open_run
from .output import print_json, print_table, say

app = typer.Typer()


@app.command()
def backup(
    folder: RunFolder, target: Annotated[Path, typer.Argument(metavar="TARGET", description="A new folder.")]
) -> None:
    """Make a consistent copy of a run, even while its controller runs."""
    from ..trainer.commands.backup import backup, outside_files

    with open_run(folder) as run:
        backup(run, target)
        say(f"Copied the run to {target}, which is itself a run folder.")
        for path in outside_files(run):
            say(f"Not copied: {path} is outside the run folder, and the copy would use it too.")


@app.command()
def prune(
    folder: RunFolder,
    dry_run: Annotated[bool, typer.Option("--dry-run", description="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete what retention has released, and say what stays and why."""
    from dataclasses import asdict

    from ..trainer.commands.prune import prune_now, retention_plan

    with open_run(folder) as run:
        plan = retention_plan(run) if dry_run else prune_now(run)
    if as_json:
        print_json([asdict(held) for held in plan])
        return
    went = "would go" if dry_run else "deleted"
    rows = ((went if held.goes else "stays", held.path, _size(held.bytes), held.why) for held in plan)
    print_table([("fate", "path", "size", "why"), *rows])
    gone, kept = (_size(sum(held.bytes for held in plan if held.goes == goes)) for goes in (True, False))
    say(f"{gone} {went}; {kept} stays." + (" Nothing was changed." if dry_run else ""))


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)

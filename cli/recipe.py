"""The commands for a recipe of one's own: trying it, and taking its model elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from .options import RecipeOptions, RunFolder, open_run
from .output import say

app = typer.Typer()


@app.command()
def check(
    target: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run, or a recipe.")] = None,
    recipe: Annotated[str | None, typer.Option(help="A built-in recipe, or FILE.py:NAME.")] = None,
    train: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="Training files.")] = None,
    dev: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="Dev sets.")] = None,
    options: RecipeOptions = None,
    start_from: Annotated[Path | None, typer.Option(help="Weights to start from.")] = None,
) -> None:
    """Try a recipe end to end on the CPU, and explain what is wrong with it. Nothing is kept."""
    from ..trainer.commands.check import Subject, check
    from ..trainer.config import parse_assignment

    if train and dev and (name := recipe or target) and not (recipe and target):
        subject = Subject(name, dict(map(parse_assignment, options or [])), train, dev, start_from)
    elif target and ".py:" not in target and not (recipe or train or dev or options or start_from):
        with open_run(Path(target)) as run:
            subject = Subject.of_run(run)
    else:
        raise typer.BadParameter("give a run folder alone, or --recipe with --train and --dev")
    for line in check(subject):
        say(line)
    say("The recipe works.")


@app.command()
def export(
    folder: RunFolder,
    target: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder.", show_default=False)],
) -> None:
    """Write the installed model in a form that needs no Elver; for Hugging Face, for from_pretrained."""
    from ..trainer.commands.export import export

    say(f"Exported {export(folder, target)[:12]} to {target}.")

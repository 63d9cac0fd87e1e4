"""The commands that create a run, or try a recipe in one that is thrown away."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import RunFolder, open_run
from .output import aside, figure, hint, say
from .train import run_until_stopped

if TYPE_CHECKING:
    from ..trainer.commands.init import Created

app = typer.Typer()

_FILE_LISTS = ("--train", "--dev")

RecipeOptions = Annotated[
    list[str] | None, typer.Option("--option", metavar="KEY=VALUE", description="A setting of the recipe.")
]


def spread_file_lists(arguments: list[str]) -> list[str]:
    """Typer takes one value for each option, so `--train a b` becomes `--train a --train b`."""
    if arguments[:1] not in (["init"], ["check"]):
        return arguments
    spread, option, has_folder = arguments[:1], "", arguments[0] == "check"
    for argument in arguments[1:]:
        is_value = spread[-1].startswith("--") and "=" not in spread[-1]
        if argument.startswith("--"):
            option = argument.partition("=")[0]
        elif not is_value and not argument.startswith("-"):
            if has_folder and option in _FILE_LISTS:
                spread.append(option)
            has_folder = True
        spread.append(argument)
    return spread


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", description="A new folder; by default a temporary one.")
    ] = None,
) -> None:
    """Run real rounds on a generated treebank, in about a minute. Needs no GPU and no data."""
    from ..trainer.commands.demo import ROUNDS, init_demo
    from .audit_view import print_rounds
    from .status_view import print_status

    folder = folder or Path(tempfile.mkdtemp(prefix="elver-demo-"))
    aside("Generating a small treebank of an invented language.")
    _describe(folder, init_demo(folder))
    say()
    with open_run(folder) as run:
        run_until_stopped(run, False, ROUNDS)
        say()
        print_rounds(run.history.rounds(), run.state().recipe.metric.decimals)
        say()
        print_status(run.status())
    say()
    say(f"These scores are on generated data. Try {hint('events', folder)} or {hint('verify', folder)}.")


@app.command()
def init(
    folder: RunFolder,
    dev: Annotated[
        list[Path], typer.Option(metavar="FILE...", description="Dev sets; the floor applies to the first.")
    ],
    train: Annotated[
        list[Path] | None, typer.Option(metavar="FILE...", description="Training files.")
    ] = None,
    heldout: Annotated[
        Path | None, typer.Option(metavar="FILE", description="A set that no decision reads.")
    ] = None,
    recipe: Annotated[
        str, typer.Option(description="parser, encoder-parser, classifier, command, or FILE.py:NAME.")
    ] = "parser",
    options: RecipeOptions = None,
    model: Annotated[
        Path | None,
        typer.Option(description="Where the installed weights live; the run starts from them if they exist."),
    ] = None,
    start_from: Annotated[
        Path | None, typer.Option(description="Weights to start from; the file is only read.")
    ] = None,
    floor: Annotated[
        float | None, typer.Option(description="A fixed floor, instead of one that rises.")
    ] = None,
    device: Annotated[
        str, typer.Option(description="auto, cpu, or GPUs by index or UUID, as in 0,1.")
    ] = "auto",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", description="A config setting.")
    ] = None,
) -> None:
    """Create a run folder, with its config and first weights."""
    from ..trainer.commands.init import init
    from ..trainer.config import parse_assignment

    overrides = dict(map(parse_assignment, settings or []))
    created = init(
        folder,
        train or [],
        dev,
        heldout=heldout,
        recipe=recipe,
        model=model,
        start_from=start_from,
        floor=floor,
        device=device,
        options=dict(map(parse_assignment, options or [])),
        overrides=overrides,
    )
    _describe(folder, created)
    fit, run = hint("fit", folder), hint("run", folder)
    say(f"Next: {fit} trains now, and {run} trains whenever the device is idle.")


def _describe(folder: Path, created: "Created") -> None:
    state, places = created.state, created.state.recipe.metric.decimals
    too_long = f" and {created.too_long:,} that are too long" if created.too_long else ""
    say(f"Created {folder}, to train on {created.device}.")
    say(f"{created.amount}; left out {created.left_out:,} that occur in a scored set{too_long}.")
    say(
        f"The {'given' if created.from_existing_weights else 'starting'} model "
        f"scores dev {state.recipe.metric.name} "
        f"{figure(state.installed.scores[0], places)}. The floor is {figure(state.floor, places)}"
        f"{', and rises with the score' if state.policy.floor_rises else ''}."
    )
    live = folder / state.policy.model
    say(f"Installs replace {'the whole folder ' if live.is_dir() else ''}{live}.")
    if created.from_existing_weights:
        say(f"A copy of the given model stays pinned in {folder / 'weights'}.")


@app.command()
def check(
    target: Annotated[str | None, typer.Argument(metavar="[RUN]", description="A run, or a recipe.")] = None,
    recipe: Annotated[str | None, typer.Option(description="A built-in recipe, or FILE.py:NAME.")] = None,
    train: Annotated[
        list[Path] | None, typer.Option(metavar="FILE...", description="Training files.")
    ] = None,
    dev: Annotated[list[Path] | None, typer.Option(metavar="FILE...", description="Dev sets.")] = None,
    options: RecipeOptions = None,
    start_from: Annotated[Path | None, typer.Option(description="Weights to start from.")] = None,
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

"""The commands that create a run and train it."""

import shlex
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import RecipeOptions, RunFolder, open_run
from .output import aside, figure, say

if TYPE_CHECKING:
    from ..trainer.commands.init import Created
    from ..trainer.run import Run

app = typer.Typer()

_FILE_LISTS = ("--train", "--dev")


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
def init(
    folder: RunFolder,
    dev: Annotated[
        list[Path], typer.Option(metavar="FILE...", help="Dev sets; the floor applies to the first.")
    ],
    train: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="Training files.")] = None,
    heldout: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A set that no decision reads.")
    ] = None,
    recipe: Annotated[
        str, typer.Option(help="parser, encoder-parser, classifier, command, or FILE.py:NAME.")
    ] = "parser",
    options: RecipeOptions = None,
    model: Annotated[
        Path | None,
        typer.Option(help="Where the installed weights live; the run starts from them if they exist."),
    ] = None,
    start_from: Annotated[
        Path | None, typer.Option(help="Weights to start from; the file is only read.")
    ] = None,
    floor: Annotated[float | None, typer.Option(help="A fixed floor, instead of one that rises.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, or GPUs by index or UUID, as in 0,1.")] = "auto",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A config setting.")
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
    name = shlex.quote(str(folder))
    say(f"Next: `elver fit {name}` trains now, and `elver run {name}` trains whenever the device is idle.")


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


def _on_stop_signals(action: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda number, frame: action())


@app.command()
def fit(
    folder: RunFolder,
    epochs: Annotated[
        int | None, typer.Option(ge=1, help="Passes over the data; by default the recipe's.")
    ] = None,
) -> None:
    """Train in the foreground, and install the result if it passes the gates."""
    from ..ledger import events as ev
    from ..ledger.errors import Refusal
    from ..trainer.commands.fit import fit
    from ..trainer.worker.client import Interrupted
    from .progress import progress_display

    signals: list[None] = []
    _on_stop_signals(lambda: signals.append(None))

    def watch() -> None:
        if signals:
            raise Interrupted("signal", "the fit was interrupted")

    with open_run(folder) as run, progress_display() as show:
        try:
            ending = fit(run, epochs, show, watch)
        except Interrupted as stop:
            raise Refusal(f"{stop.detail}; the weights are unchanged") from None
        metric = run.state().recipe.metric
    if isinstance(ending, ev.Held) and ending.reason == "awaiting_approval":
        score = figure(ending.trial.after[0], metric.decimals)
        say(f"The fit scores dev {metric.name} {score}: {ending.detail}.")
        return
    if not isinstance(ending, ev.Installed):
        raise Refusal(f"fit {ending.kind}: {getattr(ending, 'detail', '')}; the weights are unchanged")
    trial, heldout = ending.trial, ending.weights.heldout
    say(
        f"Installed {ending.weights.sha256[:12]}: dev {metric.name} "
        f"{figure(trial.before[0], metric.decimals)} -> {figure(trial.after[0], metric.decimals)}"
        + ("" if heldout is None else f", held-out {figure(heldout, metric.decimals)}")
        + f", after {trial.effort.steps:,} steps in {ending.wall_seconds:.0f} s."
    )


@app.command("run")
def run_controller(
    folder: RunFolder,
    once: Annotated[bool, typer.Option("--once", help="Take one step and exit.")] = False,
    rounds: Annotated[int | None, typer.Option(ge=1, help="Exit after this many rounds.")] = None,
) -> None:
    """Run the controller: train whenever the device is idle."""
    if once and rounds:
        raise typer.BadParameter("give --once or --rounds, not both")
    with open_run(folder) as run:
        _serve(run, once, rounds)


def _serve(run: "Run", once: bool, rounds: int | None) -> None:
    from contextlib import suppress

    from ..projections.status import clock_time
    from ..trainer.commands.serve import controller_for, serve
    from .views import round_line

    def log(line: str) -> None:
        # A closed terminal or a full log file is no reason to stop training.
        with suppress(OSError):
            say(f"{clock_time(run.clock.now())}  {line}")

    metric = run.state().recipe.metric
    with controller_for(
        run, lambda summary: log(round_line(summary, metric.name, metric.decimals)), log
    ) as controller:
        _on_stop_signals(controller.request_stop)
        serve(controller, once=once, rounds=rounds)


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="A new folder; by default a temporary one.")
    ] = None,
) -> None:
    """Run real rounds on a generated treebank, in about a minute. Needs no GPU and no data."""
    from ..trainer.commands.demo import ROUNDS, init_demo
    from .status_view import print_status
    from .views import print_rounds

    folder = folder or Path(tempfile.mkdtemp(prefix="elver-demo-"))
    aside("Generating a small treebank of an invented language.")
    _describe(folder, init_demo(folder))
    say()
    with open_run(folder) as run:
        _serve(run, False, ROUNDS)
        say()
        print_rounds(run.history.rounds(), run.state().recipe.metric.decimals)
        say()
        print_status(run.status())
    say()
    name = shlex.quote(str(folder))
    say(f"These scores are on generated data. Try `elver events {name}` or `elver verify {name}`.")

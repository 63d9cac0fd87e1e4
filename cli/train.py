"""The commands that train."""

import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from ..ledger.errors import Refusal
from .options import RunFolder, open_run
from .output import figure, say, short

if TYPE_CHECKING:
    from ..trainer.run import Run

app = typer.Typer()


def _on_stop_signals(action: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda number, frame: action())


@app.command()
def fit(
    folder: RunFolder,
    epochs: Annotated[
        int | None, typer.Option(ge=1, description="Passes over the data; by default the recipe's.")
    ] = None,
) -> None:
    """Train in the foreground, and install the result if it passes the gates."""
    from ..ledger import events as ev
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
        f"Installed {short(ending.weights.sha256)}: dev {metric.name} "
        f"{figure(trial.before[0], metric.decimals)} -> {figure(trial.after[0], metric.decimals)}"
        + ("" if heldout is None else f", held-out {figure(heldout, metric.decimals)}")
        + f", after {trial.effort.steps:,} steps in {ending.wall_seconds:.0f} s."
    )


@app.command("run")
def run_controller(
    folder: RunFolder,
    once: Annotated[bool, typer.Option("--once", description="Take one step and exit.")] = False,
    rounds: Annotated[int | None, typer.Option(ge=1, description="Exit after this many rounds.")] = None,
) -> None:
    """Run the controller: train whenever the device is idle."""
    if once and rounds:
        raise typer.BadParameter("give --once or --rounds, not both")
    with open_run(folder) as run:
        run_until_stopped(run, once, rounds)


def run_until_stopped(run: "Run", once: bool, rounds: int | None) -> None:
    from ..projections.status import clock_time
    from ..trainer.commands.serve import controller_for, serve
    from .audit_view import round_line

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

"""The commands for earlier weights."""

from dataclasses import asdict
from typing import Annotated

import typer

from .options import AsJson, RunFolder, open_audit, open_run
from .output import figure, hint, print_json, print_table, say, short

app = typer.Typer()

WeightsName = Annotated[
    str | None,
    typer.Argument(metavar="[INDEX|HASH]", description="A round that installed, or the start of a hash."),
]


@app.command()
def weights(folder: RunFolder, as_json: AsJson = False) -> None:
    """List the weights that were once live and are still on disk."""
    from ..trainer.commands.weights import kept_weights

    with open_audit(folder) as audit:
        kept, places = kept_weights(audit.history), audit.history.state().recipe.metric.decimals
    if as_json:
        return print_json([asdict(found) | {"roles": roles} for found, roles in kept])
    rows = (
        (short(found.sha256), found.origin, figure(found.score, places), ", ".join(roles))
        for found, roles in kept
    )
    print_table([("weights", "from", "dev then", "kept as"), *rows])


@app.command()
def rollback(
    folder: RunFolder,
    to: Annotated[
        str | None,
        typer.Option(metavar="INDEX|HASH", description="Whose weights; by default the previous ones."),
    ] = None,
) -> None:
    """Install earlier weights, and pause the run until `resume`."""
    from ..trainer.commands.rollback import displaced_file, rollback
    from ..trainer.worker.client import Worker

    with open_run(folder) as run, Worker(run.worker_lock) as worker:
        state = rollback(run, worker, to)
        kept = displaced_file(run)
    metric = state.recipe.metric
    score = f"dev {metric.name} {figure(state.installed.scores[0], metric.decimals)}"
    say(f"Rolled back to {short(state.installed.sha256)}, {score}.")
    if kept:
        say(f"The file that was live is kept as {kept}.")
    if state.policy.floor_rises:
        say(f"The floor is now {figure(state.floor, metric.decimals)}.")
    say(f"The run is paused; {hint('resume', folder)} goes on.")


@app.command()
def pin(folder: RunFolder, name: WeightsName = None) -> None:
    """Keep weights for rollback, whatever retention does. By default, the installed ones."""
    from ..trainer.commands.pin import pin

    with open_run(folder) as run:
        say(f"Pinned {short(pin(run, name))}.")


@app.command()
def unpin(folder: RunFolder, name: WeightsName = None) -> None:
    """Let retention take pinned weights again."""
    from ..trainer.commands.pin import pin

    with open_run(folder) as run:
        say(f"Unpinned {short(pin(run, name, pinned=False))}.")

"""The commands that steer a run."""

from typing import Annotated

import typer

from .options import Note, RunFolder, open_run
from .output import figure, hint, say, short

app = typer.Typer()


@app.command()
def pause(
    folder: RunFolder,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", description="Go on by itself after, say, 2h.")
    ] = None,
    note: Note = "",
) -> None:
    """End the current round, and start no more until `resume`."""
    from ..projections.status import clock_time
    from ..trainer.commands.markers import pause_for, set_marker

    with open_run(folder) as run:
        if duration is None:
            set_marker(run, "PAUSE", note)
            say(f"Paused. {hint('resume', folder)} goes on.")
        else:
            say(f"Paused until {clock_time(pause_for(run, duration, note))}.")


@app.command()
def resume(folder: RunFolder) -> None:
    """Lift a pause, and remove the run's PAUSE and STOP files."""
    from ..trainer.commands.markers import resume

    with open_run(folder) as run:
        remaining = resume(run)
        alive = run.status().controller_alive
    say("Resumed." if alive else f"Resumed. No controller is running; {hint('run', folder)} starts one.")
    for marker in remaining:
        say(f"{marker} still holds back every run that uses that folder; remove it when you are ready.")


@app.command()
def stop(folder: RunFolder, note: Note = "") -> None:
    """Make the controller exit, and keep it from starting until `resume`."""
    from ..trainer.commands.markers import set_marker

    with open_run(folder) as run:
        set_marker(run, "STOP", note)
    say(f"Stopping. To start again: {hint('resume', folder)}, then {hint('run', folder)}.")


@app.command()
def reconfigure(
    folder: RunFolder,
    new_dev: Annotated[
        bool, typer.Option("--new-dev", description="Accept changed dev or held-out sets.")
    ] = False,
    lower_floor: Annotated[bool, typer.Option("--lower-floor", description="Accept a lower floor.")] = False,
) -> None:
    """Adopt an edited elver.toml, and keep the history."""
    from ..trainer.commands.reconfigure import reconfigure
    from ..trainer.worker.client import Worker

    with open_run(folder) as run, Worker(run.worker_lock) as worker:
        changes = reconfigure(run, worker, new_dev=new_dev, lower_floor=lower_floor)
    for key, (old, new) in changes.items():
        say(f"{key}: {old} -> {new}")
    if not changes:
        say("No setting has changed.")


@app.command()
def approve(
    folder: RunFolder,
    index: Annotated[
        int | None, typer.Argument(description="The round that the candidate must be from.")
    ] = None,
    turn_down: Annotated[bool, typer.Option("--decline", description="Drop the candidate instead.")] = False,
    note: Note = "",
) -> None:
    """Install the candidate that waits for approval."""
    from ..trainer.commands.approve import approve, decline

    with open_run(folder) as run:
        trial = (decline if turn_down else approve)(run, index, note).trial
    scores = f"{figure(trial.before[0])} -> {figure(trial.after[0])}"
    say(f"{'Declined' if turn_down else 'Installed'} {short(trial.candidate_sha256)}: dev {scores}.")

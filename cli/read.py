"""The commands that only read."""

from typing import Annotated

import typer

from .options import AsJson, RunFolder, open_run
from .output import figure, print_json, print_table, say

app = typer.Typer()


@app.command()
def status(folder: RunFolder, as_json: AsJson = False) -> None:
    """Show what the run is doing, and why."""
    from .views import print_status

    with open_run(folder) as run:
        found = run.status()
    print_json(found.model_dump()) if as_json else print_status(found)


@app.command()
def rounds(folder: RunFolder, as_json: AsJson = False) -> None:
    """List the rounds, oldest first."""
    from .views import print_rounds

    with open_run(folder) as run:
        summaries = run.history.rounds()
    print_json([summary.model_dump() for summary in summaries]) if as_json else print_rounds(summaries)


@app.command()
def events(
    folder: RunFolder,
    after: Annotated[
        int, typer.Option(ge=0, le=2**62, metavar="SEQ", help="Only events after this one.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Print the log, checking its chain on the way. With --json, one event on each line."""
    from .views import event_line

    with open_run(folder) as run:
        log = run.history.log
        for record in log.records(log.head_at(after)):
            if as_json:
                print_json(
                    {
                        "seq": record.seq,
                        "at": record.at,
                        **record.event.model_dump(mode="json"),
                        "hash": record.hash,
                    }
                )
            else:
                say(event_line(record))
        run.state()  # ends in an error if the log was cut short


@app.command()
def weights(folder: RunFolder, as_json: AsJson = False) -> None:
    """List the weights that were once live and are still on disk."""
    from dataclasses import asdict

    from ..trainer.commands.weights import earlier_weights

    with open_run(folder) as run:
        state, kept = run.state(), [found for found in earlier_weights(run) if found.path]
    roles = {
        "installed": {state.installed.sha256},
        "previous": {state.previous_sha256},
        "pinned": set(state.holdings.pinned),
    }
    rows = [(found, [role for role, hashes in roles.items() if found.sha256 in hashes]) for found in kept]
    if as_json:
        print_json([asdict(found) | {"roles": held} for found, held in rows])
    else:
        lines = [
            (found.sha256[:12], found.origin, figure(found.score), ", ".join(held)) for found, held in rows
        ]
        print_table([("weights", "from", "dev then", "kept as"), *lines])

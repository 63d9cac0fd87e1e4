"""The commands that show how a run is doing."""

from pathlib import Path
from typing import Annotated

import typer

from .options import AsJson, RunFolder, open_run
from .output import say

app = typer.Typer()


@app.command()
def status(
    folder: RunFolder,
    as_json: AsJson = False,
    watch: Annotated[
        bool, typer.Option("--watch", description="Keep the view up to date until Ctrl-C.")
    ] = False,
    prometheus: Annotated[
        bool, typer.Option("--prometheus", description="Print metrics for Prometheus.")
    ] = False,
) -> None:
    """Show what the run is doing, and why."""
    if prometheus and (watch or as_json):
        raise typer.BadParameter("--prometheus goes with neither --watch nor --json")
    if prometheus:
        from .prometheus_view import print_metrics

        with open_run(folder) as run:
            print_metrics(run)
    elif watch:
        from .watch_view import watch_run

        with open_run(folder) as run:
            watch_run(run, as_json)
    else:
        from .status_view import show_status

        show_status(folder, as_json)


@app.command()
def health(folder: RunFolder, as_json: AsJson = False) -> None:
    """Check that the run needs nobody.

    Exits with 0 if it is healthy, 3 if no controller is running, 4 if something holds it up,
    5 if its controller has stalled, and 1 if it cannot be read.
    """
    from .status_view import show_health

    raise typer.Exit(show_health(folder, as_json))


@app.command()
def report(
    folder: RunFolder,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.html", description="The page to write.")
    ] = Path("report.html"),
) -> None:
    """Write the run's history as one self-contained web page."""
    from ..trainer.report.page import write_report

    with open_run(folder) as run:
        size = write_report(run, output)
    say(f"Wrote {output} ({size / 1e6:.1f} MB).")

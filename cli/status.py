"""The commands that show how a run is doing."""

import typer

app = typer.Typer()

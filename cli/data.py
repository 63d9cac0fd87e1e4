"""The commands that manage annotations and the priority queue."""

import typer

app = typer.Typer()

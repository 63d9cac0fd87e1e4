"""The commands that read Mova Eel's files."""

import typer

app = typer.Typer()

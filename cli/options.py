"""Arguments that many commands share.

Commands import what they need when they run, so that `--help` and `status` start quickly.
"""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .output import aside

if TYPE_CHECKING:
    from ..trainer.run import Run

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The run folder.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Note = Annotated[str, typer.Option(help="A reason, for the log.", show_default=False)]
RecipeOptions = Annotated[
    list[str] | None, typer.Option("--option", metavar="KEY=VALUE", help="A setting of the recipe.")
]


def open_run(folder: Path) -> "Run":
    from ..trainer.run import Run

    return Run(folder, on_wait=cache(lambda: aside("waiting for the current round or command to end")))

"""Arguments that many commands share.

Commands import what they need when they run, so that `--help` and `status` start quickly.
"""

import atexit
import gc
import time
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..ledger.errors import Refusal
from .output import aside

if TYPE_CHECKING:
    from ..trainer.audit import Audit
    from ..trainer.run import Run

# SQLite's integers hold this with room to spare.
LARGEST = 2**62
ENDINGS = ("installed", "held", "rejected", "deferred", "below_threshold", "failed", "preempted", "abandoned")

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", description="The run folder.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", description="Print JSON.")]
StoredNote = Annotated[str, typer.Option(description="A remark to keep with it.", show_default=False)]
Note = Annotated[str, typer.Option(description="A reason, for the log.", show_default=False)]


def open_run(folder: Path) -> "Run":
    from ..trainer.run import Run

    return Run(folder, on_wait=cache(lambda: aside("waiting for the current round or command to end")))


def open_audit(folder: Path) -> "Audit":
    from ..trainer.audit import Audit

    exit_quickly()
    return Audit(folder)


def exit_quickly() -> None:
    """For a command with nothing to save. Python's last collection takes longer than most queries."""
    atexit.register(gc.freeze)


def moment(text: str | None, option: str) -> float | None:
    from ..trainer.reading.times import moment_unix

    try:
        return None if text is None else moment_unix(text, time.time())
    except Refusal as refusal:
        raise typer.BadParameter(str(refusal), param_hint=option) from None

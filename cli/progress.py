"""Shows a worker's progress: a bar on a terminal, and a line for each tenth elsewhere."""

from collections.abc import Callable, Generator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from ..trainer.worker.messages import Progress
from .output import aside

_LABELS = {"waiting": "waiting for the device"}


@contextmanager
def progress_display() -> Generator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    columns = (*progress.Progress.get_default_columns(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, shown = bar.add_task("loading", total=1), set[str]()

        def show(report: Progress) -> None:
            label = _LABELS.get(report.stage, report.stage)
            bar.update(task, description=label, completed=report.share_done)
            line = f"{label} {int(report.share_done * 10) * 10}%" if report.stage == "training" else label
            if not console.is_terminal and line not in shown:
                shown.add(line)
                aside(line)

        yield show

"""`elver status --watch`: a live view on a terminal, and a line for each change anywhere else."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..projections.status import clock_time
from ..trainer.commands.monitor import Overview, Scored, overview, trend
from ..trainer.files.storage import GB
from ..trainer.run import Run
from .output import figure, plain, print_json, say
from .status_view import status_rows

REFRESH_SECONDS = 1
_BARS = "▁▂▃▄▅▆▇█"
_OUTCOME_STYLES = {"installed": "green", "held": "blue", "rejected": "red"}
_HEALTH_STYLES = {"healthy": "green", "not_running": "yellow", "held_up": "red", "stalled": "red"}


def watch_run(run: Run, as_json: bool) -> None:
    with suppress(KeyboardInterrupt):
        if sys.stdout.isatty() and not as_json:
            _draw(run)
        else:
            _print_changes(run, as_json)


def _overviews(run: Run) -> Iterator[Overview]:
    while True:
        yield overview(run)
        run.clock.sleep(REFRESH_SECONDS)


def _print_changes(run: Run, as_json: bool) -> None:
    shown = None
    for seen in _overviews(run):
        news = (seen.status._replace(heartbeat_unix=0, seq=0), seen.health.verdict)
        if news != shown and as_json:
            print_json(seen.status._asdict())
            sys.stdout.flush()
        elif news != shown:
            rows = status_rows(seen.status, seen.now)
            parts = (f"{name} {rows[name]}" for name in ("controller", "installed"))
            say(" | ".join((f"{clock_time(seen.now)}  {rows['state']}", *parts)))
        shown = news


def _draw(run: Run) -> None:
    scored: list[Scored] = []
    scored_before_round = None
    with Live(console=Console(), auto_refresh=False) as live:
        for seen in _overviews(run):
            if seen.status.next_round != scored_before_round:
                scored, scored_before_round = trend(run), seen.status.next_round
            live.update(_view(run, seen, scored), refresh=True)


def _view(run: Run, seen: Overview, scored: Sequence[Scored]) -> Table:
    status, rows = seen.status, status_rows(seen.status, seen.now)
    # `Text`, since rich would take brackets in a plain string for markup.
    lines = {
        "run": Text(f"{plain(run.root)} at {clock_time(seen.now)}"),
        "state": Text(plain(rows["state"]), "bold"),
        "controller": Text(rows["controller"], _HEALTH_STYLES[seen.health.verdict]),
        "installed": Text(plain(f"{rows['installed']}; floor {rows['floor']}")),
        "trend": _trend(scored, status.metric_decimals),
        "rounds": Text(rows["rounds"]),
        "cooldown": Text(_cooldown(status.cooldown_until_unix - seen.now)),
        "storage": Text(_storage(seen)),
        "plan": Text(rows["plan"]),
    }
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, line in lines.items():
        table.add_row(name, line)
    return table


def _trend(scored: Sequence[Scored], places: int) -> Text:
    if not scored:
        return Text("no round has been scored yet")
    low, high = min(point.score for point in scored), max(point.score for point in scored)
    line = Text()
    for point in scored:
        height = (point.score - low) / (high - low) if high > low else 0.5
        line.append(_BARS[round(height * (len(_BARS) - 1))], _OUTCOME_STYLES[point.outcome])
    first, last = scored[0], scored[-1]
    line.append(f"  {figure(first.score, places)} -> {figure(last.score, places)}")
    return line.append(f"\ncandidates of rounds {first.round} to {last.round}; the last was {last.outcome}")


def _cooldown(seconds: float) -> str:
    if seconds <= 0:
        return "none"
    minutes, seconds = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left"


def _storage(seen: Overview) -> str:
    policy, storage = seen.state.policy, seen.storage
    return (
        f"{storage.run_bytes / GB:.2f} of {policy.max_run_gb:g} GB used; "
        f"{min(storage.free_bytes.values()) / GB:.1f} GB free, of which {policy.min_free_gb:g} must stay"
    )

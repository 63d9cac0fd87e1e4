"""Puts the report together, and writes it."""

import base64
import hashlib
import os
from collections import Counter
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from ...ledger.errors import Refusal
from ...projections import queries
from ..files import disk
from ..run import Run
from . import drawing, round_list
from .bar_charts import gain_chart, outcome_chart
from .score_chart import score_chart
from .spending import TRAINING, Use
from .timeline import timeline_of

LIMIT_BYTES = 4_900_000
ROWS_ON_A_PAGE = 100
MOST_DEV_CHARTS = 8
# The end of the title in page.html, and how far into the page it can lie.
SIGNATURE, HEAD_BYTES = b": Elver report</title>", 4096

_USE_COLOURS = {
    Use.INSTALLED: drawing.GREEN,
    Use.NOT_INSTALLED: drawing.SKY,
    Use.CUT_SHORT: drawing.ORANGE,
    Use.OPEN: drawing.OTHER_COLOUR,
    Use.OTHERS: drawing.BLUE,
}


def write_report(run: Run, path: Path) -> int:
    """Returns the page's size in bytes."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise Refusal(f"{path} cannot be written: the folder {path.parent} does not exist")
    if target.exists() and not _is_replaceable(target):
        raise Refusal(f"{path} exists and is no report of Elver's, so it is not replaced; name another file")
    page = render_report(run)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    partial.touch()
    if target.exists():  # a private report stays private
        partial.chmod(target.stat().st_mode | 0o200)
    disk.write(partial, page)
    disk.publish(partial, target)
    return len(page)


def _is_replaceable(path: Path) -> bool:
    """An earlier report, or an empty file such as `mktemp` makes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(HEAD_BYTES)
    return not start or SIGNATURE in start


def render_report(run: Run) -> bytes:
    with queries.reading(run.history):
        timeline = timeline_of(run.history.log.records())
        places = timeline.state.recipe.metric.decimals
        with queries.round_table(run.history, queries.RoundFilter(), round_list.FIELDS) as table:
            rows = [round_list.row_of(fields, places) for fields in table.rows]
        status = run.status()
    state, spent = timeline.state, timeline.spending.seconds()
    training_seconds = sum(spent.get(use, 0) for use in TRAINING)
    gain = sum(gain.amount for gain in timeline.gains)
    outcomes = [row.outcome for row in rows]
    counts = Counter(dict.fromkeys(drawing.OUTCOME_COLOURS, 0))
    counts.update(outcomes)
    charted = range(min(len(state.installed.scores), MOST_DEV_CHARTS))
    script = _source("rounds.js")
    facts = {
        "root": run.root,
        "status": status,
        "state": state,
        "dev_names": short_names([run.root / name for name in state.policy.dev]),
        "timeline": timeline,
        "spent": spent,
        "training_seconds": training_seconds,
        "gain": gain,
        "counts": +counts,
        "rounds": len(rows),
        "newest": rows[: -ROWS_ON_A_PAGE - 1 : -1],
        "rows_on_a_page": ROWS_ON_A_PAGE,
        "score_charts": [drawing.data_url(score_chart(timeline, dev_set)) for dev_set in charted],
        "gain_chart": training_seconds
        and drawing.data_url(gain_chart(timeline.gains, training_seconds, state.pace.next_round)),
        "outcome_chart": rows
        and drawing.data_url(outcome_chart([int(row.round) for row in rows], outcomes, list(+counts))),
        "style": Markup(_source("page.css")),
        "script": Markup(script),
        "script_sha256": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    template = _environment(places).from_string(_source("page.html"), facts)

    def page(packed: str, listed: int) -> bytes:
        return template.render(packed=packed, listed=listed).encode(errors="backslashreplace")

    return page(*round_list.pack(rows, LIMIT_BYTES - len(page("", 0))))


def short_names(files: list[Path]) -> list[str]:
    """Without the folders that they share, since a report is passed on."""
    shared = os.path.commonpath([file.parent for file in files])
    return [str(file.relative_to(shared)) for file in files]


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _environment(places: int) -> Environment:
    def score(value: float, sign: str = "-") -> str:
        return f"{value:{sign},.{places}f}"

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "score": score,
        "rate": _rate,
        "number": "{:,}".format,
        "percent": _percent,
        "duration": _duration,
        "utc": round_list.utc,
        "colour": _colour,
    }
    return environment


def _rate(value: float) -> str:
    return f"{value:+,.0f}" if abs(value) >= 100 else f"{value:+.3g}"


def _percent(share: float) -> str:
    return "<0.1%" if share < 0.0005 else f"{share:.1%}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _colour(thing: Use | str) -> str:
    if isinstance(thing, Use):
        return _USE_COLOURS.get(thing, drawing.GREY)
    return drawing.OUTCOME_COLOURS.get(thing, drawing.OTHER_COLOUR)

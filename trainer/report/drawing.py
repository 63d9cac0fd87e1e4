"""What the charts share. No text of a user's goes into a chart; captions are the page's job."""

import base64
import io

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

# Okabe and Ito's colours, which stay apart for colour-blind readers.
GREEN, BLUE, SKY, RED, ORANGE, PINK = "#009e73", "#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#cc79a7"
PURPLE, INK, GREY, FAINT = "#7b3294", "#1f2933", "#9aa5b1", "#e4e7eb"

OUTCOME_COLOURS = {
    "installed": GREEN,
    "held": SKY,
    "rejected": RED,
    "preempted": ORANGE,
    "failed": INK,
    "abandoned": PINK,
    "deferred": GREY,
    "below_threshold": "#cbd2d9",
}
OTHER_COLOUR = "#f0e442"


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def dress(panel: Axes, x_label: str) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.spines[["left", "bottom"]].set_color(GREY)
    panel.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    panel.grid(axis="y", color=FAINT)
    panel.set_axisbelow(True)
    panel.set_xlabel(x_label, color=INK, fontsize=9)


def count_rounds(panel: Axes, ticks: int) -> None:
    panel.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    panel.xaxis.set_major_formatter(FuncFormatter(_round_label))


def _round_label(index: float, position: int | None) -> str:
    return f"{index:,.0f}" if index >= 0 else "start" if index == -1 else ""


def data_url(figure: Figure) -> str:
    picture = io.BytesIO()
    # Without a date and with fixed ids, the same log gives the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "elver", "svg.image_inline": True}):
        figure.savefig(picture, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()

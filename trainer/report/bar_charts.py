"""Outcomes over the run, and the gain that each part of its training bought."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from .drawing import GREEN, INK, OTHER_COLOUR, OUTCOME_COLOURS, RED, count_rounds, dress, new_figure
from .timeline import Gain

MOST_BARS = 64
# Early training often gains a hundred times what late training does.
WIDEST_LINEAR_RATIO = 30


def outcome_chart(indices: Sequence[int], outcomes: Sequence[str], order: Sequence[str]) -> Figure:
    rounds, names = np.array(indices), np.array(outcomes)
    width = (indices[-1] - indices[0]) // MOST_BARS + 1
    bars = (rounds - indices[0]) // width
    totals = np.maximum(np.bincount(bars), 1)
    middles = indices[0] + width * np.arange(len(totals)) + (width - 1) / 2
    figure, bottom = new_figure(5.3, 2.2), np.zeros(len(totals))
    panel = figure.subplots()
    for name in order:
        share = np.bincount(bars[names == name], minlength=len(totals)) / totals
        some, colour = share > 0, OUTCOME_COLOURS.get(name, OTHER_COLOUR)
        panel.bar(middles[some], share[some], 0.88 * width, bottom[some], color=colour)
        bottom += share
    dress(panel, "round" if width == 1 else f"round; each bar is {width:,} rounds")
    count_rounds(panel, 5)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.set(ylim=(0, 1), xmargin=0.01)
    return figure


def gain_rates(gains: Sequence[Gain], training_seconds: float, bars: int) -> list[float]:
    """Gain per hour in equal parts of the training. An install's gain is spread back to the one before."""
    ends = [0, *(gain.training_seconds for gain in gains)]
    totals = np.cumsum([0, *(gain.amount for gain in gains)])
    at_edges = np.interp(np.linspace(0, training_seconds, bars + 1)[1:], ends, totals)
    return (np.diff(at_edges, prepend=0) * 3600 * bars / training_seconds).tolist()


def gain_chart(gains: Sequence[Gain], training_seconds: float, rounds: int) -> Figure:
    bars = min(max(rounds, 1), MOST_BARS // 2)
    rates = np.array(gain_rates(gains, training_seconds, bars))
    unit, unit_seconds = ("hours", 3600) if training_seconds > 7200 else ("minutes", 60)
    width = training_seconds / unit_seconds / bars
    figure = new_figure(5.3, 2.2)
    panel = figure.subplots()
    colours = [GREEN if rate >= 0 else RED for rate in rates]
    panel.bar(width * (np.arange(bars) + 0.5), rates, 0.88 * width, color=colours)
    panel.axhline(0, color=INK, linewidth=0.6)
    sizes = np.abs(rates[rates != 0])
    if len(sizes) and sizes.max() > WIDEST_LINEAR_RATIO * (usual := float(np.median(sizes))):
        panel.set_yscale("symlog", linthresh=10.0 ** np.floor(np.log10(max(usual, sizes.max() / 1e4))))
        panel.set_ylabel("logarithmic scale", color=INK, fontsize=9)
    dress(panel, f"{unit} of training")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    panel.set_xlim(0, width * bars)
    return figure

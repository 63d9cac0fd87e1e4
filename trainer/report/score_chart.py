"""One dev set's scores, round by round: the whole run, and beside it the newest rounds."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from .drawing import GREEN, INK, ORANGE, OUTCOME_COLOURS, PINK, PURPLE, count_rounds, dress, new_figure
from .timeline import Timeline

LEAST_ROUNDS_FOR_ZOOM, MOST_ROUNDS_IN_ZOOM = 6, 200
# More points than this are drawn small and as pixels, whose size does not grow with the run.
CROWD = 400
# Dark, to show through a crowd of rejections.
FLOOR_COLOUR = "#7f1d1d"

_CHANGES = {
    "installed": ("install", "^", GREEN),
    "rolled_back": ("rollback", "v", PINK),
    "weights_adopted": ("replaced from outside", "D", ORANGE),
    "rescored": ("scored again", "s", INK),
}

Points = NDArray[np.float64]


def score_chart(timeline: Timeline, dev_set: int) -> Figure:
    last = timeline.state.pace.next_round - 1
    # Imported rounds have no scores, so the plot begins where the run's own do.
    own = [point.round - 1 for point in (*timeline.live[1:2], *timeline.candidates[:1])]
    first = max(-1, min(own, default=last))
    figure = new_figure(11, 2.7 if dev_set else 3.7)
    if last - first < LEAST_ROUNDS_FOR_ZOOM:
        whole = figure.subplots()
    else:
        grid = figure.add_gridspec(1, 2, width_ratios=(5, 3))
        whole, newest = figure.add_subplot(grid[0]), figure.add_subplot(grid[1])
        count = min((last - first) // 2, MOST_ROUNDS_IN_ZOOM)
        _draw(newest, timeline, dev_set, last - count, last, with_distant_floor=False)
        dress(newest, f"the last {count} rounds")
        count_rounds(newest, 4)
    _draw(whole, timeline, dev_set, first, max(last, first + 1), with_distant_floor=True)
    dress(whole, "round")
    count_rounds(whole, 8)
    legend = figure.legend(
        *whole.get_legend_handles_labels(), loc="outside upper left", ncols=9, frameon=False, fontsize=9
    )
    for handle in legend.get_lines():
        handle.set(markersize=6, alpha=1, rasterized=False)
    return figure


def _draw(
    panel: Axes, timeline: Timeline, dev_set: int, first: int, last: int, *, with_distant_floor: bool
) -> None:
    live = timeline.live
    dev = _steps([(point.round, _nth(point.scores, dev_set)) for point in live], first, last)
    heldout = _steps([(point.round, None if dev_set else point.heldout) for point in live], first, last)
    floor = _steps([(point.round, None if dev_set else point.floor) for point in live], first, last)
    changes = {
        cause: _within([(p.round, _nth(p.scores, dev_set)) for p in live if p.cause == cause], first)
        for cause in _CHANGES
    }
    tried = {
        outcome: _within(
            [(c.round, _nth(c.scores, dev_set)) for c in timeline.candidates if c.outcome == outcome], first
        )
        for outcome in ("held", "rejected")
    }
    low, high = _range([dev, heldout, *([floor] if with_distant_floor else [])], list(tried.values()), floor)
    _line(panel, dev, "dev, live weights", color=INK, linewidth=1.4, zorder=4)
    _line(panel, heldout, "held-out", color=PURPLE, linewidth=1.4, zorder=4)
    _line(panel, floor, "floor", color=FLOOR_COLOUR, linewidth=1.1, linestyle="--", zorder=3)
    for cause, (label, marker, colour) in _CHANGES.items():
        crowded = len(changes[cause]) > CROWD
        _marks(
            panel, changes[cause], label, marker=marker, color=colour, markersize=7, zorder=5 - 2 * crowded
        )
    for outcome, points in tried.items():
        points[:, 1] = points[:, 1].clip(low, high)
        _marks(panel, points, outcome, marker="o", color=OUTCOME_COLOURS[outcome], markersize=4, zorder=2)
    margin = 0.015 * (last - first)
    panel.set(xlim=(first - margin, last + margin), ylim=(low, high))
    panel.ticklabel_format(axis="y", useOffset=False)


def _nth(scores: Sequence[float], dev_set: int) -> float | None:
    """A dev set may have been added later."""
    return scores[dev_set] if dev_set < len(scores) else None


def _within(pairs: Sequence[tuple[int, float | None]], first: int) -> Points:
    kept = [pair for pair in pairs if pair[1] is not None and (pair[0] > first or first < 0)]
    return np.array(kept, dtype=float).reshape(-1, 2)


def _steps(pairs: Sequence[tuple[int, float | None]], first: int, last: int) -> Points:
    """From the value in force at `first`, on to `last`. None leaves a gap."""
    start = 0 if first < 0 else sum(index <= first for index, _ in pairs) - 1
    shown = [(max(index, first), value) for index, value in (*pairs[start:], (last, pairs[-1][1]))]
    return np.array([(index, math.nan if value is None else value) for index, value in shown])


def _values(series: Sequence[Points]) -> Points:
    values = np.concatenate([points[:, 1] for points in series])
    return values[~np.isnan(values)]


def _range(lines: Sequence[Points], candidates: Sequence[Points], floor: Points) -> tuple[float, float]:
    """All of the lines, and the candidates and the floor as far as they do not flatten them."""
    shown, tried = _values(lines), _values(candidates)
    if len(tried):
        lower, upper = np.percentile(tried, (25, 75), method="nearest")
        reach = max(8 * (upper - lower), float(np.ptp(shown)))
        near = (min(lower, shown.min()) - reach <= tried) & (tried <= max(upper, shown.max()) + reach)
        shown = np.concatenate([shown, tried[near]])
    floors, spread = _values([floor]), 2 * np.ptp(shown)
    shown = np.concatenate(
        [shown, floors[(shown.min() - spread <= floors) & (floors <= shown.max() + spread)]]
    )
    low, high = float(shown.min()), float(shown.max())
    margin = 0.06 * (high - low) or 0.01 * abs(high) or 1
    return low - margin, high + margin


def _line(panel: Axes, points: Points, label: str, **style: object) -> None:
    if len(_values([points])):
        (line,) = panel.step(points[:, 0], points[:, 1], where="post", label=label)
        line.set(**style, rasterized=len(points) > 5 * CROWD)


def _marks(panel: Axes, points: Points, label: str, **style: object) -> None:
    if len(points):
        (marks,) = panel.plot(points[:, 0], points[:, 1], label=label)
        marks.set(**style, linestyle="none", markeredgewidth=0, clip_on=False, in_layout=False)
        if len(points) > CROWD:
            thinning = math.sqrt(CROWD / len(points))
            marks.set(markersize=max(1.5, marks.get_markersize() * thinning**0.5), rasterized=True)
            marks.set_alpha(max(0.15, thinning))

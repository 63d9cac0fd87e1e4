"""Plots what `plans.py --save` wrote: `plot_plans.py RESULTS.json OUT.png`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

COLOURS = {"carry": "#0b6e99", "restart": "#c8601a"}
AXES = {"leased": "seconds of the device", "wall": "wall-clock seconds, cooldowns included"}


def main(results: str, picture: str) -> None:
    seeds = json.loads(Path(results).read_text())
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (axis, label) in zip(panels, AXES.items(), strict=True):
        for number, plans in enumerate(seeds):
            for plan, colour in COLOURS.items():
                scored = [(point[axis], point["test"]) for point in plans[plan] if point["test"] is not None]
                panel.step(
                    *zip(*scored, strict=True),
                    where="post",
                    color=colour,
                    alpha=0.8,
                    label=None if number else plan,
                )
        panel.set(xlabel=label, xlim=(0, None))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("test LAS of the installed model")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])

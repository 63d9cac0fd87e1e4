"""Idle rounds alone, from a pretrained encoder and with default run settings: `carry` beside `restart`.

The dev set is split from the training file. The test file is read by no run.
"""

import argparse
import csv
import random
import tempfile
from pathlib import Path

from plans import Bench, Point

from elver.recipes.corpus import Corpus
from elver.recipes.counts import score
from elver.recipes.finding import find_recipe
from elver.recipes.hf.tuning import DEFAULT_ENCODER
from elver.recipes.scoring import count_examples
from elver.trainer.run import Run
from elver.trainer.worker.model import load_model

DEV_SHARE = 0.1
NEVER = 10**9


class TextBench(Bench):
    def __init__(self, data: Path, scratch: Path, encoder: str, size: int | None) -> None:
        options = {"encoder": encoder}
        self.scratch, self.choice = scratch, {"recipe": "classifier", "options": options}
        self.recipe = find_recipe("classifier", options)
        texts, self.test = (list(self.recipe.read(data / name)) for name in ("train.csv", "test.csv"))
        test_keys = set(map(self.recipe.input_key, self.test))
        texts = [text for text in texts if self.recipe.input_key(text) not in test_keys]
        for shuffled in (texts, self.test):
            random.Random(0).shuffle(shuffled)
        texts, self.test = texts[:size], self.test[:size]
        cut = round(DEV_SHARE * len(texts))
        self.train, self.dev = scratch / "train.csv", scratch / "dev.csv"
        for path, part in ((self.dev, texts[:cut]), (self.train, texts[cut:])):
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *(text[:2] for text in part)])
        print(f"{len(texts) - cut:,} training, {cut:,} dev and {len(self.test):,} test texts", flush=True)
        self.start_seconds, self.step_shares, self._scores = [], [], {}

    def test_score(self, weights: Path) -> float:
        model = load_model(weights, self.recipe)
        if model.sha256 not in self._scores:
            counts = count_examples(model.spec.bind(model.weights), Corpus.encode(model.spec, self.test))
            self._scores[model.sha256] = score(counts, self.recipe.scale)
        return self._scores[model.sha256]


def run_plan(bench: TextBench, plan: str, seed: int, seconds: float) -> Point:
    """Until the run backs off or has had the device for `seconds`. Only its end is scored on test."""
    shown = 1

    def done(run: Run, points: list[Point]) -> bool:
        nonlocal shown
        last, state = points[-1], run.state()
        if shown < len(points):
            shown, candidate = len(points), list(run.history.rounds())[-1].score_after
            line = f"{plan:7} {last.leased:5.0f} s leased: {last.outcome:9} candidate dev {candidate:.2f}"
            print(f"{line}, installed dev {last.dev:.2f}", flush=True)
        if finished := state.on_plateau or last.leased >= seconds:
            last.test = bench.test_score(run.model_path(state))
        return finished

    points = bench.follow(bench.new_run(None, plan=plan, seed=seed), done, test_every=NEVER)
    end = points[-1]
    print(
        f"{plan}: test accuracy {end.test:.2f} and dev {end.dev:.2f}, after {len(points) - 1} rounds, "
        f"{end.leased:.0f} s leased and {end.wall:.0f} s wall{'; backed off' * (end.leased < seconds)}",
        flush=True,
    )
    return end


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.csv and test.csv, such as banking77")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--seconds", type=float, default=600, help="the most leased time for a plan")
    parser.add_argument("--size", type=int, help="take only this many texts of each file")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--plan", choices=("carry", "restart"), help="run only this one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="elver-bench-") as scratch:
        bench, seconds = (
            TextBench(options.data, Path(scratch), options.encoder, options.size),
            options.seconds,
        )
        for plan in [options.plan] if options.plan else ["carry", "restart"]:
            seconds = run_plan(bench, plan, options.seed, seconds).leased


if __name__ == "__main__":
    main()

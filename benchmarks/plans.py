"""Both plans from one checkpoint, for equal leased time, scored on a test split that no run reads.

Rounds are real. Cooldowns are skipped by moving the clock on, and are counted in wall time in full.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from elver.ledger import events as ev
from elver.recipes.corpus import Corpus
from elver.recipes.counts import score
from elver.recipes.finding import find_recipe
from elver.recipes.parser.conllu import read_trees
from elver.recipes.scoring import count_examples
from elver.trainer.clock import Clock
from elver.trainer.commands.fit import fit
from elver.trainer.commands.init import init
from elver.trainer.controller import Controller
from elver.trainer.decide import Train, Wait
from elver.trainer.devices.probe import Probe
from elver.trainer.run import Run
from elver.trainer.worker.client import Worker
from elver.trainer.worker.model import load_model

RESTART_ROUNDS = 40
SEEDS = (42, 1042, 2042)


class SkippingClock(Clock):
    skipped = 0.0

    def now(self) -> float:
        return super().now() + self.skipped

    def elapsed(self) -> float:
        return super().elapsed() + self.skipped

    def sleep(self, seconds: float) -> None:
        self.skipped += seconds


class TimedWorker(Worker):
    def __init__(self, lock: Path, clock: Clock) -> None:
        super().__init__(lock)
        self._clock, self.first_step_at = clock, 0.0

    def run(self, job, watch, on_progress=None):
        def note(progress) -> None:
            if progress.stage == "training":
                self.first_step_at = self.first_step_at or self._clock.now()

        self.first_step_at = 0.0
        return super().run(job, watch, note)


@dataclass
class Point:
    """The installed model after one round."""

    leased: float
    wall: float
    outcome: str
    dev: float
    test: float | None


class Bench:
    def __init__(self, treebank: Path, scratch: Path) -> None:
        self.train, self.dev, self.test = (
            next(treebank.glob(f"*-{split}.conllu")) for split in ("train", "dev", "test")
        )
        self.scratch, self.choice = scratch, {"recipe": "parser"}
        # The test split is no held-out set here, since scoring one takes leased time; so its
        # sentences are taken out of training by hand.
        recipe = find_recipe("parser")
        test_keys = set(map(recipe.input_key, recipe.read(self.test)))
        pairs = zip(read_trees(self.train), recipe.read(self.train), strict=True)
        kept = [
            "\n".join(text.lines) + "\n\n" for text, tree in pairs if recipe.input_key(tree) not in test_keys
        ]
        self.train = scratch / "train.conllu"
        self.train.write_text("".join(kept), encoding="utf-8")
        self.start_seconds: list[float] = []
        self.step_shares: list[float] = []
        self._scores: dict[str, float] = {}

    def new_run(self, start: Path | None, **settings: object) -> Path:
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        quiet = {
            "max_utilization": 100,
            "idle_seconds": 0,
            "min_free_gb": 1,
            "lease_dir": str(root / "leases"),
        }
        init(
            root,
            [self.train],
            [self.dev],
            **self.choice,
            start_from=start,
            device="cpu",
            overrides=quiet | settings,
        )
        return root

    def checkpoint(self, epochs: int) -> Path:
        with Run(self.new_run(None)) as run:
            assert isinstance(fit(run, epochs), ev.Installed)
            print(f"after {epochs} epochs of fit: dev {run.state().installed.scores[0]:.2f}", flush=True)
            return run.model_path(run.state())

    def test_score(self, weights: Path) -> float:
        model = load_model(weights, find_recipe("parser"))
        if model.sha256 not in self._scores:
            corpus = Corpus.encode(model.spec, list(model.spec.recipe.read(self.test)))
            self._scores[model.sha256] = score(count_examples(model.spec.bind(model.weights), corpus), 100)
        return self._scores[model.sha256]

    def follow(
        self, root: Path, done: Callable[[Run, list[Point]], bool], test_every: int = 1
    ) -> list[Point]:
        clock = SkippingClock()
        with (
            Run(root, clock) as run,
            TimedWorker(run.worker_lock, clock) as worker,
            Probe(worker, clock) as probe,
        ):
            controller = Controller(run, probe, worker)
            controller.start()
            model = run.model_path(run.state())
            points = [Point(0, 0, "start", run.state().installed.scores[0], self.test_score(model))]
            leased, began = 0.0, None
            while not done(run, points):
                head = run.history.log.head()
                result = controller.step()
                if isinstance(result, Wait):
                    clock.sleep(max(run.state().pace.cooldown_until - clock.now(), result.seconds))
                    continue
                assert isinstance(result, Train), result
                records = list(run.history.log.records(head))
                reserved = next(record.at for record in records if isinstance(record.event, ev.RoundReserved))
                ending = next(record.event for record in records if isinstance(record.event, ev.Terminal))
                assert isinstance(ending, ev.Installed | ev.Held | ev.Rejected), ending
                effort, began = ending.trial.effort, began or reserved
                leased += effort.leased_seconds
                self.start_seconds.append(worker.first_step_at - reserved)
                if effort.step_seconds > 19:
                    self.step_shares.append(effort.step_seconds / effort.leased_seconds)
                wall, dev = clock.now() - began, run.state().installed.scores[0]
                # Scoring the test split is no part of the run, so the run's clock stands still meanwhile.
                before = time.monotonic()
                test = self.test_score(model) if len(points) % test_every == 0 else None
                clock.skipped -= time.monotonic() - before
                points.append(Point(leased, wall, ending.kind, dev, test))
        shutil.rmtree(root)
        return points


def at(points: list[Point], axis: str, seconds: float) -> float:
    """The test score of what was installed by then."""
    return [point.test for point in points if point.test is not None and getattr(point, axis) <= seconds][-1]


def compare(bench: Bench, start: Path) -> list[dict[str, list[Point]]]:
    results = []
    for seed in SEEDS:
        root = bench.new_run(start, plan="restart", seed=seed)
        restart = bench.follow(root, lambda run, points: len(points) > RESTART_ROUNDS, test_every=5)
        end = restart[-1]
        carry = bench.follow(
            bench.new_run(start, seed=seed),
            lambda run, points, end=end: points[-1].leased >= end.leased or run.state().on_plateau,
        )
        results.append({"restart": restart, "carry": carry})
        base = restart[0].test
        reached = next((point for point in carry if point.test >= end.test), None)
        print(
            f"seed {seed}: from dev {restart[0].dev:.2f}, test {base:.2f}; in {end.leased:.0f} s leased "
            f"({end.wall:.0f} s wall) restart gains {end.test - base:+.2f}, "
            f"carry {at(carry, 'leased', end.leased) - base:+.2f}; "
            + (
                f"carry reaches restart's end after {reached.leased / end.leased:.1%} of the leased time "
                f"and {reached.wall / end.wall:.1%} of the wall time"
                if reached
                else "carry does not reach restart's end"
            ),
            flush=True,
        )
    gains = {
        plan: statistics.mean(
            at(runs[plan], "leased", runs["restart"][-1].leased) - runs[plan][0].test for runs in results
        )
        for plan in ("restart", "carry")
    }
    print(f"mean test gain: restart {gains['restart']:+.2f}, carry {gains['carry']:+.2f}")
    return results


def alone(bench: Bench, start: Path | None, seconds: float) -> list[dict[str, list[Point]]]:
    """`carry` by itself, until it backs off or has had the device for `seconds`."""
    root = bench.new_run(start)
    points = bench.follow(root, lambda run, points: run.state().on_plateau or points[-1].leased >= seconds)
    for point in points:
        print(f"{point.leased:5.0f} s leased: {point.outcome:9} dev {point.dev:.2f}, test {point.test:.2f}")
    print("still going" if points[-1].leased >= seconds else "backed off")
    return [{"carry": points}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path, help="a folder with *-train, *-dev and *-test.conllu")
    parser.add_argument("--epochs", type=int, default=0, help="start from a fit of this length")
    parser.add_argument("--start", type=Path, help="start from these weights; by default untrained ones")
    parser.add_argument(
        "--alone", type=float, metavar="SECONDS", help="run only carry, for at most this long"
    )
    parser.add_argument("--save", type=Path, help="write every round's point here, for plot_plans.py")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="elver-bench-") as scratch:
        bench = Bench(options.treebank, Path(scratch))
        start = bench.checkpoint(options.epochs) if options.epochs else options.start
        results = alone(bench, start, options.alone) if options.alone else compare(bench, start)
    starts, shares = sorted(bench.start_seconds), bench.step_shares
    print(f"reservation to first step: median {statistics.median(starts):.3f} s, max {starts[-1]:.3f} s")
    if shares:
        print(f"share of leased time in optimizer steps, in 20 s slices: at least {min(shares):.1%}")
    if options.save:
        options.save.write_text(json.dumps(results, default=asdict))


if __name__ == "__main__":
    main()

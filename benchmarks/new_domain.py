"""A fitted EWT run that has backed off is given the training file of Atis, with `elver data add`.

Rounds are real, and rests are skipped by moving the clock on. Atis dev is the second dev set. Atis
test is the held-out set, so no decision reads it and none of its sentences is trained on.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from plans import Bench, SkippingClock

from elver.trainer.commands.serve import controller_for
from elver.trainer.controller import Controller
from elver.trainer.decide import Train, Wait
from elver.trainer.run import Run

TARGET = 92
FIT_EPOCHS = 20
MOST_ROUNDS_TO_BACK_OFF = 100


def next_round(controller: Controller) -> float:
    """Runs it, prints what is installed afterwards, and returns when it was reserved."""
    run = controller.run
    while not isinstance(result := controller.step(), Train):
        if not isinstance(result, Wait) or run.state().paused:
            sys.exit(f"the run cannot go on: {result.detail}")
        run.clock.sleep(result.seconds)
    summary = run.history.rounds()[-1]
    notes = [summary.detail, summary.extension and f"adds {summary.extension}"]
    report(f"round {summary.index} {summary.outcome}", run, "; ".join(filter(None, notes)))
    return summary.reserved_unix


def report(what: str, run: Run, note: str = "") -> None:
    state = run.state()
    (ewt, atis), test = state.installed.scores, state.installed.heldout
    print(
        f"{what:19} EWT dev {ewt:.2f} (floor {state.floor:.2f})  Atis dev {atis:.2f}  "
        f"Atis test {test:.2f}  {note[:100]}".rstrip(),
        flush=True,
    )


def follow(run: Run, controller: Controller, news: Path, rounds: int, go_on: bool) -> None:
    controller.start()
    report("start", run)
    while not run.state().on_plateau:
        if run.state().pace.next_round >= MOST_ROUNDS_TO_BACK_OFF:
            sys.exit(f"the run has not backed off in {MOST_ROUNDS_TO_BACK_OFF} rounds")
        next_round(controller)
    print(f"backed off, for {run.state().pace.cooldown_until - run.clock.now():.0f} s", flush=True)

    subprocess.run([Path(sys.executable).with_name("elver"), "data", "add", run.root, news], check=True)
    added_at, margins, passed = run.clock.now(), [], None
    for number in range(1, rounds + 1):
        reserved_at, state = next_round(controller), run.state()
        if number == 1:
            print(f"woke {reserved_at - added_at:.0f} s after the data was added", flush=True)
        margins.append(state.installed.scores[0] - state.floor)
        passed = passed or (number if state.installed.heldout > TARGET else None)
        if passed and not go_on:
            break
    outcome = f"passed {TARGET} after {passed}" if passed else f"did NOT pass {TARGET} in {rounds}"
    print(f"Atis test {outcome} rounds; EWT dev less the floor was at least {min(margins):+.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ewt", type=Path, help="a folder with *-train, *-dev and *-test.conllu")
    parser.add_argument("atis", type=Path, help="another such folder")
    parser.add_argument("--start", type=Path, help="weights fitted to EWT; by default a fit is made")
    parser.add_argument("--epochs", type=int, default=FIT_EPOCHS, help="the length of that fit")
    parser.add_argument("--rounds", type=int, default=20, help="the most rounds after the data is added")
    parser.add_argument("--slice-seconds", type=float, default=20)
    parser.add_argument("--go-on", action="store_true", help="do not stop when the target is passed")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this folder, and leave it")
    options = parser.parse_args()
    train, dev, test = (
        next(options.atis.resolve().glob(f"*-{split}.conllu")) for split in ("train", "dev", "test")
    )
    with tempfile.TemporaryDirectory(prefix="elver-bench-") as temporary:
        scratch = (options.keep or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        bench = Bench(options.ewt.resolve(), scratch)
        root = bench.new_run(
            options.start or bench.checkpoint(options.epochs),
            dev=[str(bench.dev), str(dev)],
            heldout=str(test),
            slice_seconds=options.slice_seconds,
        )
        if options.keep:
            print(f"the run is {root}", flush=True)
        with Run(root, SkippingClock()) as run, controller_for(run) as controller:
            follow(run, controller, train, options.rounds, options.go_on)
            controller.stop("done")


if __name__ == "__main__":
    main()

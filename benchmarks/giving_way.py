"""How soon Elver gives a GPU back, what that costs it, and what waiting costs the machine.

The GPU is a stub driver under the real pynvml, and training runs on the CPU. So these figures leave
out the time that a real driver takes to free memory; `make gpu-check` measures that.
"""

import argparse
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psutil

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from elver.recipes.parser.generated import generate_treebank  # noqa: E402
from elver.trainer.commands.init import init  # noqa: E402
from elver.trainer.worker import client  # noqa: E402
from support import sharing  # noqa: E402
from support.gpus import HOST_PID, MB, A, StubGpus, compile_stub  # noqa: E402
from support.world import ScriptedClock  # noqa: E402

ELVER = Path(sys.executable).with_name("elver")
FOREIGN = {"compute": [(HOST_PID, 500 * MB)]}
WEEK_SECONDS = 7 * 86_400
# Past the first save, so that some trials meet one.
LATEST_MOMENT_SECONDS = 1.5
MEAN_GAP_SECONDS = 5
# The first rounds of a flapping week are displaced, until the run has learned to wait for longer gaps.
SETTLING_SECONDS = 1200


def say(text):
    print(text, flush=True)


@contextmanager
def real_run(root, gpus, options):
    settings = {"lease_dir": str(root / "leases"), "min_free_gb": 0, "idle_seconds": 0}
    init(root, [options.train], [options.dev], device=A, overrides=settings)
    with sharing.stub_gpu_controller(root, gpus) as started:
        yield started


def round_disturbed(controller, worker, delay, disturb, *, from_first_step):
    """One round, disturbed from another thread so that the moment owes nothing to the controller's pace."""
    results, starting = [], threading.Lock()
    timer = threading.Timer(delay, lambda: worker.running and results.append(disturb()))
    start = lambda job: starting.acquire(blocking=False) and timer.start()  # noqa: E731
    worker.during, worker.on_start = (
        (start, lambda job: None) if from_first_step else (lambda job: None, start)
    )
    summary = sharing.step_until_round(controller, limit=100_000)
    timer.cancel()
    if starting.locked():
        timer.join()
    worker.gpus.set()
    if summary.outcome == "failed":
        sys.exit(f"round {summary.index} failed: {summary.detail}")
    return summary, results


def latency(folder, gpus, options):
    def appear():
        began = time.monotonic()
        gpus.set(**FOREIGN)
        return lambda: worker.gone_at - began

    def execute():
        command, began = [ELVER, "exec", "--run", folder / "latency", "--", "date", "+%s.%N"], time.time()
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        return lambda: float(printed) - began

    trials = {
        "foreign process appears -> worker gone": appear,
        "elver exec starts -> command starts": execute,
    }
    with real_run(folder / "latency", gpus, options) as (controller, worker):
        for name, disturb in trials.items():
            seconds = []
            while len(seconds) < options.trials:
                delay = random.uniform(0, LATEST_MOMENT_SECONDS)
                _, results = round_disturbed(controller, worker, delay, disturb, from_first_step=True)
                seconds += [result() for result in results]
            seconds.sort()
            say(
                f"{name}: median {statistics.median(seconds):.3f} s, "
                f"p95 {seconds[math.ceil(0.95 * len(seconds)) - 1]:.3f} s, max {seconds[-1]:.3f} s "
                f"({len(seconds)} trials; target: p95 at most 0.5 s)"
            )


def progress(folder, gpus, options):
    client.SERVER_MODULE = "support.counting_server"
    with real_run(folder / "progress", gpus, options) as (controller, worker):
        before, outcomes, spent = controller.run.state().installed.scores[0], Counter(), 0
        while spent < options.seconds:
            delay = random.expovariate(1 / MEAN_GAP_SECONDS)
            summary, _ = round_disturbed(
                controller, worker, delay, lambda: gpus.set(**FOREIGN), from_first_step=False
            )
            outcomes[summary.outcome] += 1
            spent += summary.wall_seconds
        after = controller.run.state().installed.scores[0]
    jobs = (folder / "progress" / "tally").read_text().split()
    taken, lost = sum(job.count(".") for job in jobs), sum(len(job.rpartition("S")[2]) for job in jobs)
    say(
        f"preempted at random, on average every {MEAN_GAP_SECONDS} s of {spent:.0f} s in rounds "
        f"(rests between rounds skipped): {', '.join(f'{n} {name}' for name, n in outcomes.items())}"
    )
    say(f"  installed dev LAS {before:.2f} -> {after:.2f}")
    say(f"  {lost} of {taken} training steps lost ({lost / max(taken, 1):.1%}), as no saved state kept them")


def waiting(folder, gpus, options):
    with sharing.probed_world(folder / "waiting", idle_seconds=0) as world:
        world.play(*range(81, 91))  # a waiting run has its round folders to measure
    gpus.set(**FOREIGN)
    with sharing.started(ELVER, "run", world.root) as started:
        while "in use by" not in (line := started.stdout.readline()):
            assert line, started.stderr.read()
        controller = psutil.Process(started.pid)

        def cpu_seconds():
            return sum(sum(process.cpu_times()[:4]) for process in (controller, *controller.children(True)))

        began, before = time.monotonic(), cpu_seconds()
        time.sleep(options.wait_seconds)
        share = (cpu_seconds() - before) / (time.monotonic() - began)
    gpus.set()
    say(
        f"waiting for a busy GPU: {share:.2%} of a core over {options.wait_seconds:g} s, "
        "helper processes included (target: under 1%)"
    )


def log_bytes(world):
    pragma = world.run.history.log.connection.execute
    return pragma("PRAGMA page_count").fetchone()[0] * pragma("PRAGMA page_size").fetchone()[0]


def growth(folder, gpus, options):
    say(
        f"log growth in a week, scaled up from {options.hours:g} simulated hours after the first "
        f"{SETTLING_SECONDS // 60} minutes; no round gets to finish (target: under 20 MB):"
    )
    patterns = {"busy throughout": 2 * WEEK_SECONDS} | {f"flapping every {n} s": n for n in (1, 5, 15, 60)}
    for name, seconds in patterns.items():
        clock = ScriptedClock()
        nvml = sharing.FlappingNvml(clock, seconds)
        with sharing.probed_world(folder / f"growth-{seconds}", clock, nvml) as world:
            sizes = [log_bytes(world)]
            for span in (SETTLING_SECONDS, options.hours * 3600):
                sharing.wait_beside_flapping(world, nvml, span)
                sizes.append(log_bytes(world))
            week = sizes[1] - sizes[0] + (sizes[2] - sizes[1]) * WEEK_SECONDS / (options.hours * 3600)
            say(f"  {name}: {week / 1e6:.1f} MB ({world.state.pace.next_round} rounds were displaced)")


PARTS = {part.__name__: part for part in (latency, progress, waiting, growth)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--train", type=Path, help="a CoNLL-U file; by default a generated treebank")
    parser.add_argument("--dev", type=Path)
    parser.add_argument("--trials", type=int, default=50, help="latency: trials of each kind")
    parser.add_argument("--seconds", type=float, default=120, help="progress: time in rounds")
    parser.add_argument("--wait-seconds", type=float, default=30, help="waiting: time measured")
    parser.add_argument("--hours", type=float, default=1.5, help="growth: simulated time; a week is 168")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if set(options.parts) - set(PARTS) or bool(options.train) != bool(options.dev):
        parser.error(f"the parts are {', '.join(PARTS)}, and --train goes with --dev")
    random.seed(options.seed)
    with tempfile.TemporaryDirectory(prefix="elver-bench-") as scratch:
        folder = Path(scratch).resolve()
        gpus = StubGpus(compile_stub(folder), folder / "gpus")
        os.environ.update(gpus.environment, PYTHONPATH=str(TESTS))
        say(f"{len(os.sched_getaffinity(0))} cores, a stub GPU, data: {options.train or 'generated'}")
        if not options.train:
            options.train, options.dev = folder / "train.conllu", folder / "dev.conllu"
            options.train.write_text(generate_treebank(4000, 0))
            options.dev.write_text(generate_treebank(300, 1))
        for name in options.parts or PARTS:
            PARTS[name](folder, gpus, options)


if __name__ == "__main__":
    main()

"""`make soak`: many simulated histories, then real SIGKILLs at random moments.

A history follows from its seed alone: `--histories 1 --kills 0 --first-seed N` repeats one.
"""

import argparse
import gc
import os
import shutil
import sys
import time
import traceback
from collections import Counter
from contextlib import nullcontext
from multiprocessing import get_context
from random import Random

from support.kills import check_recovery, kill_after, kill_at
from support.shortcuts import shortcuts
from support.simulation import Simulation, random_rules
from support.templates import TEMPLATES, scratch_folder

BATCH = 100
INSTALL_AT_END_EVERY = 8
PROGRESS_SECONDS = 10
KILL_WITHIN_SECONDS = 0.06
KILL_RECOVERY_WITHIN_SECONDS = 0.015


def history(root, seed, steps):
    random = Random(seed)
    template, rules = random.choice(TEMPLATES), list(random_rules(random, random.randint(1, steps)))
    try:
        with Simulation(root, template, seed) as simulation:
            for name, arguments in rules:
                getattr(simulation, name)(**arguments)
            simulation.make_progress(install=seed % INSTALL_AT_END_EVERY == 0)
    except Exception as error:
        error.add_note("\n".join(map(str, [template, *rules])))
        raise
    outcomes = simulation.oracle.outcomes - simulation.inherited
    rounds = {f"rounds {outcome}": number for outcome, number in outcomes.items()}
    return Counter(histories=1, steps=len(rules), **simulation.counts, **rounds)


def kill(root, seed, steps):
    random = Random(seed)
    random.choice([template for template in TEMPLATES if template.recovery == "auto"]).copy_to(root)

    def work(simulation):
        while True:
            if simulation.oracle.pause:
                simulation.resume()
            if random.random() < 0.2:
                simulation.rollback()
            else:
                simulation.round(random.choice(("gain", "gain", "gain", "noise", "loss", "preempted")))

    # One in four starts from an earlier kill, and so is likely to hit the recovery from it.
    recovering = random.random() < 0.25 and kill_at(root, Simulation.round, random.randrange(100))
    kill_after(
        root, work, random.uniform(0, KILL_RECOVERY_WITHIN_SECONDS if recovering else KILL_WITHIN_SECONDS)
    )
    phase = check_recovery(root)
    return Counter({"kills": 1, "kills soon after another": recovering, f"kills in phase {phase}": 1})


def run_batch(batch):
    trial, seeds, steps = batch
    totals = Counter()
    gc.collect()
    gc.freeze()
    with scratch_folder() as folder, shortcuts() if trial is history else nullcontext():
        for seed in seeds:
            try:
                totals += trial(folder / "run", seed, steps)
            except Exception:
                print(f"FAILED: {trial.__name__} with seed {seed}\n{traceback.format_exc()}", flush=True)
                totals["failures"] += 1
            shutil.rmtree(folder / "run", ignore_errors=True)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=4, help="the most steps in a history")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    batches = []
    for trial, number in ((history, options.histories), (kill, options.kills)):
        seeds = range(options.first_seed, options.first_seed + number)
        batches += [(trial, seeds[start : start + BATCH], options.steps) for start in range(0, number, BATCH)]
    totals, began = Counter(), time.monotonic()
    reported = began
    with get_context("fork").Pool(options.processes) as pool:
        for counts in pool.imap_unordered(run_batch, batches):
            totals += counts
            if time.monotonic() - reported >= PROGRESS_SECONDS:
                reported = time.monotonic()
                done = ", ".join(f"{totals[name]:,} {name}" for name in ("histories", "kills", "failures"))
                print(f"{reported - began:5.0f} s: {done}", flush=True)
        pool.close()
        pool.join()
    used = os.times()
    totals.update(failures=0, seconds=round(time.monotonic() - began))
    totals["seconds of CPU"] = round(used.children_user + used.children_system)
    for name, number in sorted(totals.items()):
        print(f"{number:>12,}  {name}")
    return 1 if totals["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())

"""The annotation store with a treebank and with a multiple of it, through the installed command.

The larger set is generated: each copy of a sentence keeps its tree, and has words swapped for others
with the same tags until no other sentence has its text. Both runs start from the same weights, so only
the amount of data differs. Memory is the peak resident size of the command.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

from elver.recipes.parser.conllu import FORM, UPOS, XPOS, read_trees
from elver.recipes.reader import normalised

ELVER = [str(Path(sys.executable).with_name("elver"))]
SMALL_ADD, SMALL_ADDS, ROUNDS = 100, 3, 4
QUICK = {
    "max_utilization": 100,
    "idle_seconds": 0,
    "min_free_gb": 0,
    "slice_seconds": 1,
    "cooldown_seconds": 2,
}


def sentences(train: Path, limit: int | None) -> Iterator[str]:
    """The treebank's own sentences, and then generated ones for ever."""
    trees = list(islice(read_trees(train), limit))
    forms, seen, draw = defaultdict(list), set(), random.Random(0)
    for tree in trees:
        seen.add(normalised("".join(tree.column(FORM))))
        for word in tree.words:
            forms[word[UPOS], word[XPOS]].append(word[FORM])
        yield "\n".join(tree.lines) + "\n\n"
    while True:
        for tree in trees:
            words = [list(word) for word in tree.words]
            for attempt in range(1000):
                word = draw.choice(words)
                # A one-word sentence soon runs out of neighbours.
                word[FORM] = draw.choice(forms[word[UPOS], word[XPOS]]) + (str(len(seen)) * (attempt > 20))
                if (key := normalised("".join(word[FORM] for word in words))) not in seen:
                    break
            seen.add(key)
            text = " ".join(word[FORM] for word in words)
            lines = [f"# sent_id = generated-{len(seen)}", f"# text = {text}"]
            yield "\n".join(lines + ["\t".join(word) for word in words]) + "\n\n"


def generate(treebank: Path, scratch: Path, times: int, limit: int | None) -> None:
    train = next(treebank.glob("*-train.conllu"))
    size, stream = sum(1 for _ in islice(read_trees(train), limit)), sentences(train, limit)
    parts = {
        "own": size,
        "generated": size * (times - 1),
        **{f"small-{n}": SMALL_ADD for n in range(SMALL_ADDS)},
    }
    for name, count in parts.items():
        with (scratch / f"{name}.conllu").open("w", encoding="utf-8") as file:
            file.writelines(islice(stream, count))


def elver(*arguments: object) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output."""
    began = time.monotonic()
    with subprocess.Popen([*ELVER, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"elver {arguments[0]} failed")
    return time.monotonic() - began, usage.ru_maxrss / 1000, output


def timed_add(run: Path, title: str, *files: Path) -> None:
    seconds, megabytes, output = elver("data", "add", run, *files, "--json")
    new, size = sum(file["new"] for file in json.loads(output)), sum(file.stat().st_size for file in files)
    print(
        f"  add {title}: {new:,} new, {size / 1e6:.1f} MB, {seconds:.2f} s, peak {megabytes:.0f} MB",
        flush=True,
    )


def start_seconds(run: Path) -> list[float]:
    """From each round's reservation to its first step. No command shows that moment, hence the library."""
    from plans import SkippingClock, TimedWorker

    from elver.trainer.controller import Controller
    from elver.trainer.decide import Train, Wait
    from elver.trainer.devices.probe import Probe
    from elver.trainer.run import Run

    clock, found, began = SkippingClock(), [], time.monotonic()
    with (
        Run(run, clock) as opened,
        TimedWorker(opened.worker_lock, clock) as worker,
        Probe(worker, clock) as probe,
    ):
        controller = Controller(opened, probe, worker)
        controller.start()
        while len(found) < ROUNDS:
            result = controller.step()
            if isinstance(result, Train):
                summary = opened.history.rounds()[-1]
                if not summary.steps:
                    raise SystemExit(f"round {summary.index} did not train: {summary.detail}")
                if not found:
                    first = time.monotonic() - began - summary.wall_seconds
                    print(f"  reading and encoding the new generation, before the lease: {first:.1f} s")
                found.append(worker.first_step_at - summary.reserved_unix)
            elif isinstance(result, Wait):
                clock.sleep(result.seconds)
            else:
                raise SystemExit(result.detail)
    return found


def measure(options: argparse.Namespace, scratch: Path) -> None:
    dev = next(options.treebank.glob("*-dev.conllu"))
    own, generated = scratch / "own.conllu", scratch / "generated.conllu"
    # `init` needs a training file; nearly all of the data then comes through the store.
    (scratch / "first.conllu").write_text("\n\n".join(own.read_text().split("\n\n", 100)[:100]) + "\n\n")
    settings = [f"--set={key}={value}" for key, value in (QUICK | {"lease_dir": scratch / "leases"}).items()]
    common = ["--dev", dev, "--device", "cpu", *settings]
    elver("init", scratch / "model", "--train", own, *common)
    weights = scratch / "model/model/model.safetensors"
    print("the treebank as the config's training file")
    timed_add(scratch / "model", f"{SMALL_ADD} sentences", scratch / "small-0.conllu")
    runs = {"the treebank": [own], f"{options.times} times the treebank (generated)": [own, generated]}
    for number, (title, files) in enumerate(runs.items()):
        run = scratch / f"run-{number}"
        elver("init", run, "--train", scratch / "first.conllu", "--start-from", weights, *common)
        print(f"{title}, added to the store")
        timed_add(run, "all", *files)
        for small in sorted(scratch.glob("small-*")):
            timed_add(run, f"{SMALL_ADD} sentences", small)
        seconds, megabytes, output = elver("data", "status", run, "--json")
        print(
            f"  status: {json.loads(output)['examples']:,} examples, {seconds:.2f} s, peak {megabytes:.0f} MB"
        )
    # Last, because a child's peak size starts from that of its parent, which now loads torch.
    for number, title in enumerate(runs):
        print(f"{title}, rounds")
        first, *later = start_seconds(scratch / f"run-{number}")
        each = ", ".join(f"{seconds:.2f}" for seconds in later)
        print(f"  reservation to first step: {first:.2f} s in the first round", flush=True)
        print(f"  then, with unchanged data: median {statistics.median(later):.2f} s ({each})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path, help="a folder with *-train.conllu and *-dev.conllu")
    parser.add_argument("--times", type=int, default=10, choices=range(2, 101), metavar="N")
    parser.add_argument("--sentences", type=int, help="use only the first of the treebank, for a trial")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="elver-benchmark-") as folder:
        # In a process of its own, so that this one stays small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(generate, options.treebank, Path(folder), options.times, options.sentences).result()
        measure(options, Path(folder))


if __name__ == "__main__":
    main()

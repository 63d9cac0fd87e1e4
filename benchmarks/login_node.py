"""What one run costs a login node: CPU time and memory of its controller, against a real one-node Slurm.

    python benchmarks/login_node.py [--train FILE --dev FILE] [--rounds 3] [--queued-seconds 60]

Without files, the data is generated. The controller's children (squeue, sbatch and the process that
reads the data) are counted; the jobs and Slurm's daemons are not.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from elver.recipes.parser.generated import generate_treebank
from elver.trainer.run import Run
from support.cluster import running_cluster
from support.real import ELVER, elver

MB = 10**6


def cpu_seconds(process):
    return sum(process.cpu_times()[:4])


def megabytes(process):
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total / MB


def peak_until(process, condition):
    peak = 0
    while not condition():
        assert process.poll() is None, "the controller has exited"
        peak = max(peak, megabytes(process))
        time.sleep(0.2)
    return peak


def measure(run, cluster, rounds, queued_seconds):
    def job_of(index):
        state = run.state()
        assert not state.pace.pause, state.pace.pause
        return state.attempt and state.attempt.round >= index and state.attempt.job_id

    owner = cluster.occupy()
    controller = psutil.Popen([*ELVER, "run", run.root], stdout=subprocess.DEVNULL)
    try:
        reading_mb = peak_until(controller, lambda: job_of(0))
        reading, began = cpu_seconds(controller), time.monotonic()
        time.sleep(queued_seconds)
        waiting_share = (cpu_seconds(controller) - reading) / (time.monotonic() - began)
        waiting_mb = megabytes(controller)
        cluster.ask("scancel", owner)
        before, began = cpu_seconds(controller), time.monotonic()
        rounds_mb = peak_until(controller, lambda: job_of(rounds))
        spent, elapsed = cpu_seconds(controller) - before, time.monotonic() - began
    finally:
        controller.terminate()
        controller.wait()
    return {
        "model_mb": run.model_path(run.state()).stat().st_size / MB,
        "start_cpu_seconds": reading,
        "start_peak_mb": reading_mb,
        "waiting_percent_of_a_core": 100 * waiting_share,
        "waiting_mb": waiting_mb,
        "round_cpu_seconds": (spent - waiting_share * elapsed) / rounds,
        "round_peak_mb": rounds_mb,
        "outcomes": [summary.outcome for summary in run.history.rounds()[:rounds]],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, nargs="+")
    parser.add_argument("--dev", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--queued-seconds", type=float, default=60)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="elver-login-") as name, running_cluster() as cluster:
        folder, os.environ["SLURM_CONF"] = Path(name), str(cluster.config)
        for seed, (split, sentences) in enumerate({"train": 2000, "dev": 200}.items()):
            (folder / f"{split}.conllu").write_text(generate_treebank(sentences, seed))
        # The slice is the job's time, and costs the login node only the waiting.
        settings = {
            "placement": "slurm",
            "slurm_folder": folder / "shared",
            "slice_seconds": 2,
            "min_free_gb": 0,
        }
        elver(
            *("init", folder / "run", "--device=cpu", f"--set=lease_dir={folder}/leases"),
            *("--train", *(given.train or [folder / "train.conllu"])),
            *("--dev", given.dev or folder / "dev.conllu"),
            *(f"--set={key}={value}" for key, value in settings.items()),
        )
        with Run(folder / "run") as run:
            print(json.dumps(measure(run, cluster, given.rounds, given.queued_seconds), indent=2))


if __name__ == "__main__":
    main()

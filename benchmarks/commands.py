"""Whole-process times of the reading commands and of a controller's start, on a short and a long log.

Both logs are generated. Each figure is a median, and the two runs take turns so that noise meets both.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generated_log import generate_run

ELVER = Path(sys.executable).with_name("elver")


def seconds_of(command: list[object]) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def status_of(run: Path) -> dict:
    return json.loads(subprocess.check_output([ELVER, "status", run, "--json"]))


def reading_commands(run: Path) -> dict[str, list[object]]:
    status = status_of(run)
    middle, last_hour = status["next_round"] // 2, f"@{status['cooldown_until_unix'] - 3600:.0f}"
    return {
        "python -c pass": [sys.executable, "-c", "pass"],
        "--help": [ELVER, "--help"],
        "status": [ELVER, "status", run],
        "status --json": [ELVER, "status", run, "--json"],
        "status --prometheus": [ELVER, "status", run, "--prometheus"],
        "show INDEX": [ELVER, "show", run, middle],
        "rounds --outcome rejected --last 20": [ELVER, "rounds", run, "--outcome", "rejected", "--last", 20],
        "rounds --since (the last hour)": [ELVER, "rounds", run, "--since", last_hour],
        "rounds --outcome failed": [ELVER, "rounds", run, "--outcome", "failed"],
        "lineage --last 20": [ELVER, "lineage", run, "--last", 20],
        "lineage": [ELVER, "lineage", run],
    }


def compare(name: str, commands: list[list[object]], repeats: int) -> None:
    turns = [[seconds_of(command) for command in commands] for _ in range(repeats + 1)]
    short, long = map(statistics.median, zip(*turns[1:], strict=True))  # the first turn warms the caches
    print(f"{name:<38}{short:>10.3f} s{long:>10.3f} s{long / short:>8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="the long log's length")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder in which the generated runs stay for next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = [(arguments.keep or Path(scratch)) / f"run-{events}" for events in (1000, arguments.events)]
        for run, events in zip(runs, (1000, arguments.events), strict=True):
            if not run.exists():
                generate_run(run, events=events)
        statuses = list(map(status_of, runs))
        for unit, field in (("events", "seq"), ("rounds", "next_round")):
            print(f"{unit:<38}" + "".join(f"{status[field]:>12,}" for status in statuses))
        short, long = map(reading_commands, runs)
        for name in short:
            compare(name, [short[name], long[name]], 1 if name == "lineage" else arguments.repeats)

        # With a STOP file a controller verifies the log, logs its start, takes one step and logs its stop.
        for run in runs:
            (run / "STOP").touch()
        compare("run, until it sees STOP", [[ELVER, "run", run] for run in runs], arguments.repeats)
        for run in runs:
            (run / "STOP").unlink()

        for run, status in zip(runs, statuses, strict=True):
            page = Path(scratch) / "report.html"
            seconds = seconds_of([ELVER, "report", run, "-o", page])
            listed = "the newest" if b"fit in this page" in page.read_bytes() else "all"
            print(
                f"report of {status['next_round']:,} rounds, {listed} listed: "
                f"{seconds:.1f} s, {page.stat().st_size / 1e6:.2f} MB"
            )


if __name__ == "__main__":
    main()

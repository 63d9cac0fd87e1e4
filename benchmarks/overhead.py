"""Training through `elver run` beside a plain PyTorch loop: the same model, batches and optimizer.

Elver's figure is examples per leased second, so it includes loading, averaging, saving and scoring.
The plain loop does none of those. Memory is the peak proportional set size of the whole process tree.
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ELVER = Path(sys.executable).with_name("elver")
MODELS = {"ConvNet": 30_000, "Transformer": 30_000, "Perceptron": 300_000}
RECIPES = Path(__file__).with_name("overhead_recipes.py")


def plain_loop(name: str, data: Path, seconds: float) -> None:
    import torch

    recipe = runpy.run_path(str(RECIPES))[name]()
    module = recipe.build({}).train()
    loader = torch.utils.data.DataLoader(list(recipe.read(data)), recipe.batch_units, shuffle=True)
    optimizer = torch.optim.AdamW(module.parameters(), recipe.rate, fused=True)
    examples, began = 0, time.monotonic()
    while True:
        for batch in loader:
            optimizer.zero_grad()
            recipe.loss(module, batch).backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1)
            optimizer.step()
            examples += len(batch[0])
            if (elapsed := time.monotonic() - began) >= seconds:
                print(examples / elapsed)
                return


def with_peak_memory(command: list[object]) -> tuple[str, int]:
    process, peak = psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            tree = (process, *process.children(recursive=True))
            peak = max(peak, sum(member.memory_full_info().pss for member in tree))
        time.sleep(1)
    assert process.returncode == 0
    return process.stdout.read(), peak


def compare(name: str, folder: Path, rounds: int) -> None:
    train, dev, run = folder / f"{name}-train", folder / f"{name}-dev", folder / name
    train.write_text(f"0 {MODELS[name]}")
    dev.write_text("1 500")
    quiet = {"max_utilization": 100, "idle_seconds": 0, "cooldown_seconds": 2, "lease_dir": folder / "leases"}
    settings = [f"--set={key}={value}" for key, value in quiet.items()]
    data = ["--train", train, "--dev", dev, "--device", "cpu"]
    with_peak_memory([ELVER, "init", run, "--recipe", f"{RECIPES}:{name}", *data, *settings])
    speed, plain_bytes = with_peak_memory([sys.executable, __file__, "--plain", name, train])
    _, elver_bytes = with_peak_memory([ELVER, "run", run, "--rounds", rounds + 1])
    events = map(json.loads, with_peak_memory([ELVER, "events", run, "--json"])[0].splitlines())
    # The first round is a short one with larger batches.
    efforts = [
        event["trial"]["effort"] for event in events if event["kind"] in ("installed", "held", "rejected")
    ][1:]
    elver = statistics.mean(effort["examples"] / effort["leased_seconds"] for effort in efforts)
    print(
        f"{name}: plain {float(speed):,.0f} examples/s in {plain_bytes / 1e6:.0f} MB; "
        f"Elver {elver:,.0f} in {elver_bytes / 1e6:.0f} MB; {elver / float(speed):.0%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=1, help="measured rounds of up to 20 s")
    parser.add_argument("--plain", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain:
        plain_loop(options.plain[0], Path(options.plain[1]), 15)
        return
    with tempfile.TemporaryDirectory(prefix="elver-bench-") as scratch:
        for name in options.models:
            compare(name, Path(scratch), options.rounds)


if __name__ == "__main__":
    main()

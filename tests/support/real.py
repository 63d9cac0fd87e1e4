"""The installed command, real workers and a tiny generated treebank."""

import json
import subprocess
import sys
import time
from pathlib import Path

ELVER = [sys.executable, "-P", "-m", "elver.cli.main"]
SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"

# Rounds start at once and are short, whatever else the machine is doing.
QUICK = {
    "max_utilization": 100,
    "idle_seconds": 0,
    "cooldown_seconds": 2,
    "min_free_gb": 0,
    "slice_seconds": 1,
    "low_priority": False,
}


def elver(*arguments, check=True, **options):
    result = subprocess.run(
        [*ELVER, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def elver_json(*arguments):
    return json.loads(elver(*arguments, "--json").stdout)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.01)
    return found


def init_tiny_run(root, **settings):
    """A real parser run whose data and leases are inside `root`, so that a copy of it is a run too."""
    from elver.recipes.parser.generated import generate_treebank
    from elver.trainer.commands.init import init

    root.mkdir(parents=True)
    for seed, (split, sentences) in enumerate({"train": 200, "dev": 40, "heldout": 40}.items()):
        (root / f"{split}.conllu").write_text(generate_treebank(sentences, seed))
    overrides = QUICK | {"lease_dir": str(root / "leases")} | settings
    files = {split: root / f"{split}.conllu" for split in ("train", "dev", "heldout")}
    init(root, [files["train"]], [files["dev"]], heldout=files["heldout"], device="cpu", overrides=overrides)
    return root

"""A run that needs no GPU and no data: it trains on a treebank that it generates."""

import os
from pathlib import Path

from ...ledger.errors import Refusal
from ...recipes.parser.generated import generate_treebank
from .init import Created, init

ROUNDS = 8
_SENTENCES = {"train": 6000, "dev": 500, "heldout": 500}


def init_demo(root: Path) -> Created:
    if root.is_dir() and os.listdir(root):
        raise Refusal(f"{root} is not empty; give the demo a new folder")
    root.mkdir(parents=True, exist_ok=True)
    files = {split: root / f"generated-{split}.conllu" for split in _SENTENCES}
    for seed, (split, sentences) in enumerate(_SENTENCES.items()):
        files[split].write_text(generate_treebank(sentences, seed), encoding="utf-8")
    # The demo should start at once, however busy or full the machine is.
    overrides = {
        "slice_seconds": 3,
        "cooldown_seconds": 2,
        "max_utilization": 100,
        "idle_seconds": 0,
        "min_free_gb": 0.2,
        "lease_dir": str(root / "leases"),
    }
    return init(
        root, [files["train"]], [files["dev"]], heldout=files["heldout"], device="cpu", overrides=overrides
    )

"""One `fit` of the encoder parser, with the test split held out.

With --base it is the GPU benchmark: a base-size encoder in bfloat16, for longer.
"""

import argparse
import tempfile
import time
from pathlib import Path

from elver.ledger import events as ev
from elver.trainer.commands.fit import fit
from elver.trainer.commands.init import init
from elver.trainer.config import parse_assignment
from elver.trainer.run import Run

BASE = {"encoder": "FacebookAI/roberta-base", "precision": "bfloat16", "batch_tokens": 1600, "rate": 6e-5}
BASE_EPOCHS = 30
UDPIPE_2_EWT_LAS = 92.36


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path, help="a folder with *-train, *-dev and *-test.conllu")
    parser.add_argument("--base", action="store_true", help=f"{BASE['encoder']} on a GPU")
    parser.add_argument("--device", help="by default the CPU, or with --base the first GPU")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="for the recipe")
    parser.add_argument("--run", type=Path, help="keep the run in this folder")
    given = parser.parse_args()
    train, dev, test = (next(given.treebank.glob(f"*-{split}.conllu")) for split in ("train", "dev", "test"))
    options = (BASE if given.base else {}) | dict(map(parse_assignment, given.option))
    with tempfile.TemporaryDirectory(prefix="elver-bench-") as scratch:
        root, began = given.run or Path(scratch, "run"), time.monotonic()
        created = init(
            root,
            [train],
            [dev],
            heldout=test,
            recipe="encoder-parser",
            options=options,
            device=given.device or ("0" if given.base else "cpu"),
            overrides={"min_free_gb": 1},
        )
        ready = time.monotonic()
        print(f"init: {ready - began:.0f} s; {created.examples:,} sentences, on {created.device}", flush=True)
        with Run(root) as run:
            ending = fit(run, given.epochs or (BASE_EPOCHS if given.base else None))
            if not isinstance(ending, ev.Installed):
                raise SystemExit(f"the fit ended as {ending.kind}: {ending.detail}")
            effort, weights = ending.trial.effort, run.state().installed
    epochs = effort.examples / created.examples
    print(f"fit: {time.monotonic() - ready:.0f} s; {epochs:.0f} epochs, {effort.step_seconds:.0f} s in steps")
    print(f"dev LAS {weights.scores[0]:.2f}, test LAS {weights.heldout:.2f}")
    if given.base:
        print(f"UDPipe 2's published test LAS on EWT is {UDPIPE_2_EWT_LAS}")


if __name__ == "__main__":
    main()

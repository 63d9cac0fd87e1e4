"""The parser's words a second on one device: in optimizer steps, and in parsing. Made for a GPU.

On a GPU it compares the default, float16, with float32, and counts how often the host waits for the device.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from elver.recipes.corpus import Corpus
from elver.recipes.finding import find_recipe
from elver.recipes.parser.annotate import annotate
from elver.recipes.spec import Spec
from elver.recipes.state import State
from elver.recipes.training import Step, train

WARM_UP_STEPS = 40


def timed_training(spec: Spec, corpus: Corpus, steps: int, device: str) -> tuple[State, float, int]:
    """The state, words a second, and the waits in the timed steps."""
    recipe = spec.recipe
    epoch = corpus.shuffled_batches(
        np.arange(len(corpus)), np.random.default_rng(0), recipe.carry_batch_scale
    )
    batches = list(islice(cycle(epoch), WARM_UP_STEPS + steps))

    def taken(chosen: list[np.ndarray]) -> Iterator[Step]:
        return (Step(corpus.collate(batch), recipe.rate) for batch in chosen)

    def watched(chosen: list[np.ndarray]) -> Iterator[Step]:
        if device != "cpu":
            torch.cuda.set_sync_debug_mode("warn")
        yield from taken(chosen)
        if device != "cpu":
            torch.cuda.set_sync_debug_mode("default")

    state = State.starting_from(spec.initial())
    state, _ = train(spec, state, taken(batches[:WARM_UP_STEPS]), 0, device, precondition=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        began = time.perf_counter()
        state, _ = train(spec, state, watched(batches[WARM_UP_STEPS:]), 1, device, precondition=True)
        seconds = time.perf_counter() - began
    words = sum(int(corpus.units[batch].sum()) - len(batch) for batch in batches[WARM_UP_STEPS:])
    return state, words / seconds, sum("synchronizing" in str(warning.message) for warning in caught)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a CoNLL-U file with trees")
    parser.add_argument("--device", default="cuda:0", help="as torch names it")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    recipe, on_gpu = find_recipe("parser"), options.device != "cpu"
    trees = list(recipe.read(options.train))
    spec = Spec.seal(recipe, recipe.design(trees), 0)
    corpus = Corpus.encode(spec, trees)
    print(f"on {torch.cuda.get_device_name(options.device) if on_gpu else 'the CPU'}")
    for precision in (None, recipe.gpu_autocast) if on_gpu else (None,):
        recipe.gpu_autocast = precision
        state, speed, waits = timed_training(spec, corpus, options.steps, options.device)
        waited = f"; the host waited {waits} times in {options.steps} steps" if on_gpu else ""
        print(f"training in {precision or torch.float32}: {speed:,.0f} words/s{waited}", flush=True)
    began = time.perf_counter()
    for _ in annotate(spec, state.average, options.train, options.device):
        pass
    print(f"parsing: {sum(len(tree.forms) for tree in trees) / (time.perf_counter() - began):,.0f} words/s")


if __name__ == "__main__":
    main()

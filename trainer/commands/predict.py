"""Uses the installed model. This module loads torch."""

from collections.abc import Iterator
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.names import CPU
from ...recipes.corpus import Corpus
from ...recipes.errors import BadData
from ...recipes.parser.annotate import annotate
from ...recipes.scoring import count_examples, score
from ..run import Run
from ..worker.data import Model
from ..worker.first_weights import load_usable_model
from ..worker.train import open_device


def _model_and_device(run: Run, on_gpu: bool) -> tuple[Model, str]:
    state = run.state()
    device = state.policy.devices[0] if on_gpu else CPU
    if on_gpu and device == CPU:
        raise Refusal("this run has no GPU; leave out --gpu")
    return load_usable_model(run.model_path(state)), open_device(device)


def parse(run: Run, path: Path, *, on_gpu: bool = False) -> Iterator[str]:
    model, device = _model_and_device(run, on_gpu)
    return annotate(model.spec, model.weights, path, device)


def evaluate(run: Run, path: Path, *, on_gpu: bool = False) -> dict[str, object]:
    model, device = _model_and_device(run, on_gpu)
    recipe = model.spec.recipe
    corpus = Corpus.encode(model.spec, list(recipe.read(path)))
    if not len(corpus):
        raise BadData(path, None, "it holds no examples")
    counts = count_examples(model.spec.bind(model.weights, device), corpus)
    return {
        "metric": recipe.metric,
        "score": score(counts, recipe.scale),
        "examples": len(corpus),
        recipe.counted[0]: int(counts[:, 0].sum()),
        **{
            name: score(counts, recipe.scale, column)
            for column, name in enumerate(recipe.counted)
            if column > 1
        },
        "weights_sha256": model.sha256,
    }

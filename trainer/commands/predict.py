"""Uses the installed model. This module loads torch."""

from collections.abc import Iterator
from pathlib import Path

from ...ledger.names import CPU
from ...recipes.corpus import Corpus
from ...recipes.counts import score
from ...recipes.parser.annotate import annotate
from ...recipes.scoring import count_examples
from ...recipes.user_code import explained
from ..files.inputs import recipe_named
from ..run import Run
from ..worker.examples import read_file
from ..worker.model import Model, load_model, recipe_of
from ..worker.train import open_device


def installed_model(run: Run) -> Model:
    state = run.state()
    return load_model(run.model_path(state), recipe_of(recipe_named(run.root, state.policy, {})))


def parse(run: Run, path: Path, device_name: str = CPU) -> Iterator[str]:
    device, model = open_device(device_name), installed_model(run)
    return annotate(model.spec, model.weights, path, device)


def score_file(run: Run, path: Path, device_name: str) -> dict[str, object]:
    with explained():
        device, model = open_device(device_name), installed_model(run)
        recipe = model.spec.recipe
        corpus = Corpus.encode(model.spec, read_file(recipe, path))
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

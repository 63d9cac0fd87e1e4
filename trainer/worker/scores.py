"""Scores a torch model on the pinned sets."""

from pathlib import Path

from ...recipes.counts import Counts
from ...recipes.scoring import count_examples
from .data import scored_corpora
from .messages import Dataset, Progress, Score, Scored, Source
from .model import Model, facts_of, load_model, recipe_of
from .steps import Report
from .trial import Scores


class Scorer(Scores[Model]):
    def __init__(self, dataset: Dataset, device: str, cache: Path) -> None:
        def count(model: Model, source: Source) -> Counts:
            corpus = scored_corpora(dataset.scored_only(), model.spec)[source]
            return count_examples(model.spec.bind(model.weights, device), corpus)

        super().__init__(dataset, device, cache, recipe_of(dataset.recipe).scale, count)


def score_job(job: Score, report: Report) -> Scored:
    model = load_model(job.weights, recipe_of(job.dataset.recipe))
    report(Progress(stage="scoring"))
    scorer = Scorer(job.dataset, "cpu", job.cache)
    weights = scorer.weights(model)
    scorer.remember()
    return Scored(weights=weights, recipe=facts_of(job.dataset.recipe))

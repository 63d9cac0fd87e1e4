"""Scores weights on the pinned sets, and remembers the counts so that a parent is scored only once."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.numpy

from ...ledger.values import Weights
from ...recipes.counts import Counts, score
from ...recipes.scoring import count_examples
from .. import disk
from .data import Model, facts_of, load_model, recipe_of, scored_corpora
from .messages import Dataset, Progress, Score, Scored, Source


class Scorer:
    """Counts are keyed by weights, data, recipe and kind of device (whose arithmetic differs)."""

    def __init__(self, dataset: Dataset, device: str, cache: Path) -> None:
        self._dataset, self._device, self._cache = dataset.scored_only(), device, cache
        self._used: dict[str, Counts] = {}
        self._stored: dict[str, Counts] = {}
        with suppress(OSError):
            # The cache is not synced, so it carries a hash that shows whether it is whole.
            stored = cache.read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                self._stored = safetensors.numpy.load(stored[32:])

    def counts(self, model: Model, source: Source) -> Counts:
        key = f"{model.sha256}/{source.sha256}/{self._dataset.recipe.sha256}/{self._device}"
        if key not in self._stored:
            corpus = scored_corpora(self._dataset, model.spec)[source]
            self._stored[key] = count_examples(model.spec.bind(model.weights, self._device), corpus)
        self._used[key] = self._stored[key]
        return self._used[key]

    def dev_scores(self, model: Model) -> tuple[float, ...]:
        return tuple(
            score(self.counts(model, source), model.spec.recipe.scale) for source in self._dataset.dev
        )

    def heldout_score(self, model: Model) -> float | None:
        source = self._dataset.heldout
        return score(self.counts(model, source), model.spec.recipe.scale) if source else None

    def weights(self, model: Model) -> Weights:
        return Weights(sha256=model.sha256, scores=self.dev_scores(model), heldout=self.heldout_score(model))

    def remember(self) -> None:
        """Keep what this job used, which is all that the next can need."""
        data = safetensors.numpy.save(self._used)
        disk.put_unsynced(self._cache, hashlib.sha256(data).digest() + data)


def score_job(job: Score, report: Callable[[Progress], None]) -> Scored:
    model = load_model(job.weights, recipe_of(job.dataset.recipe))
    report(Progress(stage="scoring"))
    scorer = Scorer(job.dataset, "cpu", job.cache)
    weights = scorer.weights(model)
    scorer.remember()
    return Scored(weights=weights, recipe=facts_of(job.dataset.recipe))

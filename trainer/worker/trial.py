"""Compares a candidate with its parent, and remembers the counts so that a parent is scored only once.

This module loads without torch.
"""

import hashlib
import site
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Generic, Protocol, TypeVar

import safetensors.numpy

from ...ledger.values import Effort, Trial, Weights
from ...recipes.counts import Counts, paired_noise, score
from ...recipes.finding import is_watched
from ..files import disk
from ..gates import Hold, judge
from .messages import Dataset, Source, Train, Trained


def packages_sha256(folders: Iterable[str | Path]) -> str:
    """Of the names and versions of what is installed there."""
    names = sorted(path.name for folder in folders for path in Path(folder).glob("*.dist-info"))
    return hashlib.sha256(repr(names).encode()).hexdigest()


# Taken on import, since a server goes on with the code that it has loaded.
_PACKAGES = packages_sha256([*site.getsitepackages(), site.getusersitepackages()])


class Hashed(Protocol):
    @property
    def sha256(self) -> str: ...


Model = TypeVar("Model", bound=Hashed)


class Scores(Generic[Model]):
    """Counts are keyed by all that can change them: weights, data, recipe, kind of device and packages."""

    def __init__(
        self,
        dataset: Dataset,
        device: str,
        cache: Path,
        scale: float,
        count: Callable[[Model, Source], Counts],
    ) -> None:
        self._dataset, self._device, self._cache = dataset, device, cache
        self._scale, self._count = scale, count
        self._used: dict[str, Counts] = {}
        self._stored: dict[str, Counts] = {}
        self._fresh: set[str] = set()
        with suppress(OSError):
            # The cache is not synced, so it carries a hash that shows whether it is whole.
            stored = cache.read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                self._stored = safetensors.numpy.load(stored[32:])

    def counts(self, model: Model, source: Source) -> Counts:
        key = f"{model.sha256}/{source.sha256}/{self._dataset.recipe.sha256}/{self._device}/{_PACKAGES}"
        if key not in self._stored:
            self._stored[key] = self._count(model, source)
            self._fresh.add(key)
        self._used[key] = self._stored[key]
        return self._used[key]

    def dev_scores(self, model: Model) -> tuple[float, ...]:
        return tuple(score(self.counts(model, source), self._scale) for source in self._dataset.dev)

    def heldout_score(self, model: Model) -> float | None:
        source = self._dataset.heldout
        return score(self.counts(model, source), self._scale) if source else None

    def weights(self, model: Model) -> Weights:
        return Weights(sha256=model.sha256, scores=self.dev_scores(model), heldout=self.heldout_score(model))

    def remember(self) -> None:
        """Keep what this job used, which is all that the next can need."""
        data = safetensors.numpy.save(self._used)
        disk.put_unsynced(self._cache, hashlib.sha256(data).digest() + data)

    def compare(
        self,
        job: Train,
        parent: Model,
        candidate: Model,
        effort: Effort,
        *,
        device: str,
        resumed: Source | None,
        leased_at: float,
        extension: str | None = None,
        news_left: int = 0,
    ) -> Trained:
        def measure() -> Trial:
            return Trial(
                generation_sha256=job.generation_sha256,
                actual_parent_sha256=parent.sha256,
                candidate_sha256=candidate.sha256,
                resumed_state_sha256=resumed and resumed.sha256,
                device=device,
                before=self.dev_scores(parent),
                after=self.dev_scores(candidate),
                noise=tuple(
                    paired_noise(self.counts(parent, source), self.counts(candidate, source), self._scale)
                    for source in self._dataset.dev
                ),
                effort=effort,
                extension=extension,
                news_left=news_left,
            )

        trial = measure()
        # Code that Elver does not watch may score differently now, so only a hold rests on remembered counts.
        if not (is_watched(job.dataset.recipe.reference) or isinstance(judge(job.gates, trial), Hold)):
            self._stored = {key: self._stored[key] for key in self._fresh}
            trial = measure()
        # The held-out set is scored only for what will be installed, after the gates have spoken.
        heldout = self.heldout_score(candidate) if judge(job.gates, trial) is None else None
        self.remember()
        effort = effort.but(leased_seconds=monotonic() - leased_at)
        return Trained(trial=trial.but(effort=effort), heldout=heldout)

"""The facts that events are made of."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

MAX_SEED = 2**63 - 1
# Scores are ratios of counts; this only absorbs the rounding of floats.
ROUNDING = 1e-9
_NOTHING_ELSE = {"__pydantic_extra__": None, "__pydantic_private__": None}

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Scores = Annotated[tuple[float, ...], Field(min_length=1)]
"""One figure for each dev set, in the config's order."""


class Value(BaseModel):
    # NaN passes a naive gate. One that skipped validation is written as it is, so that reading refuses it;
    # by default it would become null, which an optional field accepts.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ser_json_inf_nan="constants", defer_build=True
    )

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> Self:
        """From all of its fields, unchecked, as unpickling makes it: `model_construct` is slow."""
        value = cls.__new__(cls)
        value.__setstate__({"__dict__": fields, "__pydantic_fields_set__": set(fields), **_NOTHING_ELSE})
        return value


class Metric(Value):
    name: str
    higher_is_better: bool
    tolerance: float = Field(ge=0)

    def gain(self, before: float, after: float) -> float:
        return after - before if self.higher_is_better else before - after

    def reaches(self, floor: float, score: float) -> bool:
        return self.gain(floor, score) >= -ROUNDING

    def floor_under(self, score: float) -> float:
        return score - self.tolerance if self.higher_is_better else score + self.tolerance

    @property
    def decimals(self) -> int:
        """Enough to show a tenth of the tolerance."""
        return min(max(2, 1 - math.floor(math.log10(self.tolerance))), 9) if self.tolerance else 4


class RecipeFacts(Value):
    """What a recipe declares, logged so that the controller needs no torch to know it."""

    metric: Metric
    rate: float = Field(gt=0)
    fit_epochs: int = Field(ge=1)
    carry_batch_scale: int = Field(default=1, ge=1)
    sources: dict[str, Digest] = {}
    """The user's source files that the recipe is made of, by their path from the recipe's folder."""


class Pins(Value):
    """The hashes of the files that are scored and never trained on."""

    dev: tuple[Digest, ...]
    heldout: Digest | None


class Weights(Value):
    sha256: Digest
    scores: Scores
    heldout: float | None = None


class Case(Value):
    """The urgent case at the head of the priority queue."""

    id: str = Field(min_length=1, max_length=200)
    reviewed: bool
    revision: int = 0
    """Changes when the annotation is replaced, so that a receipt for the old one does not close the case."""


class Receipt(Value):
    """How the round for a priority case ended."""

    case: str
    round: int
    outcome: Literal["installed", "held", "rejected"]
    candidate_sha256: Digest
    revision: int = 0


class Exported(Value):
    """A snapshot of what a `TrainingData` exported, and the generation that it gave for it."""

    sha256: Digest
    generation: str
    case: str | None


class Reading(Value):
    """One look at one device. `cause` stays the same while `detail` quotes the figures."""

    device: str
    verdict: Literal["idle", "busy", "unknown"]
    cause: str = ""
    detail: str = ""
    utilization: float | None = None
    used_bytes: int | None = None
    idle_seconds: float = 0


class Experiment(Value):
    """`epochs` passes, each over a sample of `fraction` of the data, stopping at `seconds`."""

    plan: Literal["restart", "carry", "fit"]
    seed: Seed
    fraction: float = Field(gt=0, le=1)
    epochs: int = Field(ge=1)
    rate: float = Field(gt=0)
    seconds: float | None
    batch_scale: int = Field(default=1, ge=1)


class WorkingState(Value):
    """The training state that `carry` saved in a round's folder."""

    round: int
    sha256: Digest


class Effort(Value):
    steps: int
    examples: int
    units: int
    loss: float
    step_seconds: float
    leased_seconds: float


class Trial(Value):
    """A candidate, and its comparison with the weights that were live when training began."""

    generation_sha256: Digest
    actual_parent_sha256: Digest
    candidate_sha256: Digest
    resumed_state_sha256: Digest | None
    device: str
    before: Scores
    after: Scores
    noise: Scores
    effort: Effort
    news_left: int = 0
    """New examples that have not had all their extra visits yet."""
    extension: str | None = None
    """What the candidate's spec has that its parent's lacks."""

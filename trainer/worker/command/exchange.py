"""The requests that a command reads and the results that it writes. docs/command-recipe.md describes them."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ....ledger.values import Value
from ....recipes.counts import Counts

MAX_RESULT_BYTES = 100_000_000
# Far beyond any score, and their squares still add up to a finite noise.
LARGEST_NUMBER = 1e100


class _Request(Value):
    version: Literal[1] = 1
    device: Literal["cpu", "cuda"] = "cpu"
    result: Path


class StartRequest(_Request):
    task: Literal["start"] = "start"
    seed: int
    data: list[Path]
    checkpoint: Path


class TrainRequest(_Request):
    task: Literal["train"] = "train"
    parent: Path
    state: Path | None
    data: list[Path]
    urgent: list[Path]
    plan: str
    seed: int
    rate: float
    fraction: float
    epochs: int
    seconds: float | None
    gpu_memory_gb: float | None
    candidate: Path
    new_state: Path | None
    early_state: Path | None


class ScoreRequest(_Request):
    task: Literal["score"] = "score"
    checkpoint: Path
    data: Path


Request = StartRequest | TrainRequest | ScoreRequest


class InvalidResult(Exception):
    """The message continues "the command ..."."""


class Result(BaseModel):
    # Other keys are the trainer's own business.
    model_config = ConfigDict(frozen=True, extra="ignore")


Count = Annotated[int, Field(ge=0, lt=2**63)]


class TrainResult(Result):
    loss: float | None
    """JavaScript, Rust and others write NaN as null."""
    steps: Annotated[Count, Field(ge=1)]
    device: str = Field(max_length=100)
    examples: Count = 0

    @property
    def finite_loss(self) -> float | None:
        return self.loss if self.loss is not None and math.isfinite(self.loss) else None


class ScoreResult(Result):
    scores: list[float | None] = Field(min_length=1)
    sizes: list[float] | None = None

    def counts(self) -> Counts:
        scores = np.array(self.scores, dtype=np.float64)
        sizes = np.ones_like(scores) if self.sizes is None else np.array(self.sizes, dtype=np.float64)
        if len(sizes) != len(scores):
            raise InvalidResult(f"gave {len(scores)} scores and {len(sizes)} sizes")
        if not (usable := np.abs(scores) < LARGEST_NUMBER).all():
            raise InvalidResult(f"gave example {usable.argmin() + 1} a score that is not finite")
        if not (sizes.min() >= 0 and 1 / LARGEST_NUMBER < sizes.sum() < LARGEST_NUMBER):
            raise InvalidResult("gave sizes that are negative, not finite, or all 0")
        return np.stack([sizes, scores], 1)


Expected = TypeVar("Expected", bound=Result)


def read_result(path: Path, kind: type[Expected]) -> Expected:
    if not path.is_file():
        raise InvalidResult('exited with status 0, but wrote no file at the request\'s "result"')
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise InvalidResult(f"wrote a result of more than the limit of {MAX_RESULT_BYTES:,} bytes")
    try:
        found: Any = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidResult(f"wrote a result that is not JSON ({error})") from None
    if not isinstance(found, dict):
        raise InvalidResult("wrote a result that is not a JSON object")
    try:
        return kind.model_validate(found)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = "is missing" if first["type"] == "missing" else f"is wrong: {first['msg'].lower()}"
        raise InvalidResult(f'wrote a result whose "{place}" {problem}') from None

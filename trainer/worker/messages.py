"""What the controller and a worker say to each other."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...ledger.events import FailureReason
from ...ledger.policy import Policy
from ...ledger.values import Digest, Experiment, Trial, Value, Weights
from ..gates import Gates

MAX_MESSAGE_BYTES = 200_000

Stage = Literal["waiting", "loading", "training", "scoring"]


class Source(Value):
    """A file that must have this hash. Errors name its `origin`, since `path` may be a snapshot."""

    path: Path
    origin: Path
    sha256: Digest


class Dataset(Value):
    recipe: str
    train: tuple[Source, ...]
    dev: tuple[Source, ...]
    heldout: Source | None

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


class Budgets(Value):
    """Seconds that a worker may stay silent in each stage."""

    loading: float
    training: float
    scoring: float

    @classmethod
    def of(cls, policy: Policy) -> "Budgets":
        return cls(loading=policy.load_seconds, training=policy.step_seconds, scoring=policy.score_seconds)

    def seconds(self, stage: Stage) -> float:
        return self.loading if stage == "waiting" else getattr(self, stage)


class _Job(Value):
    dataset: Dataset
    weights: Path
    budgets: Budgets


class Prepare(_Job):
    """Read and encode the data, and keep it for later jobs."""

    kind: Literal["prepare"] = "prepare"


class Score(_Job):
    kind: Literal["score"] = "score"
    cache: Path


class Train(_Job):
    """Train from `weights` or `resume`, and leave a candidate in `folder`."""

    kind: Literal["train"] = "train"
    generation_sha256: Digest
    proposed_parent_sha256: Digest
    resume: Source | None
    folder: Path
    cache: Path
    experiment: Experiment
    gates: Gates
    device: str
    lease: Path | None
    """None when the caller holds it already."""
    checkpoint_seconds: float
    gpu_memory_gb: float | None
    low_priority: bool


class Forked(Value):
    kind: Literal["forked"] = "forked"
    pid: int


class Progress(Value):
    kind: Literal["progress"] = "progress"
    stage: Stage
    share_done: float = 0


class GpuMemory(Value):
    kind: Literal["gpu_memory"] = "gpu_memory"
    reserved_bytes: int


class Exited(Value):
    kind: Literal["exited"] = "exited"
    status: int


class Ready(Value):
    kind: Literal["ready"] = "ready"
    examples: int
    batches: int
    left_out: int
    too_long: int


class Scored(Value):
    kind: Literal["scored"] = "scored"
    weights: Weights


class Trained(Value):
    kind: Literal["trained"] = "trained"
    trial: Trial
    heldout: float | None


class LeaseTaken(Value):
    kind: Literal["lease_taken"] = "lease_taken"


class Failure(Value):
    kind: Literal["failure"] = "failure"
    reason: FailureReason
    detail: str


Job = Prepare | Score | Train
Result = Ready | Scored | Trained | LeaseTaken | Failure
Reply = Forked | Progress | GpuMemory | Exited | Result


class Envelope(Value):
    message: Annotated[Job | Reply, Field(discriminator="kind")]


def pack(message: Job | Reply) -> bytes:
    return Envelope(message=message).model_dump_json().encode()


def unpack(data: bytes) -> Job | Reply:
    return Envelope.model_validate_json(data).message

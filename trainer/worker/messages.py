"""What the controller and a worker say to each other."""

import hashlib
import socket
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from ...ledger.events import FailureReason
from ...ledger.policy import Policy
from ...ledger.values import Digest, Experiment, Exported, RecipeFacts, Trial, Value, Weights
from ..data.interface import ExportedFile
from ..gates import Gates

MAX_MESSAGE_BYTES = 200_000
MANIFEST_FILE = ".manifest.json"

Stage = Literal["waiting", "loading", "training", "scoring"]


class Source(Value):
    """A file that must have this hash. Errors name its `origin`, since `path` may be a snapshot."""

    path: Path
    origin: Path
    sha256: Digest


class Manifest(Value):
    """What a snapshot of an export holds."""

    files: tuple[ExportedFile, ...]
    withdrawn: tuple[int, ...]
    hashes: dict[str, Digest]


class RecipeName(Value):
    reference: str
    options: dict[str, JsonValue]
    sources: dict[str, Digest]
    """As the controller last saw them. A server that has loaded other sources is replaced."""

    @property
    def sha256(self) -> str:
        """Of all that decides how the recipe scores."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class Dataset(Value):
    recipe: RecipeName
    root: Path
    """Where relative paths in the recipe's options start."""
    dev: tuple[Source, ...]
    heldout: Source | None
    train: tuple[Source, ...] = ()
    export: Source | None = None
    """Its manifest."""
    witnesses: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def scored(self) -> tuple[Source, ...]:
        return (*self.dev, *filter(None, [self.heldout]))

    def scored_only(self) -> "Dataset":
        return self.but(train=(), export=None, witnesses=())

    def with_training(
        self, store: Path, train: tuple[Source, ...], export: Exported | None, witnesses: list[str]
    ) -> "Dataset":
        path = store / export.sha256 / MANIFEST_FILE if export else store
        manifest = Source(path=path, origin=path, sha256=export.sha256) if export else None
        return self.but(train=train, export=manifest, witnesses=tuple(witnesses))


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
    listings: Path
    """The folder in which to leave the generation's listing."""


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
    """None when the caller holds it already, or a scheduler has allocated the device."""
    trained_listing: Path | None = None
    """The listing of the generation that the parent was trained on."""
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
    generation_sha256: Digest
    examples: int
    batches: int
    left_out: int = 0
    too_long: int = 0
    silver_refused: int = 0
    silver_words_corrected: int = 0


class Scored(Value):
    kind: Literal["scored"] = "scored"
    weights: Weights
    recipe: RecipeFacts


class FirstWeights(Value):
    """What `init` learns. It is no message: `init` does the job in its own process."""

    weights: Weights
    recipe: RecipeFacts
    data: Ready
    listing: bytes
    load_seconds: float
    score_seconds: float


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


def send_job(control: socket.socket, job: Job, descriptors: list[int]) -> None:
    """A job that names many files outgrows one packet. The descriptors mark the last."""
    data = pack(job)
    while len(data) > MAX_MESSAGE_BYTES:
        control.send(data[:MAX_MESSAGE_BYTES])
        data = data[MAX_MESSAGE_BYTES:]
    socket.send_fds(control, [data], descriptors)


def receive_job(control: socket.socket) -> tuple[Job, list[int]] | None:
    """None once the controller has gone."""
    data, descriptors = b"", list[int]()
    while not descriptors:
        packet, descriptors, _, _ = socket.recv_fds(control, MAX_MESSAGE_BYTES, 2)
        if not packet:
            return None
        data += packet
    job = unpack(data)
    assert isinstance(job, Job)
    return job, descriptors

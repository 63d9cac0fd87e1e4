"""Every kind of event. `projections/lifecycle.py` says which may follow which.

An *attempt* is a round, a fit, a rollback or an approval: it is reserved, and then ends exactly once.
"""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from .policy import Policy
from .values import (
    Case,
    Digest,
    Experiment,
    Exported,
    Pins,
    Reading,
    Receipt,
    RecipeFacts,
    Seed,
    Trial,
    Value,
    Weights,
    WorkingState,
)

Choice = Literal["abandon", "finish", "installed"]
Condition = Literal["idle", "busy", "unknown", "storage", "blocked", "clear", "marker", "hours"]
Hook = Literal["on_install", "on_pause"]
OldOutcome = Literal["installed", "rejected", "deferred", "below_threshold", "failed", "uncertain"]
StopReason = Literal["done", "error", "marker", "signal"]
PreemptionReason = Literal["busy", "hours", "pause", "scheduler", "signal", "stop", "unknown", "wanted"]
FailureReason = Literal[
    "bad_candidate",
    "bad_input",
    "crashed",
    "disk_full",
    "diverged",
    "folder_exists",
    "job_lost",
    "out_of_memory",
    "overran",
    "parent_changed",
    "wrong_device",
]


class Configuration(Value):
    config: dict[str, JsonValue]
    config_sha256: Digest
    policy: Policy
    pins: Pins
    weights: Weights
    floor: float


class Snapshot(Value):
    generation_sha256: Digest
    files: tuple[Digest, ...] = ()
    export: Exported | None = None
    hint_sha256: Digest | None = None
    """What polling the data shows for as long as this snapshot is current."""


class RunCreated(Configuration, Snapshot):
    """The first event: the settings, and the weights that the run starts from."""

    kind: Literal["run_created"] = "run_created"
    run_id: str
    recipe: RecipeFacts


class Reconfigured(Configuration):
    """An edited config was adopted."""

    kind: Literal["reconfigured"] = "reconfigured"
    user: str
    recipe: RecipeFacts | None = None
    """Null if the recipe is as it was."""


class RecipeChanged(Value):
    """The recipe's source was edited. The installed weights were scored again with it."""

    kind: Literal["recipe_changed"] = "recipe_changed"
    recipe: RecipeFacts
    weights: Weights


class ControllerStarted(Value):
    """A controller took charge of the run."""

    kind: Literal["controller_started"] = "controller_started"
    pid: int
    host: str


class ControllerStopped(Value):
    """A controller ended in good order."""

    kind: Literal["controller_stopped"] = "controller_stopped"
    reason: StopReason


class ClockJumped(Value):
    """The wall clock moved by `seconds`; running waits move with it."""

    kind: Literal["clock_jumped"] = "clock_jumped"
    seconds: float


class Observed(Value):
    """What the controller sees has changed."""

    kind: Literal["observed"] = "observed"
    condition: Condition
    cause: str
    detail: str


class ObservedAgain(Value):
    """The last observation was made `count` more times."""

    kind: Literal["observed_again"] = "observed_again"
    count: int = Field(ge=1)


class RoundReserved(Value):
    """A round's index, seed and plan are fixed, with the reading that admitted it."""

    kind: Literal["round_reserved"] = "round_reserved"
    round: int
    proposed_parent_sha256: Digest
    config_sha256: Digest
    experiment: Experiment
    state_sha256: Digest | None
    reading: Reading
    case: Case | None = None


class FitReserved(Value):
    """Foreground training begins."""

    kind: Literal["fit_reserved"] = "fit_reserved"
    fit: int
    proposed_parent_sha256: Digest
    config_sha256: Digest
    experiment: Experiment
    device: str
    user: str


class RollbackReserved(Value):
    """An operator asked for earlier weights. The parent is null if the live file is gone."""

    kind: Literal["rollback_reserved"] = "rollback_reserved"
    proposed_parent_sha256: Digest | None
    target_sha256: Digest
    user: str


class ApprovalReserved(Value):
    """An operator approved the waiting candidate."""

    kind: Literal["approval_reserved"] = "approval_reserved"
    proposed_parent_sha256: Digest
    target_sha256: Digest
    candidate_round: int | None
    user: str
    note: str


class ApprovalDeclined(Value):
    """An operator turned the waiting candidate down."""

    kind: Literal["approval_declined"] = "approval_declined"
    candidate_sha256: Digest
    user: str
    note: str


class WorkerStarted(Snapshot):
    """The job is about to be handed to a worker, with this snapshot of the data."""

    kind: Literal["worker_started"] = "worker_started"
    examples: int
    left_out: int
    too_long: int
    silver_refused: int = 0
    silver_words_corrected: int = 0


class JobSubmitted(Value):
    """A scheduler took the round as a job."""

    kind: Literal["job_submitted"] = "job_submitted"
    job_id: str


class JobStarted(Value):
    """The round's job left the queue."""

    kind: Literal["job_started"] = "job_started"
    queue_seconds: float = Field(ge=0)
    node: str


class InstallIntended(Value):
    """Weights are staged beside the live file and are about to replace it."""

    kind: Literal["install_intended"] = "install_intended"
    parent_sha256: Digest | None
    weights: Weights
    trial: Trial | None
    working: WorkingState | None


class Ending(Value):
    round: int | None
    wall_seconds: float = Field(ge=0)
    working: WorkingState | None = None


class Installed(Ending):
    """The candidate passed the gates and is live."""

    kind: Literal["installed"] = "installed"
    trial: Trial
    weights: Weights


class RolledBack(Ending):
    """Earlier weights are live again."""

    kind: Literal["rolled_back"] = "rolled_back"
    weights: Weights


class Rejected(Ending):
    """The candidate failed a quality gate."""

    kind: Literal["rejected"] = "rejected"
    reason: Literal["first_dev_loss", "later_dev_loss", "below_floor"]
    detail: str
    trial: Trial
    progress: bool


class Held(Ending):
    """The candidate is harmless, but not yet proven better, at the floor, or approved."""

    kind: Literal["held"] = "held"
    reason: Literal["unproven", "below_floor", "awaiting_approval"]
    detail: str
    trial: Trial
    progress: bool
    heldout: float | None = None


class Deferred(Ending):
    """Nothing was trained, because someone else took the lease first or a priority case awaits review."""

    kind: Literal["deferred"] = "deferred"
    reason: Literal["lease_lost", "awaiting_review"]
    detail: str


class BelowThreshold(Ending):
    """Nothing was trained, because too little data is new."""

    kind: Literal["below_threshold"] = "below_threshold"
    reason: Literal["too_little_new_data"]
    detail: str


class Failed(Ending):
    """A resource or a check failed. The folder stays as evidence."""

    kind: Literal["failed"] = "failed"
    reason: FailureReason
    detail: str


class Preempted(Ending):
    """The worker was ended to give the device back."""

    kind: Literal["preempted"] = "preempted"
    reason: PreemptionReason
    detail: str


class Abandoned(Ending):
    """The attempt was lost with the process that ran it, and installed nothing."""

    kind: Literal["abandoned"] = "abandoned"
    reason: Literal["controller_lost", "operator"]
    detail: str


class FoundUncertain(Value):
    """The open attempt cannot be closed without an operator."""

    kind: Literal["found_uncertain"] = "found_uncertain"
    detail: str


class Resolved(Value):
    """An operator chose how the uncertain attempt ends."""

    kind: Literal["resolved"] = "resolved"
    choice: Choice
    user: str
    note: str


class FolderReleased(Value):
    """An operator handed a failed round's folder to retention."""

    kind: Literal["folder_released"] = "folder_released"
    round: int
    user: str
    note: str


class FloorMoved(Value):
    """The floor rose with the installed score, or followed a rollback down."""

    kind: Literal["floor_moved"] = "floor_moved"
    floor: float


class WeightsAdopted(Value):
    """Someone else replaced the live weights. They were scored, and a copy is pinned."""

    kind: Literal["weights_adopted"] = "weights_adopted"
    weights: Weights


class WeightsPinned(Value):
    """An operator pinned or unpinned kept weights."""

    kind: Literal["weights_pinned"] = "weights_pinned"
    sha256: Digest
    pinned: bool
    user: str


class DataChanged(Snapshot):
    """The supervision in the training data changed, which ends a plateau."""

    kind: Literal["data_changed"] = "data_changed"


class PriorityChanged(Value):
    """Another case leads the priority queue, the case was reviewed, or the queue is empty."""

    kind: Literal["priority_changed"] = "priority_changed"
    case: Case | None


class Acknowledged(Value):
    """The data source has durably taken note of how a priority case ended."""

    kind: Literal["acknowledged"] = "acknowledged"
    receipt: Receipt


class AcknowledgementFailed(Value):
    """The data source did not take note. The run pauses, and the case is not trained again."""

    kind: Literal["acknowledgement_failed"] = "acknowledgement_failed"
    receipt: Receipt
    detail: str


class HookRan(Value):
    """A configured command was run. Its failure changes nothing else."""

    kind: Literal["hook_ran"] = "hook_ran"
    hook: Hook
    ok: bool
    detail: str


class PruneIntended(Value):
    """These paths, relative to the run folder, are about to be deleted."""

    kind: Literal["prune_intended"] = "prune_intended"
    paths: tuple[str, ...] = Field(min_length=1)


class Pruned(Value):
    """The intended paths are gone, except any that had become unsafe to delete."""

    kind: Literal["pruned"] = "pruned"
    spared: tuple[str, ...] = ()


class MarkerSet(Value):
    """An operator's command wrote a PAUSE or STOP file."""

    kind: Literal["marker_set"] = "marker_set"
    marker: Literal["PAUSE", "STOP"]
    user: str
    note: str


class PausedUntil(Value):
    """An operator paused the run for a time."""

    kind: Literal["paused_until"] = "paused_until"
    until: float
    user: str
    note: str


class Resumed(Value):
    """A pause was lifted: by an operator, or by the controller when `user` is null."""

    kind: Literal["resumed"] = "resumed"
    user: str | None


class OldRound(Value):
    """What Mova Eel's files say of a round. Whatever they do not say is null."""

    round: int = Field(ge=0)
    detail: str = ""
    reason: str | None = None
    seed: Seed | None = None
    fraction: float | None = None
    epochs: int | None = None
    rate: float | None = None
    reserved_unix: float | None = None
    wall_seconds: float | None = None
    reject_streak: int | None = None
    floor: float | None = None
    priority_case: str | None = None
    config_sha256: Digest | None = None
    generation_sha256: Digest | None = None
    proposed_parent_sha256: Digest | None = None
    actual_parent_sha256: Digest | None = None
    candidate_sha256: Digest | None = None
    installed_sha256: Digest | None = None


class RoundImported(OldRound):
    """A round of Mova Eel's, with whatever evidence its files hold."""

    kind: Literal["round_imported"] = "round_imported"
    outcome: OldOutcome


class OpenRoundImported(OldRound):
    """Mova Eel's last round has no recorded ending. The run pauses until an operator resolves it."""

    kind: Literal["open_round_imported"] = "open_round_imported"


class RunImported(Value):
    """Where the imported rounds came from. The counter, seeds and streak go on from there."""

    kind: Literal["run_imported"] = "run_imported"
    source: str
    config_sha256: Digest | None
    next_round: int = Field(ge=0)
    last_seed: int
    reject_streak: int = Field(ge=0)
    cooldown_until: float
    user: str


Reservation = RoundReserved | FitReserved | RollbackReserved | ApprovalReserved | OpenRoundImported
Terminal = (
    Installed | RolledBack | Rejected | Held | Deferred | BelowThreshold | Failed | Preempted | Abandoned
)
Event = Annotated[
    RunCreated
    | Reconfigured
    | RecipeChanged
    | ControllerStarted
    | ControllerStopped
    | ClockJumped
    | Observed
    | ObservedAgain
    | Reservation
    | ApprovalDeclined
    | WorkerStarted
    | JobSubmitted
    | JobStarted
    | InstallIntended
    | Terminal
    | FoundUncertain
    | Resolved
    | FolderReleased
    | FloorMoved
    | WeightsAdopted
    | WeightsPinned
    | DataChanged
    | PriorityChanged
    | Acknowledged
    | AcknowledgementFailed
    | HookRan
    | PruneIntended
    | Pruned
    | MarkerSet
    | PausedUntil
    | Resumed
    | RoundImported
    | RunImported,
    Field(discriminator="kind"),
]

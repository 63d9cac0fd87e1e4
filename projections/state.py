"""What the log adds up to. Nothing else remembers any of this."""

from typing import Annotated, Literal

from pydantic import Field

from ..ledger.events import (
    Choice,
    Hook,
    InstallIntended,
    JobStarted,
    Observed,
    Reservation,
    StopReason,
    WorkerStarted,
)
from ..ledger.policy import Policy
from ..ledger.values import (
    Case,
    Experiment,
    Exported,
    Pins,
    Receipt,
    RecipeFacts,
    Scores,
    Trial,
    Value,
    Weights,
    WorkingState,
)

Phase = Literal["settled", "reserved", "working", "installing", "uncertain", "resolved", "pruning"]


class Attempt(Value):
    """The round, fit, rollback or approval that has not ended yet."""

    reservation: Annotated[Reservation, Field(discriminator="kind")]
    at: float
    seq: int
    worker: WorkerStarted | None = None
    job_id: str | None = None
    job_started: JobStarted | None = None
    intent: InstallIntended | None = None
    uncertainty: str | None = None
    choice: Choice | None = None

    @property
    def round(self) -> int | None:
        reservation = self.reservation
        if reservation.kind == "round_reserved" or reservation.kind == "open_round_imported":
            return reservation.round
        return None

    @property
    def is_imported(self) -> bool:
        return self.reservation.kind == "open_round_imported"

    @property
    def name(self) -> str:
        if self.round is not None:
            return f"round {self.round}"
        return f"the {self.reservation.kind.removesuffix('_reserved')}"


class Pause(Value):
    cause: Literal["failed", "disk_full", "abandoned", "diverged", "rollback", "acknowledgement"]
    detail: str


class Pace(Value):
    """Counter, streaks and cooldown."""

    next_round: int = 0
    next_fit: int = 0
    last_seed: int = -1
    reject_streak: int = 0
    abandoned_streak: int = 0
    diverged_streak: int = 0
    disk_full_streak: int = 0
    displaced_streak: int = 0
    skipped_streak: int = 0
    last_preempted_round: int | None = None
    cooldown_until: float = 0
    paused_until: float | None = None
    pause: Pause | None = None


class Learning(Value):
    """How `carry` has fared since it last started from the installed weights."""

    working: WorkingState | None = None
    last_experiment: Experiment | None = None
    last_outcome: str | None = None
    best: Scores | None = None
    scored_rounds: int = 0
    stale_rounds: int = 0


class Holdings(Value):
    """What is on disk, as paths relative to the run folder, oldest first."""

    rounds: tuple[str, ...] = ()
    fits: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    snapshots: tuple[str, ...] = ()
    snapshots_in_use: int = 0
    pinned: tuple[str, ...] = ()
    failed_rounds: tuple[int, ...] = ()
    pruning: tuple[str, ...] = ()


class Data(Value):
    """The current data, what the installed weights have seen, and the priority work."""

    generation_sha256: str
    trained_generation_sha256: str
    hint_sha256: str | None = None
    export: Exported | None = None
    case: Case | None = None
    unacknowledged: Receipt | None = None


class Candidate(Value):
    """It passed the gates, and waits for approval."""

    round: int | None
    folder: str
    trial: Trial
    heldout: float | None


class Tally(Value):
    """The rounds that have a summary. An imported history may have gaps."""

    count: int = 0
    first: int | None = None
    last: int | None = None


class Imported(Value):
    """The run of Mova Eel's whose history this one continues."""

    source: str
    config_sha256: str | None


class State(Value):
    seq: int
    at: float
    phase: Phase = "settled"

    run_id: str
    config_sha256: str
    policy: Policy
    recipe: RecipeFacts
    pins: Pins
    data: Data

    installed: Weights
    previous_sha256: str | None = None
    floor: float

    attempt: Attempt | None = None
    awaiting_approval: Candidate | None = None
    hooks_due: tuple[Hook, ...] = ()
    pace: Pace = Field(default_factory=Pace)
    learning: Learning = Field(default_factory=Learning)
    holdings: Holdings = Field(default_factory=Holdings)
    tally: Tally = Field(default_factory=Tally)
    imported: Imported | None = None
    observation: Observed | None = None
    controller: Literal["never", "started"] | StopReason = "never"

    @property
    def on_plateau(self) -> bool:
        return self.policy.plan == "carry" and self.learning.stale_rounds >= self.policy.patience

    @property
    def paused(self) -> bool:
        """By anything but the hours, which are routine."""
        seen, pace = self.observation, self.pace
        held_up = seen and seen.condition in ("storage", "blocked", "marker")
        return bool(held_up or pace.pause or pace.paused_until or self.phase == "uncertain")

    @property
    def below_floor(self) -> bool:
        return not self.recipe.metric.reaches(self.floor, self.installed.scores[0])

    @property
    def open_attempt(self) -> Attempt:
        assert self.attempt, "no attempt is open"
        return self.attempt

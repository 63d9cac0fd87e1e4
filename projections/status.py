"""The run in one document, for people and scripts."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from ..ledger.values import Value
from .pace import STREAK_LIMIT
from .state import State

StateName = Literal[
    "waiting_for_gpu",
    "round_active",
    "yielding",
    "backing_off",
    "waiting_for_review",
    "paused",
    "stopped",
    "busy",
]


class Status(Value):
    kind: Literal["mova_eel"] = "mova_eel"
    config_sha256: str
    state: StateName
    detail: str
    round: int | None
    heartbeat_unix: int
    controller_alive: bool
    needs_operator: bool
    next_round: int
    reject_streak: int
    cooldown_until_unix: float
    installed_sha256: str
    metric: str
    dev_scores: tuple[float, ...]
    heldout_score: float | None
    floor: float
    below_floor: bool
    generation_sha256: str
    priority_case: str | None
    awaiting_approval_sha256: str | None
    job_id: str | None
    plan: str
    devices: list[str]
    seq: int


def status_of(
    state: State, markers: Mapping[str, str], heartbeat_unix: int, controller_alive: bool
) -> Status:
    """`markers` maps PAUSE and STOP to the file that asks for each."""
    name, detail = _activity(state, markers)
    if state.below_floor and state.policy.plan == "carry":
        detail += f"; improving candidates are held until one reaches the floor of {state.floor:g}"
    if waiting := state.awaiting_approval:
        detail += f"; candidate {waiting.trial.candidate_sha256[:12]} waits for `elver approve RUN`"
    if not controller_alive and (state.controller == "started" or name == "round_active"):
        detail += "; no controller is running, and `elver run RUN` starts one"
    last_round = state.pace.next_round - 1 if state.pace.next_round else None
    return Status(
        config_sha256=state.config_sha256,
        state=name,
        detail=detail,
        round=state.attempt.round if state.attempt else last_round,
        heartbeat_unix=heartbeat_unix,
        controller_alive=controller_alive,
        needs_operator=operator_needed(state) is not None,
        next_round=state.pace.next_round,
        reject_streak=state.pace.reject_streak,
        cooldown_until_unix=state.pace.cooldown_until,
        installed_sha256=state.installed.sha256,
        metric=state.recipe.metric.name,
        dev_scores=state.installed.scores,
        heldout_score=state.installed.heldout,
        floor=state.floor,
        below_floor=state.below_floor,
        generation_sha256=state.data.generation_sha256,
        priority_case=state.data.case.id if state.data.case else None,
        awaiting_approval_sha256=waiting.trial.candidate_sha256 if waiting else None,
        job_id=state.attempt.job_id if state.attempt else None,
        plan=state.policy.plan,
        devices=state.policy.devices,
        seq=state.seq,
    )


def operator_needed(state: State) -> str | None:
    """Why the run cannot go on by itself, and the way out."""
    if state.phase == "uncertain":
        attempt = state.open_attempt
        index = "" if attempt.round is None else f" {attempt.round}"
        return f"{attempt.name} is unresolved: {attempt.uncertainty}; see `elver resolve RUN{index}`"
    pause = state.pace.pause
    if pause and pause.cause != "disk_full":
        return f"{pause.detail}; `elver resume RUN` goes on"
    return None


def marker_detail(path: str) -> str:
    verb = path.rpartition("/")[2].lower()
    return f"{path} asks to {verb}; remove it to go on (in the run folder, `elver resume RUN` does)"


def clock_time(unix: float) -> str:
    return datetime.fromtimestamp(unix).isoformat(" ", "seconds")


def review_detail(case: str) -> str:
    return f"priority case {case} awaits its reviewed annotation; nothing else is trained meanwhile"


def cooldown_detail(state: State) -> str:
    until = clock_time(state.pace.cooldown_until)
    if (case := state.data.case) and not case.reviewed:
        return review_detail(case.id)
    if state.pace.skipped_streak:
        return f"fewer than min_new_examples = {state.policy.min_new_examples} are new; waiting for more data"
    if state.on_plateau:
        return (
            f"plateau: {state.learning.stale_rounds} rounds without progress; resting until {until}, "
            "or until the data or the config changes"
        )
    if state.pace.reject_streak >= STREAK_LIMIT:
        return f"cooling down until {until} after {state.pace.reject_streak} rejections in a row"
    return f"cooling down until {until}"


def _activity(state: State, markers: Mapping[str, str]) -> tuple[StateName, str]:
    if (attempt := state.attempt) and state.phase != "uncertain":
        place = f"running on {attempt.job_started.node}" if attempt.job_started else "queued"
        job = f", as job {attempt.job_id}, {place}" if attempt.job_id else ""
        return "busy" if attempt.round is None else "round_active", f"{attempt.name} is open{job}"
    if need := operator_needed(state):
        return "paused", need
    if "STOP" in markers:
        return "stopped", marker_detail(markers["STOP"])
    if "PAUSE" in markers:
        return "paused", marker_detail(markers["PAUSE"])
    if state.pace.paused_until:
        return "paused", f"paused until {clock_time(state.pace.paused_until)}"
    if state.pace.pause:
        return "paused", f"{state.pace.pause.detail}; the run goes on once there is room"
    if state.controller in ("never", "error", "marker", "signal"):
        return "stopped", "no controller is running; `elver run RUN` starts one"
    if (seen := state.observation) and seen.condition in ("storage", "blocked", "hours"):
        return "paused", seen.detail
    if (case := state.data.case) and not case.reviewed:
        return "waiting_for_review", review_detail(case.id)
    if seen and seen.condition in ("idle", "busy", "unknown"):
        return "waiting_for_gpu", seen.detail
    if state.pace.next_round:
        return "backing_off" if state.on_plateau else "yielding", cooldown_detail(state)
    return "waiting_for_gpu", "about to look at the device"

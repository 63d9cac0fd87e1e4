"""The run in one document, for people and scripts. This module loads without pydantic."""

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

from .standing import Standing, standing_of

if TYPE_CHECKING:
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

# The controller writes every ten seconds, whatever it waits for.
SILENCE_LIMIT_SECONDS = 120
_NO_CONTROLLER = "no controller is running; `elver run RUN` starts one"


class Presence(NamedTuple):
    """What no log can tell, and is looked at afresh for every status."""

    markers: Mapping[str, str]
    """Maps PAUSE and STOP to the file that asks for each."""
    heartbeat_unix: int
    controller_alive: bool
    write_trouble: str | None


class Status(NamedTuple):
    kind: Literal["mova_eel"]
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
    metric_decimals: int
    dev_scores: list[float]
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


class Health(NamedTuple):
    verdict: Literal["healthy", "not_running", "held_up", "stalled"]
    detail: str


def status_of(standing: Standing, presence: Presence) -> Status:
    name, detail = _activity(standing, presence.markers)
    if standing.below_floor and standing.plan == "carry":
        detail += f"; improving candidates are held until one reaches the floor of {standing.floor:g}"
    if waiting := standing.awaiting_approval_sha256:
        detail += f"; candidate {waiting[:12]} waits for `elver approve RUN`"
    if not presence.controller_alive and (standing.controller == "started" or name == "round_active"):
        detail += "; no controller is running, and `elver run RUN` starts one"
    if presence.write_trouble:  # a log that cannot be written cannot say so
        name, detail = "paused", presence.write_trouble
    last_round = standing.next_round - 1 if standing.next_round else None
    return Status(
        kind="mova_eel",
        config_sha256=standing.config_sha256,
        state=name,
        detail=detail,
        round=last_round if standing.open_round is None and not standing.work else standing.open_round,
        heartbeat_unix=presence.heartbeat_unix,
        controller_alive=presence.controller_alive,
        needs_operator=standing.need is not None,
        next_round=standing.next_round,
        reject_streak=standing.reject_streak,
        cooldown_until_unix=standing.cooldown_until,
        installed_sha256=standing.installed_sha256,
        metric=standing.metric,
        metric_decimals=standing.decimals,
        dev_scores=standing.dev_scores,
        heldout_score=standing.heldout_score,
        floor=standing.floor,
        below_floor=standing.below_floor,
        generation_sha256=standing.generation_sha256,
        priority_case=standing.priority_case,
        awaiting_approval_sha256=waiting,
        job_id=standing.job_id,
        plan=standing.plan,
        devices=standing.devices,
        seq=standing.seq,
    )


def health_of(standing: Standing, presence: Presence, now: float) -> Health:
    """Waiting for a device, resting, and a pause that an operator asked for are all healthy."""
    if not presence.controller_alive:
        cause = f"; also, {standing.need}" if standing.need else ""
        return Health("not_running", _NO_CONTROLLER + cause)
    if presence.write_trouble:
        return Health("held_up", presence.write_trouble)
    # A controller that has just started has logged that, and may not have written a heartbeat yet.
    if (silence := now - max(presence.heartbeat_unix, standing.at)) >= SILENCE_LIMIT_SECONDS:
        return Health("stalled", f"the controller holds the run, but has been silent for {silence:.0f} s")
    name, detail = _activity(standing, presence.markers)
    asked_for = presence.markers or standing.paused_until
    troubled = standing.lack_of_room or standing.condition in ("storage", "blocked", "unknown")
    held_up = standing.need or (not asked_for and (troubled or name == "waiting_for_review"))
    return Health("held_up" if held_up else "healthy", f"{name}: {detail}")


def marker_detail(path: str) -> str:
    verb = path.rpartition("/")[2].lower()
    return f"{path} asks to {verb}; remove it to go on (in the run folder, `elver resume RUN` does)"


def clock_time(unix: float) -> str:
    return datetime.fromtimestamp(unix).isoformat(" ", "seconds")


def review_detail(case: str) -> str:
    return f"priority case {case} awaits its reviewed annotation; nothing else is trained meanwhile"


def cooldown_detail(state: "State") -> str:
    return _rest_detail(standing_of(state))


def _rest_detail(standing: Standing) -> str:
    until = clock_time(standing.cooldown_until)
    if standing.priority_case and standing.awaits_review:
        return review_detail(standing.priority_case)
    if standing.skipped_streak:
        return f"fewer than min_new_examples = {standing.min_new_examples} are new; waiting for more data"
    if standing.plateau_rounds:
        return (
            f"plateau: {standing.plateau_rounds} rounds without progress; resting until {until}, "
            "or until the data or the config changes"
        )
    if standing.reject_streak > 1:
        return f"cooling down until {until} after {standing.reject_streak} rejections in a row"
    return f"cooling down until {until}"


def _activity(standing: Standing, markers: Mapping[str, str]) -> tuple[StateName, str]:
    if standing.work:
        doubt = f"; {standing.observed}" if standing.condition == "unknown" else ""
        return "busy" if standing.open_round is None else "round_active", standing.work + doubt
    if standing.need:
        return "paused", standing.need
    if "STOP" in markers:
        return "stopped", marker_detail(markers["STOP"])
    if "PAUSE" in markers:
        return "paused", marker_detail(markers["PAUSE"])
    # Only a controller lifts a pause that has run out, so after its end the time says nothing.
    if standing.paused_until and standing.controller not in ("error", "marker", "signal"):
        return "paused", f"paused until {clock_time(standing.paused_until)}"
    if standing.lack_of_room:
        return "paused", f"{standing.lack_of_room}; the run goes on once there is room"
    if standing.controller in ("never", "error", "marker", "signal"):
        return "stopped", _NO_CONTROLLER
    if standing.condition in ("storage", "blocked", "hours"):
        return "paused", standing.observed
    if standing.priority_case and standing.awaits_review:
        return "waiting_for_review", review_detail(standing.priority_case)
    if standing.condition in ("idle", "busy", "unknown"):
        return "waiting_for_gpu", standing.observed
    if standing.next_round:
        return "backing_off" if standing.plateau_rounds else "yielding", _rest_detail(standing)
    return "waiting_for_gpu", "about to look at the device"

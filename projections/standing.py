"""The few facts of the state that `status` needs, as plain values.

They are stored beside the state, because reading the state itself means loading pydantic, which takes
longer than `status` may. Times stay numbers, since each reader shows them in its own zone.
"""

import json
import sqlite3
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ..ledger.log import Log

if TYPE_CHECKING:
    from .state import Attempt, State

# About two events in five. Each is a page less to sync.
_UNSEEN_KINDS = frozenset({"observed_again", "install_intended", "prune_intended", "pruned"})


class Standing(NamedTuple):
    seq: int
    at: float
    config_sha256: str
    plan: str
    devices: list[str]
    lease_dir: str
    min_new_examples: int
    controller: str

    work: str | None
    """What the open attempt is doing, unless it waits for an operator."""
    open_round: int | None
    job_id: str | None
    need: str | None
    lack_of_room: str | None
    paused_until: float | None
    condition: str | None
    observed: str

    next_round: int
    reject_streak: int
    skipped_streak: int
    plateau_rounds: int
    cooldown_until: float

    installed_sha256: str
    metric: str
    decimals: int
    dev_scores: list[float]
    heldout_score: float | None
    floor: float
    below_floor: bool
    generation_sha256: str
    priority_case: str | None
    awaits_review: bool
    awaiting_approval_sha256: str | None


def standing_of(state: "State") -> Standing:
    return Standing(**standing_fields(state))


def standing_fields(state: "State") -> dict[str, Any]:
    """An append stores these, and has no time to go through the tuple."""
    policy, pace, attempt, seen = state.policy, state.pace, state.attempt, state.observation
    case, waiting, metric = state.data.case, state.awaiting_approval, state.recipe.metric
    return {
        "seq": state.seq,
        "at": state.at,
        "config_sha256": state.config_sha256,
        "plan": policy.plan,
        "devices": policy.devices,
        "lease_dir": policy.lease_dir,
        "min_new_examples": policy.min_new_examples,
        "controller": state.controller,
        "work": _work(attempt) if attempt and state.phase != "uncertain" else None,
        "open_round": attempt.round if attempt else None,
        "job_id": attempt.job_id if attempt else None,
        "need": operator_needed(state),
        "lack_of_room": pace.pause.detail if pace.pause and pace.pause.cause == "disk_full" else None,
        "paused_until": pace.paused_until,
        "condition": seen.condition if seen else None,
        "observed": seen.detail if seen else "",
        "next_round": pace.next_round,
        "reject_streak": pace.reject_streak,
        "skipped_streak": pace.skipped_streak,
        "plateau_rounds": state.learning.stale_rounds if state.on_plateau else 0,
        "cooldown_until": float(pace.cooldown_until),
        "installed_sha256": state.installed.sha256,
        "metric": metric.name,
        "decimals": metric.decimals,
        "dev_scores": list(state.installed.scores),
        "heldout_score": state.installed.heldout,
        "floor": state.floor,
        "below_floor": state.below_floor,
        "generation_sha256": state.data.generation_sha256,
        "priority_case": case.id if case else None,
        "awaits_review": case is not None and not case.reviewed,
        "awaiting_approval_sha256": waiting.trial.candidate_sha256 if waiting else None,
    }


def _work(attempt: "Attempt") -> str:
    if not attempt.job_id:
        return f"{attempt.name} is open"
    place = f"running on {attempt.job_started.node}" if attempt.job_started else "queued"
    return f"{attempt.name} is open, as job {attempt.job_id}, {place}"


def operator_needed(state: "State") -> str | None:
    """Why the run cannot go on by itself, and the way out."""
    if state.phase == "uncertain":
        attempt = state.open_attempt
        index = "" if attempt.round is None else f" {attempt.round}"
        return f"{attempt.name} is unresolved: {attempt.uncertainty}; see `elver resolve RUN{index}`"
    pause = state.pace.pause
    if pause and pause.cause != "disk_full":
        return f"{pause.detail}; `elver resume RUN` goes on"
    return None


def outlasts(kind: str, at: float, previous_at: float) -> bool:
    """Whether such an event changes only `seq` and `at`. A clock that went back shortens the cooldown."""
    return kind in _UNSEEN_KINDS and at >= previous_at


def stored_standing(log: Log) -> Standing | None:
    """Inside `log.reading()`. None if it is dropped, damaged, out of date, or of another log or release."""
    with suppress(sqlite3.Error, TypeError, ValueError, OverflowError):
        query = "SELECT hash, standing FROM state WHERE name = 'current'"
        last_hash, text = log.connection.execute(query).fetchone()
        standing = Standing(**json.loads(text))
        if log.head_at(standing.seq) != (standing.seq, last_hash):
            return None
        query = "SELECT seq, at, kind FROM events WHERE seq > ? ORDER BY seq"
        for seq, at, kind in log.connection.execute(query, (standing.seq,)):
            if not outlasts(kind, at, standing.at):
                return None
            standing = standing._replace(seq=seq, at=at)
        return standing
    return None

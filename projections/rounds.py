"""One summary for each round. Summaries outlive the rounds' folders."""

from typing import Any, Literal

from ..ledger import events as ev
from ..ledger.records import Record
from ..ledger.values import Value
from .state import Attempt, State

Evidence = Literal["no_training", "candidate_held", "candidate_rejected", "installation", "incomplete"]
Fields = dict[str, Any]


class Summary(Value):
    """Only an imported round can lack its plan, device, time, config or proposed parent."""

    index: int
    outcome: str
    evidence: Evidence = "incomplete"
    reason: str | None = None
    detail: str | None = None
    plan: str | None = None
    seed: int | None = None
    fraction: float | None = None
    epochs: int | None = None
    rate: float | None = None
    device: str | None = None
    reserved_unix: float | None = None
    wall_seconds: float | None = None
    leased_seconds: float | None = None
    steps: int | None = None
    score_before: float | None = None
    score_after: float | None = None
    score_noise: float | None = None
    heldout_score: float | None = None
    config_sha256: str | None = None
    generation_sha256: str | None = None
    proposed_parent_sha256: str | None = None
    actual_parent_sha256: str | None = None
    candidate_sha256: str | None = None
    installed_sha256: str | None = None
    resumed_state_sha256: str | None = None
    priority_case: str | None = None
    extension: str | None = None
    job_id: str | None = None
    queue_seconds: float | None = None
    imported: bool = False
    first_seq: int
    last_seq: int | None = None
    ended_unix: float | None = None
    reject_streak: int | None = None
    floor: float | None = None


SUMMARY_COLUMNS = tuple(Summary.model_fields)
_BLANK = {name: field.default for name, field in Summary.model_fields.items()}
_CHANGE_A_SUMMARY = frozenset(
    {"round_reserved", "job_submitted", "job_started", "found_uncertain", "open_round_imported"}
)


def evidence_class(found: Summary | ev.RoundImported) -> Evidence:
    """What a round's record proves. An outcome's name or a proposed parent alone proves no training."""
    trained = found.generation_sha256 and found.actual_parent_sha256
    match found.outcome:
        case "deferred" | "below_threshold":
            return "no_training"
        case "held" if trained and found.candidate_sha256:
            return "candidate_held"
        case "rejected" if trained and found.candidate_sha256:
            return "candidate_rejected"
        case "installed" if trained and found.installed_sha256:
            return "installation"
        case _:
            return "incomplete"


def summarise(attempt: Attempt | None, record: Record, after: State) -> Summary | None:
    """The summary that `record` writes or replaces, if any. `attempt` was open before it."""
    event = record.event
    if event.kind == "round_imported":
        first_seq = attempt.seq if attempt else record.seq
        fields = _imported(event) | {"outcome": event.outcome, "first_seq": first_seq, "last_seq": record.seq}
    elif event.kind in _CHANGE_A_SUMMARY and after.open_attempt.round is not None:
        fields = _reserved(after.open_attempt)
    elif attempt and not after.attempt and attempt.round is not None:
        assert isinstance(event, ev.Ending)
        fields = _reserved(attempt) | {"outcome": event.kind, "last_seq": record.seq}
        fields |= _ended_by_operator(attempt) if attempt.is_imported else _ended(event, record.at, after)
    else:
        return None
    fields = _BLANK | fields
    if fields["last_seq"]:
        fields["evidence"] = evidence_class(Summary.of_fields(fields))
    return Summary.of_fields(fields)


def _imported(old: ev.OldRound) -> Fields:
    known = {name: value for name, value in old if name in Summary.model_fields and value != ""}
    return known | {"index": old.round, "imported": True}


def _reserved(attempt: Attempt) -> Fields:
    reservation = attempt.reservation
    fields: Fields = {"outcome": "uncertain" if attempt.uncertainty else "open", "first_seq": attempt.seq}
    if reservation.kind == "open_round_imported":
        return _imported(reservation) | fields
    assert reservation.kind == "round_reserved"
    experiment = reservation.experiment
    return fields | {
        "index": reservation.round,
        "detail": attempt.uncertainty,
        "plan": experiment.plan,
        "seed": experiment.seed,
        "fraction": experiment.fraction,
        "epochs": experiment.epochs,
        "rate": experiment.rate,
        "device": reservation.reading.device,
        "reserved_unix": attempt.at,
        "config_sha256": reservation.config_sha256,
        "proposed_parent_sha256": reservation.proposed_parent_sha256,
        "generation_sha256": attempt.worker.generation_sha256 if attempt.worker else None,
        "priority_case": reservation.case.id if reservation.case else None,
        "job_id": attempt.job_id,
        "queue_seconds": attempt.job_started.queue_seconds if attempt.job_started else None,
    }


def _ended_by_operator(attempt: Attempt) -> Fields:
    """Closing an imported round adds no evidence: when and how it really ended stays unknown."""
    return {"reason": "operator", "detail": attempt.uncertainty}


def _ended(ending: ev.Terminal, at: float, after: State) -> Fields:
    fields: Fields = {
        "wall_seconds": ending.wall_seconds,
        "ended_unix": at,
        "reject_streak": after.pace.reject_streak,
        "floor": after.floor,
    }
    if ending.kind == "installed" or ending.kind == "rolled_back":
        weights = ending.weights
        fields |= {"detail": None, "installed_sha256": weights.sha256, "heldout_score": weights.heldout}
    else:
        fields |= {"reason": ending.reason, "detail": ending.detail}
    if ending.kind == "installed" or ending.kind == "held" or ending.kind == "rejected":
        trial = ending.trial
        fields |= {
            "score_before": trial.before[0],
            "score_after": trial.after[0],
            "score_noise": trial.noise[0],
            "generation_sha256": trial.generation_sha256,
            "actual_parent_sha256": trial.actual_parent_sha256,
            "candidate_sha256": trial.candidate_sha256,
            "resumed_state_sha256": trial.resumed_state_sha256,
            "extension": trial.extension,
            "steps": trial.effort.steps,
            "leased_seconds": trial.effort.leased_seconds,
        }
    return fields

"""One summary for each round. Summaries outlive the rounds' folders."""

from typing import Literal

from ..ledger import events as ev
from ..ledger.records import Record
from ..ledger.values import Value
from .state import State

Evidence = Literal["no_training", "candidate_held", "candidate_rejected", "installation", "incomplete"]


class Summary(Value):
    index: int
    outcome: str
    evidence: Evidence = "incomplete"
    reason: str | None = None
    detail: str | None = None
    plan: str
    seed: int
    fraction: float
    epochs: int
    rate: float
    device: str
    reserved_unix: float
    wall_seconds: float | None = None
    leased_seconds: float | None = None
    steps: int | None = None
    score_before: float | None = None
    score_after: float | None = None
    score_noise: float | None = None
    heldout_score: float | None = None
    config_sha256: str
    generation_sha256: str | None = None
    proposed_parent_sha256: str
    actual_parent_sha256: str | None = None
    candidate_sha256: str | None = None
    installed_sha256: str | None = None
    resumed_state_sha256: str | None = None
    priority_case: str | None = None
    extension: str | None = None
    job_id: str | None = None
    queue_seconds: float | None = None


def evidence_class(summary: Summary) -> Evidence:
    """What the summary proves. An outcome's name or a proposed parent alone proves no training."""
    trained = summary.generation_sha256 and summary.actual_parent_sha256
    match summary.outcome:
        case "deferred" | "below_threshold":
            return "no_training"
        case "held" if trained and summary.candidate_sha256:
            return "candidate_held"
        case "rejected" if trained and summary.candidate_sha256:
            return "candidate_rejected"
        case "installed" if trained and summary.installed_sha256:
            return "installation"
        case _:
            return "incomplete"


def summarise(before: State | None, record: Record, after: State) -> Summary | None:
    """The summary that `record` writes or replaces, if any."""
    event = record.event
    if isinstance(event, ev.RoundReserved | ev.JobSubmitted | ev.JobStarted | ev.FoundUncertain):
        attempt = after.attempt
    elif isinstance(event, ev.Ending) and before:
        attempt = before.attempt
    else:
        return None
    if not attempt or not isinstance(reservation := attempt.reservation, ev.RoundReserved):
        return None
    summary = Summary(
        index=reservation.round,
        outcome="open",
        device=reservation.reading.device,
        reserved_unix=attempt.at,
        config_sha256=reservation.config_sha256,
        proposed_parent_sha256=reservation.proposed_parent_sha256,
        generation_sha256=attempt.worker.generation_sha256 if attempt.worker else None,
        priority_case=reservation.case.id if reservation.case else None,
        job_id=attempt.job_id,
        queue_seconds=attempt.job_started.queue_seconds if attempt.job_started else None,
        **reservation.experiment.model_dump(exclude={"seconds", "batch_scale"}),
    )
    if isinstance(event, ev.FoundUncertain):
        return summary.but(outcome="uncertain", detail=event.detail)
    if not isinstance(event, ev.Ending):
        return summary
    summary = summary.but(outcome=event.kind, wall_seconds=event.wall_seconds, **_outcome_fields(event))
    return summary.but(evidence=evidence_class(summary))


def _outcome_fields(ending: ev.Terminal) -> dict[str, object]:
    fields: dict[str, object]
    if isinstance(ending, ev.Installed | ev.RolledBack):
        fields = {"installed_sha256": ending.weights.sha256, "heldout_score": ending.weights.heldout}
    else:
        fields = {"reason": ending.reason, "detail": ending.detail}
    if isinstance(ending, ev.Installed | ev.Held | ev.Rejected):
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

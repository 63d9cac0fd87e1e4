"""Installs, or turns down, the candidate that waits for an operator."""

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ...ledger.values import Weights
from ...projections.state import Candidate, State
from ..files import disk
from ..files.folders import CANDIDATE_FILE
from ..run import Run, operator
from ..settle import settled_turn
from .installing import install_or_fail


def approve(run: Run, index: int | None = None, note: str = "") -> Candidate:
    """`index`, if given, must be the round of the candidate that waits."""
    with settled_turn(run) as state:
        run.require_logged_config(state)
        waiting = _waiting(state, index)
        trial, path = waiting.trial, run.root / waiting.folder / CANDIDATE_FILE
        way_out = "`elver approve RUN --decline` drops the candidate"
        if not state.recipe.metric.reaches(state.floor, trial.after[0]):
            raise Refusal(f"the floor has risen above the candidate's score; {way_out}")
        if disk.sha256_if_present(path) != trial.candidate_sha256:
            raise Refusal(f"{path} is missing or damaged; {way_out}")
        if disk.sha256_if_present(run.model_path(state)) != trial.actual_parent_sha256:
            raise Refusal(
                f"the live weights are no longer those that the candidate was compared with; {way_out}"
            )
        state = run.append(
            ev.ApprovalReserved(
                proposed_parent_sha256=trial.actual_parent_sha256,
                target_sha256=trial.candidate_sha256,
                candidate_round=waiting.round,
                user=operator(),
                note=note,
            )
        )
        weights = Weights(sha256=trial.candidate_sha256, scores=trial.after, heldout=waiting.heldout)
        intent = ev.InstallIntended(
            parent_sha256=trial.actual_parent_sha256, weights=weights, trial=trial, working=None
        )
        install_or_fail(run, state, path, intent)
        return waiting


def decline(run: Run, index: int | None = None, note: str = "") -> Candidate:
    """The working state that made the candidate goes with it."""
    with settled_turn(run) as state:
        waiting = _waiting(state, index)
        run.append(
            ev.ApprovalDeclined(candidate_sha256=waiting.trial.candidate_sha256, user=operator(), note=note)
        )
        return waiting


def _waiting(state: State, index: int | None) -> Candidate:
    waiting = state.awaiting_approval
    if waiting is None:
        hint = "" if state.policy.approval else "; they wait only with the setting approval = true"
        raise Refusal(f"no candidate waits for approval{hint}")
    if index not in (None, waiting.round):
        raise Refusal(f"the candidate that waits is the one in {waiting.folder}, not round {index}'s")
    return waiting

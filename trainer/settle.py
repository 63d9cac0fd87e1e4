"""Closes an attempt whose owner died, where the evidence leaves one possible history."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from ..ledger import events as ev
from ..ledger.errors import Refusal
from ..projections.retention import attempt_folder, weights_file
from ..projections.standing import operator_needed
from ..projections.state import Attempt, State
from .files import disk, locks, vault
from .files.folders import CANDIDATE_FILE
from .files.install import ending_fields, finish_install, installer_lock, record_install, staged_path
from .files.prune import finish_pruning
from .follow_ups import run_hooks
from .run import Run

ORPHAN_WAIT_SECONDS = 10


@dataclass(frozen=True)
class Evidence:
    intended: bool
    live: Literal["the parent", "the candidate", "other weights", "missing"]
    staged: Literal["intact", "absent", "damaged"]

    def __str__(self) -> str:
        if not self.intended:
            return f"no install was intended, and the live file is {self.live}"
        return f"an install was intended, the live file is {self.live}, and the staged file is {self.staged}"


def gather(run: Run, state: State) -> Evidence:
    attempt = state.open_attempt
    live, staged = (disk.sha256_if_present(path) for path in (run.model_path(state), staged_path(run, state)))
    return weigh(attempt, state.installed.sha256, live, staged)


def weigh(attempt: Attempt, installed: str, live: str | None, staged: str | None) -> Evidence:
    intent = attempt.intent
    candidate = intent.weights.sha256 if intent else None
    if intent:
        parent = intent.parent_sha256
    elif isinstance(attempt.reservation, ev.RollbackReserved):
        parent = attempt.reservation.proposed_parent_sha256
    else:
        parent = installed
    staged_state = "absent" if staged is None else "intact" if staged == candidate else "damaged"
    # Where parent and candidate are the same bytes, only the staged file tells which is live.
    if intent and live == candidate and (live != parent or staged is None):
        return Evidence(True, "the candidate", staged_state)
    live_state = "the parent" if live == parent else "other weights" if live else "missing"
    return Evidence(intent is not None, live_state, staged_state)


def only_history(evidence: Evidence) -> ev.Choice | None:
    match evidence:
        case Evidence(False, "the parent", _):
            return "abandon"
        case Evidence(True, "the parent", "intact"):
            return "finish"
        case Evidence(True, "the candidate", "absent"):
            return "installed"
        case _:
            return None


def allowed_choices(evidence: Evidence) -> tuple[ev.Choice, ...]:
    """What an operator may decide. None of these overwrites weights that the log does not know."""
    if not evidence.intended:
        return ("abandon",)
    if only_history(evidence) == "finish":
        return ("finish", "abandon")
    return ("installed",) if only_history(evidence) == "installed" else ("installed", "abandon")


@contextmanager
def settled_turn(run: Run, watch: Callable[[], None] = lambda: None) -> Generator[State]:
    """The run's turn, for a command that needs nothing to be open."""
    with run.turn(watch):
        state = run.history.verified_state()
        if state.phase == "pruning":
            state = finish_pruning(run, state)
        if state.phase == "working" and state.policy.placement == "slurm":
            raise Refusal(
                f"{state.open_attempt.name} may still have a Slurm job; `elver run RUN --once` follows it "
                "to its end, or cancels it if `elver pause RUN` came first"
            )
        if state.attempt and state.phase != "uncertain":
            state = settle(run, state)
        if state.attempt:
            raise Refusal(operator_needed(state))
        try:
            yield state
            run_hooks(run)
        finally:
            run.write_status()


def settle(run: Run, state: State) -> State:
    """Needs the run's turn, and that no Slurm job is left. Safe to repeat after a crash at any point."""
    if not locks.end_holders(run.worker_lock, ORPHAN_WAIT_SECONDS):
        raise Refusal(f"a worker still holds {run.worker_lock} and cannot be ended; waiting for it to exit")
    with installer_lock(run, state):
        evidence, chosen = gather(run, state), state.open_attempt.choice
        if chosen == "finish" and only_history(evidence) == "installed":
            choice = "installed"  # the operator's decision was carried out, and then its owner died
        elif chosen:
            choice = chosen if chosen in allowed_choices(evidence) else None
        elif state.policy.recovery == "manual":
            return run.append(ev.FoundUncertain(detail=f'recovery = "manual", and {evidence}'))
        else:
            choice = only_history(evidence)
        match choice:
            case "finish":
                return finish_install(run, state)
            case "installed":
                return _record_installed(run, state)
            case "abandon":
                return _abandon(run, state, evidence)
            case None:
                return run.append(ev.FoundUncertain(detail=str(evidence)))


def _record_installed(run: Run, state: State) -> State:
    """An operator may vouch for an install that never got as far as keeping its copy for rollback."""
    attempt, staged = state.open_attempt, staged_path(run, state)
    assert attempt.intent
    sha256, folders = attempt.intent.weights.sha256, state.holdings.rounds + state.holdings.fits
    if isinstance(attempt.reservation, ev.RoundReserved | ev.FitReserved):
        folders = (attempt_folder(attempt.reservation),)
    copies = (
        run.root / weights_file(sha256),
        staged,
        run.model_path(state),
        *(run.root / folder / CANDIDATE_FILE for folder in folders),
    )
    if source := next((path for path in copies if disk.sha256_if_present(path) == sha256), None):
        vault.keep(run.root, source, sha256)
    after = record_install(run, state)
    disk.remove(staged)
    return after


def _abandon(run: Run, state: State, evidence: Evidence) -> State:
    reason = "operator" if state.open_attempt.choice else "controller_lost"
    if not evidence.intended:
        # It is no witness, and the log may need its room.
        disk.remove(staged_path(run, state))
    # Any state that the worker saved was never synced, so a power cut may have damaged it.
    detail = "how it ended is unknown" if state.open_attempt.is_imported else str(evidence)
    after = run.append(ev.Abandoned(**ending_fields(run, state), reason=reason, detail=detail))
    if evidence.intended:
        disk.remove(staged_path(run, state))
    return after

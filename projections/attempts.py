"""The attempt that is open, and the tally of rounds."""

from ..ledger import events as ev
from .state import Attempt, Imported, State
from .steps import thaw

_BLANK = Attempt.model_construct()


def _tally(state: State, event: ev.RoundReserved | ev.OldRound, at: float) -> None:
    tally = state.tally
    # An import may bring the ending of the round that it found open last time.
    if event.round != tally.last:
        tally.first = event.round if tally.first is None else tally.first
        tally.last = event.round
        tally.count += 1


def _open(state: State, event: ev.Reservation, at: float) -> None:
    state.attempt = thaw(_BLANK, reservation=event, at=at, seq=state.seq + 1)
    state.observation = None


def _start_worker(state: State, event: ev.WorkerStarted, at: float) -> None:
    state.open_attempt.worker = event


def _submit_job(state: State, event: ev.JobSubmitted, at: float) -> None:
    state.open_attempt.job_id = event.job_id


def _start_job(state: State, event: ev.JobStarted, at: float) -> None:
    state.open_attempt.job_started = event


def _intend(state: State, event: ev.InstallIntended, at: float) -> None:
    state.open_attempt.intent = event


def _doubt(state: State, event: ev.FoundUncertain | ev.OpenRoundImported, at: float) -> None:
    state.open_attempt.uncertainty, state.open_attempt.choice = event.detail, None


def _resolve(state: State, event: ev.Resolved, at: float) -> None:
    state.open_attempt.choice = event.choice


def _follow_clock(state: State, event: ev.ClockJumped, at: float) -> None:
    if state.attempt:
        state.attempt.at += event.seconds


def _close(state: State, event: ev.Ending | ev.RoundImported, at: float) -> None:
    state.attempt = None


def _note_source(state: State, event: ev.RunImported, at: float) -> None:
    state.imported = Imported(source=event.source, config_sha256=event.config_sha256)


STEPS = (
    _tally,
    _open,
    _start_worker,
    _submit_job,
    _start_job,
    _intend,
    _doubt,
    _resolve,
    _follow_clock,
    _close,
    _note_source,
)

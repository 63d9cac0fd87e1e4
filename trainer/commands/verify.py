"""Checks the whole log, the projections and the live weights against each other."""

import json
from contextlib import suppress

from ...ledger.errors import CorruptLog
from ...ledger.values import Value
from ...projections.replay import missing_evidence
from ...projections.state import State
from ..data import custody
from ..files import disk
from ..run import Run

# An install may land between reading the log and hashing the file.
LIVE_CHECK_TRIES = 3


class Verification(Value):
    ok: bool
    events: int
    head_sha256: str
    first_bad_seq: int | None
    problems: list[str]
    open: str | None


def verify(run: Run) -> Verification:
    head = run.history.log.head()
    try:
        state, stale = run.history.audit()
    except CorruptLog as error:
        problem = str(error)
        return Verification(
            ok=False,
            events=head.seq,
            head_sha256=head.hash,
            first_bad_seq=error.seq,
            problems=[problem],
            open=None,
        )
    problems = [f"{problem}; `elver replay RUN --rebuild` repairs that" for _, problem in stale]
    problems += _file_problems(run, state) + custody.problems(run.root)
    return Verification(
        ok=not problems,
        events=state.seq,
        head_sha256=run.history.log.head_at(state.seq).hash,
        first_bad_seq=min((seq for seq, _ in stale), default=None),
        problems=problems,
        open=missing_evidence(state),
    )


def _file_problems(run: Run, state: State) -> list[str]:
    problems: list[str] = []
    for _ in range(LIVE_CHECK_TRIES):
        problems = [
            problem for problem in (_live_problem(run, state), _identity_problem(run, state)) if problem
        ]
        if not problems or run.history.log.head().seq == state.seq:
            break
        state = run.state()
    return problems


def _live_problem(run: Run, state: State) -> str | None:
    model = run.model_path(state)
    live = disk.sha256_if_present(model)
    intent = state.attempt.intent if state.attempt else None
    if live == state.installed.sha256 or (intent and live == intent.weights.sha256):
        return None
    if live is None:
        return f"{model} is missing; `elver rollback RUN` restores it"
    return (
        f"{model} has the hash {live[:12]}, but the log installed {state.installed.sha256[:12]}; "
        "`elver run RUN` scores and records it, and `elver rollback RUN` puts the logged weights back"
    )


def _identity_problem(run: Run, state: State) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((run.root / "identity.json").read_bytes())["config_sha256"] == state.config_sha256:
            return None
    return "identity.json does not hold the logged config's hash; `elver run RUN` writes it again"

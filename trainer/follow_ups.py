"""What the log says is owed to others: an acknowledgement, and the configured commands.

Each is done and then logged, so after a crash it may be done twice, but is never lost.
"""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from ..ledger import events as ev
from ..ledger.errors import Refusal
from ..projections.state import State
from .run import Run

OUTPUT_KEPT_BYTES = 500


def acknowledge(run: Run, state: State) -> State:
    receipt = state.data.unacknowledged
    assert receipt
    try:
        run.data.acknowledge(state.policy, receipt)
    except Refusal as refusal:
        detail = f"round {receipt.round} ended case {receipt.case}, but its acknowledgement failed: {refusal}"
        return run.append(ev.AcknowledgementFailed(receipt=receipt, detail=detail))
    return run.append(ev.Acknowledged(receipt=receipt))


def run_hooks(run: Run, watch: Callable[[], None] = lambda: None) -> list[str]:
    """Needs the run's turn. Returns a line for each command that failed."""
    failures: list[str] = []
    for hook in run.state().hooks_due:
        state = run.state()
        command: list[str] = getattr(state.policy, hook)
        problem = _problem_with(command, run, state, watch) if command else None
        run.append(ev.HookRan(hook=hook, ok=problem is None, detail=problem or ""))
        failures += [f"{hook} failed: {problem}"] if problem else []
    return failures


def _problem_with(command: list[str], run: Run, state: State, watch: Callable[[], None]) -> str | None:
    facts = {
        "ELVER_RUN": str(run.root),
        "ELVER_MODEL": str(run.model_path(state)),
        "ELVER_SHA256": state.installed.sha256,
        "ELVER_SCORE": str(state.installed.scores[0]),
        "ELVER_DETAIL": run.status().detail.replace("\0", ""),
    }
    deadline = monotonic() + state.policy.hook_seconds
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                cwd=run.root,
                env=os.environ | facts,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return f"{command[0]} cannot be started: {error.strerror}"
        try:
            while process.poll() is None and monotonic() < deadline:
                watch()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        finally:
            if overran := process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode == 0:
            return None
        output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_KEPT_BYTES))
        said = output.read(OUTPUT_KEPT_BYTES).decode(errors="replace").strip()
    how = (
        f"overran hook_seconds = {state.policy.hook_seconds:g}"
        if overran
        else f"exited with status {process.returncode}"
    )
    return f"{command[0]} {how}" + (f": {said}" if said else "")

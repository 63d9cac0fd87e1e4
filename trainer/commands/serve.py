"""Runs a controller: one for each run, step after step until it is told to stop."""

from collections.abc import Callable, Generator
from contextlib import contextmanager

from ...ledger.errors import Refusal
from ...ledger.events import StopReason
from ...projections.rounds import Summary
from ...projections.standing import operator_needed
from ..controller import Blocked, Controller
from ..decide import Stop, Train, Wait
from ..devices.probe import Probe
from ..files import locks
from ..run import Run
from ..worker.client import Worker

RETRY_SECONDS = 2


@contextmanager
def controller_for(
    run: Run,
    on_round: Callable[[Summary], None] = lambda summary: None,
    on_note: Callable[[str], None] = lambda note: None,
) -> Generator[Controller]:
    with Worker(run.worker_lock) as worker, Probe(worker, run.clock) as probe:
        yield Controller(run, probe, worker, on_round, on_note)


def serve(controller: Controller, *, once: bool = False, rounds: int | None = None) -> None:
    """With `once` or `rounds` a script is waiting, so whatever needs an operator is an error."""
    run = controller.run
    run.require_writable()
    # A moment's patience, because `status` tests this lock by taking it.
    with locks.holding(run.controller_lock, 0.5) as mine:
        if not mine:
            pids = ", ".join(str(process.pid) for process in locks.holders(run.controller_lock))
            who = f" (pid {pids})" if pids else ""
            raise Refusal(f"{run.root} already has a controller{who}; `elver stop RUN` ends it")
        controller.start()
        reason: StopReason = "error"
        try:
            reason = _take_steps(controller, once, rounds)
        finally:
            controller.stop(reason)


def _take_steps(controller: Controller, once: bool, rounds: int | None) -> StopReason:
    trained, ever_unblocked = 0, False
    while not controller.stop_requested:
        result = controller.step()
        if isinstance(result, Stop):
            controller.note(f"stopped: {result.detail}")
            return "marker"
        if controller.stop_requested:
            break
        # Bad input at the start is the user's error. Later it is an edit in progress, and is waited out.
        if isinstance(result, Blocked) and (once or (result.bad_input and not ever_unblocked)):
            raise Refusal(result.detail)
        ever_unblocked = ever_unblocked or not isinstance(result, Blocked)
        if (once or rounds) and (need := operator_needed(controller.run.state())):
            raise Refusal(f"the run is paused: {need}")
        if (once or rounds) and isinstance(result, Wait) and result.condition == "blocked":
            raise Refusal(result.detail)
        if isinstance(result, Train):
            trained += 1
            if once and (pause := controller.run.state().pace.pause):
                raise Refusal(f"{pause.detail}; free some space and try again")
            if once or trained == rounds:
                return "done"
            continue
        controller.note(f"waiting: {result.detail}", result.cause if isinstance(result, Wait) else "")
        if once and not (isinstance(result, Wait) and result.condition == "idle"):
            return "done"
        _rest(controller, result.seconds if isinstance(result, Wait) else RETRY_SECONDS)
    return "signal"


def _rest(controller: Controller, seconds: float) -> None:
    clock = controller.run.clock
    until = clock.elapsed() + seconds
    while not controller.stop_requested and (remaining := until - clock.elapsed()) > 0:
        clock.sleep(min(remaining, 0.25))

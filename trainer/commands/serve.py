"""Runs the controller with the real probe and worker."""

from collections.abc import Callable, Generator
from contextlib import contextmanager

from ...projections.rounds import Summary
from ..controller import Controller
from ..devices.probe import Probe
from ..run import Run
from ..worker.client import Worker


@contextmanager
def controller_for(
    run: Run,
    on_round: Callable[[Summary], None] = lambda summary: None,
    on_note: Callable[[str], None] = lambda note: None,
) -> Generator[Controller]:
    with Worker(run.worker_lock) as worker, Probe(worker.pids) as probe:
        yield Controller(run, probe, worker, on_round, on_note)

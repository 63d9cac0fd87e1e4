"""Lets a fit wait for its device without the run's turn.

The device may be held by a script under `elver exec` that is about to need the turn, for a backup or a
rollback. A fit that waited with the turn in hand would then wait for ever.
"""

from collections.abc import Callable

from ..ledger import events as ev
from .devices import lease
from .files import locks
from .placement import OnProgress
from .run import Run
from .worker.client import Interrupted, Watch
from .worker.messages import Progress

LOOK_SECONDS = 0.05


def once_device_is_free(
    run: Run, fit: Callable[[OnProgress], ev.Terminal], on_progress: OnProgress, watch: Watch
) -> ev.Terminal:
    """`fit` takes the turn. It is called again if someone took the device while it read the data."""

    def unless_waiting(progress: Progress) -> None:
        if progress.stage == "waiting":
            raise Interrupted("wanted", "another process took the device's lease first")
        on_progress(progress)

    run.require_writable()
    while True:
        state = run.state()
        if state.policy.placement == "slurm":
            return fit(on_progress)
        folder, devices = run.lease_dir(state), state.policy.devices
        wanted = lease.first_available(folder, devices) or devices[0]
        # Rounds give way to a fit, and stay away while it reads the data.
        with locks.holding(lease.want_path(folder, wanted), 1, shared=True):
            while not lease.first_available(folder, devices):
                on_progress(Progress(stage="waiting"))
                watch()
                run.clock.sleep(LOOK_SECONDS)
            ending = fit(unless_waiting)
        if not (isinstance(ending, ev.Preempted) and ending.reason == "wanted"):
            return ending

"""The seam for where an attempt trains: here, in a local worker, or in a Slurm job (`slurm/`).

A placement says whether a round may start, and turns a job into a result and files in the attempt's
folder. It never judges, installs or ends an attempt.
"""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Protocol

from ..ledger import events as ev
from ..ledger.values import Reading
from ..projections.state import State
from .devices import lease
from .devices.probe import Probe
from .files import locks
from .files.storage import Storage, measure
from .run import Run
from .worker import messages as msg
from .worker.client import Watch, Worker

Trainable = ev.RoundReserved | ev.FitReserved
OnProgress = Callable[[msg.Progress], None]
Perform = Callable[[msg.Train, Watch, OnProgress], msg.Result]
"""Whether it returns or raises `Interrupted`, nothing of the job is left running."""
Rejoin = Callable[[Watch], msg.Result | None]
"""Like `Perform`. The result is None if the job turns out never to have existed."""


class Placement(Protocol):
    def read(self, state: State) -> Reading:
        """Only `idle` admits a round."""
        ...

    def withdraw(self) -> None:
        """The run wants no round just now."""
        ...

    def storage(self, state: State) -> Storage:
        """The room on every volume that an attempt writes."""
        ...

    def fit_device(self, state: State) -> str: ...

    def hosting(self, state: State, reservation: Trainable) -> AbstractContextManager[Perform]:
        """Entered before the attempt is reserved, and left after it has ended."""
        ...

    def rejoining(self, state: State, watch: Watch) -> AbstractContextManager[Rejoin | None]:
        """The same for an attempt whose owner died. None if no job can have outlived that owner."""
        ...


class LocalPlacement:
    def __init__(self, run: Run, probe: Probe, worker: Worker) -> None:
        self._run, self._probe, self._worker = run, probe, worker

    def read(self, state: State) -> Reading:
        return self._probe.read(state.policy, self._run.lease_dir(state))

    def withdraw(self) -> None:
        self._probe.withdraw()

    def storage(self, state: State) -> Storage:
        return measure(self._run.root, self._run.model_path(state))

    def fit_device(self, state: State) -> str:
        devices = state.policy.devices
        return lease.first_available(self._run.lease_dir(state), devices) or devices[0]

    @contextmanager
    def hosting(self, state: State, reservation: Trainable) -> Generator[Perform]:
        folder = self._run.lease_dir(state)
        with ExitStack() as stack:
            if isinstance(reservation, ev.RoundReserved):
                guard = stack.enter_context(self._probe.guarding(reservation.reading, state.policy, folder))
            else:
                # A fit is foreground work, so other runs' rounds give way to it.
                guard = None
                stack.enter_context(
                    locks.holding(lease.want_path(folder, reservation.device), 1, shared=True)
                )

            def perform(job: msg.Train, watch: Watch, on_progress: OnProgress) -> msg.Result:
                def watch_device_too() -> None:
                    if guard:
                        guard.check()
                    watch()

                path = lease.lease_path(folder, job.device)
                job = job.but(lease=None if not guard and lease.held_by_caller(path) else path)
                result = self._worker.run(job, watch_device_too, on_progress)
                failure = result.reason if isinstance(result, msg.Failure) else None
                if guard and failure in ("out_of_memory", "crashed", "wrong_device"):
                    guard.check_failure()
                return result

            yield perform

    def rejoining(self, state: State, watch: Watch) -> AbstractContextManager[None]:
        return nullcontext()  # a worker ends with its owner

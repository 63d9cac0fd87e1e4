"""Watches a device during a round, and interrupts the round when someone else wants it."""

from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

from ...ledger.names import CPU
from ...ledger.policy import Policy
from ...ledger.values import Reading
from ..worker.client import Interrupted, Worker
from .gpu import Intruders, occupancy
from .lease import is_wanted
from .nvml import NvmlUnknown
from .sensors import Sensors, unknown, wanted
from .turns import Ticket

GPU_LOOK_SECONDS = 0.09
CPU_LOOK_SECONDS = 0.5
RELEASE_SECONDS = 5


class Guard:
    def __init__(
        self,
        admitted: Reading,
        policy: Policy,
        lease_dir: Path,
        sensors: Sensors,
        worker: Worker,
        ticket: Ticket,
    ) -> None:
        self._device, self._policy, self._lease_dir = admitted.device, policy, lease_dir
        self._sensors, self._worker, self._ticket = sensors, worker, ticket
        self._intruders = Intruders(admitted, policy)
        self._next_look = monotonic() + CPU_LOOK_SECONDS * (self._device == CPU)
        self.tripped = False

    def check(self) -> None:
        try:
            self._trip_on(wanted(self._device) if is_wanted(self._lease_dir, self._device) else self._look())
        except (NvmlUnknown, OSError) as error:
            self._trip_on(unknown(self._device, error))

    def _look(self) -> Reading | None:
        if monotonic() < self._next_look:
            return None
        self._ticket.draw()
        if self._device == CPU:
            self._next_look = monotonic() + CPU_LOOK_SECONDS
            return self._sensors.read(CPU, self._policy, self._worker.pids())
        self._next_look = monotonic() + GPU_LOOK_SECONDS
        sample = self._sensors.nvml.poll(self._device, 0.02)
        return self._intruders.look(sample, self._worker.job_pid, self._worker.gpu_bytes) if sample else None

    def check_failure(self) -> None:
        """A worker that found the GPU taken did not fail: it was preempted."""
        if self._device != CPU:
            with suppress(NvmlUnknown):
                sample = self._sensors.nvml.sample(self._device)
                self._trip_on(occupancy(self._device, sample, self._policy))
                self._trip_on(self._intruders.growth(sample))  # an ignored process, or a desktop

    def _trip_on(self, reading: Reading | None) -> None:
        if reading and reading.verdict != "idle":
            self.tripped = True
            if reading.verdict == "unknown":
                raise Interrupted("unknown", reading.detail)
            raise Interrupted("wanted" if reading.cause == "wanted" else "busy", reading.detail)

    def confirm_release(self) -> None:
        """The worker is gone by now; wait until the driver has let go of it too."""
        own, deadline = self._intruders.own_pids, monotonic() + RELEASE_SECONDS
        with suppress(NvmlUnknown):
            while own and monotonic() < deadline:
                sample = self._sensors.nvml.poll(self._device, 0.1)
                if sample and not any(process.pid in own for process in sample.compute):
                    break
                sleep(0.005)

"""Which of a run's devices is idle, for how long, and whether it is this run's turn."""

from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...ledger.policy import Policy
from ...ledger.values import Reading
from ..clock import Clock
from ..files import locks
from ..worker.client import Worker
from . import lease
from .guard import Guard
from .nvml import NvmlUnknown
from .processes import describe_all
from .sensors import Sensors, unknown, wanted
from .turns import Ticket

TURN = "turn"
# Utilisation covers the past second and is read each second, so a worker that has just left still shows.
AFTERGLOW_SECONDS = 2.5
# Idleness outlasts an ordinary cooldown, but not a long time in which nobody looked.
UNWATCHED_SECONDS = 15
# Listing the machine's locks holds up everyone who takes one.
NAMING_SECONDS = 10


@dataclass
class _Device:
    ticket: Ticket
    idle_since: float | None = None
    looked_at: float = float("-inf")
    worker_seen_at: float = float("-inf")
    takers: tuple[list[Path], float, str] | None = None

    def with_takers(self, reading: Reading, paths: list[Path], now: float) -> Reading:
        """Adds who holds the locks, where that can be seen."""
        if self.takers is None or self.takers[0] != paths or now > self.takers[1] + NAMING_SECONDS:
            self.takers = paths, now, describe_all(pid for path in paths for pid in locks.takers(path))
        names = self.takers[2] and f": {self.takers[2]}"
        return reading.but(cause=reading.cause + names, detail=reading.detail + names)


class Probe:
    def __init__(self, worker: Worker, clock: Clock, sensors: Sensors | None = None) -> None:
        self._worker, self._clock = worker, clock
        self._sensors = sensors or Sensors()
        self._devices: dict[tuple[Path, str], _Device] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.withdraw()
        self._sensors.nvml.close()

    def read(self, policy: Policy, lease_dir: Path) -> Reading:
        """The device that has been idle longest, or else what keeps each from being idle."""
        readings = [self._read(name, policy, lease_dir) for name in policy.devices]
        if idle := [reading for reading in readings if reading.verdict == "idle"]:
            return max(idle, key=lambda reading: reading.idle_seconds)
        return min(readings, key=lambda reading: reading.verdict != "busy").but(
            cause="; ".join(reading.cause for reading in readings),
            detail="; ".join(reading.detail for reading in readings),
        )

    def withdraw(self) -> None:
        """Leave the queues: the run does not want a device just now."""
        for device in self._devices.values():
            device.ticket.drop()

    def _read(self, name: str, policy: Policy, lease_dir: Path) -> Reading:
        device = self._devices.setdefault((lease_dir, name), _Device(Ticket(lease_dir, name)))
        try:
            reading = self._look(name, device, policy, lease_dir)
            queueing = reading.verdict == "idle" or reading.cause == TURN
            if queueing:
                device.ticket.draw()
        except (NvmlUnknown, OSError) as error:
            reading, queueing = unknown(name, error), False
        now = self._clock.elapsed()
        if not queueing:
            device.ticket.drop()
            device.idle_since = None
            return reading
        if device.idle_since is None or now - device.looked_at > UNWATCHED_SECONDS:
            device.idle_since = now
        device.looked_at = now
        return reading.but(idle_seconds=now - device.idle_since)

    def _look(self, name: str, device: _Device, policy: Policy, lease_dir: Path) -> Reading:
        turn = Reading(device=name, verdict="busy", cause=TURN, detail=f"another run has its turn on {name}")
        now = self._clock.elapsed()
        if lease.is_wanted(lease_dir, name):
            return device.with_takers(wanted(name), lease.claims(lease_dir, name), now)
        if device.ticket.someone_is_ahead():
            device.worker_seen_at = now
            self._sensors.cpu.forget()
            return turn
        if lease.is_leased(path := lease.lease_path(lease_dir, name)):
            held = Reading(device=name, verdict="busy", cause="lease", detail=f"another process holds {path}")
            return device.with_takers(held, [path], now)
        device.takers = None
        reading = self._sensors.read(name, policy, self._worker.pids())
        if reading.cause == "utilization" and now - device.worker_seen_at < AFTERGLOW_SECONDS:
            return turn.but(detail=f"the last round may still show in the load of {name}")
        return reading

    @contextmanager
    def guarding(self, admitted: Reading, policy: Policy, lease_dir: Path) -> Generator[Guard]:
        """Watch the device for the length of a round, and go to the back of the queue afterwards."""
        device = self._devices[lease_dir, admitted.device]
        for other in self._devices.values():
            if other is not device:
                other.ticket.drop()
        guard = Guard(admitted, policy, lease_dir, self._sensors, self._worker, device.ticket)
        try:
            with ExitStack() as on_device:
                path = lease.round_path(lease_dir, admitted.device)
                on_device.enter_context(locks.holding(path, 1, shared=True))
                on_device.callback(guard.confirm_release)
                # Foreground work waits for the worker, but not while its round is hashed, synced and logged.
                self._worker.on_gone = on_device.close
                yield guard
        finally:
            device.ticket.drop()
            device.looked_at = device.worker_seen_at = self._clock.elapsed()
            if guard.tripped:
                device.idle_since = None

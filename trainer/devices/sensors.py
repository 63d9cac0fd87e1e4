"""One look at one device. Any error, timeout or odd reading is unknown, and unknown starts nothing."""

from collections.abc import Iterable

import psutil

from ...ledger.names import CPU
from ...ledger.policy import Policy
from ...ledger.values import Reading
from .cpu import CpuLoad
from .gpu import occupancy
from .nvml import Nvml
from .processes import is_ignored


class Sensors:
    def __init__(self) -> None:
        self.nvml, self.cpu = Nvml(), CpuLoad()

    def read(self, device: str, policy: Policy, own_pids: Iterable[int] = ()) -> Reading:
        if device == CPU:
            reading = Reading(device=CPU, verdict="idle", utilization=self._cpu_load(policy, own_pids))
        else:
            reading = occupancy(device, self.nvml.sample(device), policy)
        if reading.verdict != "idle":
            return reading
        if (reading.utilization or 0) > policy.max_utilization:
            limit = f"max_utilization = {policy.max_utilization:g}"
            detail = f"{device} is {reading.utilization:.0f}% busy, above {limit}"
            return reading.but(verdict="busy", cause="utilization", detail=detail)
        return reading.but(detail=f"{device} is idle")

    def _cpu_load(self, policy: Policy, own_pids: Iterable[int]) -> float | None:
        if policy.max_utilization >= 100:
            return None
        rules = policy.ignore_processes
        ignored = [pid for pid in psutil.pids() if is_ignored(pid, rules)] if rules else []
        return self.cpu.others_percent([*own_pids, *ignored])


def unknown(device: str, error: Exception) -> Reading:
    return Reading(device=device, verdict="unknown", cause=str(error), detail=f"{device} is unknown: {error}")


def wanted(device: str) -> Reading:
    return Reading(
        device=device, verdict="busy", cause="wanted", detail=f"a foreground command has asked for {device}"
    )

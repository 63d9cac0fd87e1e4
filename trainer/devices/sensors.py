"""One look at one device. Any error, timeout or odd reading is unknown, and unknown starts nothing."""

from collections.abc import Iterable
from time import monotonic

import psutil

from ...ledger.names import CPU
from ...ledger.policy import Policy
from ...ledger.values import Reading
from .cpu import CpuLoad
from .gpu import occupancy
from .nvml import Nvml
from .processes import is_ignored

# Going through every process on the machine is too costly for each look.
IGNORED_SEARCH_SECONDS = 15


class Sensors:
    def __init__(self, nvml: Nvml | None = None) -> None:
        self.nvml, self.cpu = nvml or Nvml(), CpuLoad()
        self._ignored: list[int] = []
        self._searched: tuple[list[str], float] = [], 0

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
        rules, (last_rules, searched_at) = policy.ignore_processes, self._searched
        if rules != last_rules or (rules and monotonic() > searched_at + IGNORED_SEARCH_SECONDS):
            ignored = [pid for pid in psutil.pids() if is_ignored(pid, rules)]
            if ignored != self._ignored:
                self.cpu.forget()  # earlier samples left out other processes' time
            self._ignored, self._searched = ignored, (rules, monotonic())
        return self.cpu.others_percent(own_pids, self._ignored)


def unknown(device: str, error: Exception) -> Reading:
    return Reading(device=device, verdict="unknown", cause=str(error), detail=f"{device} is unknown: {error}")


def wanted(device: str) -> Reading:
    return Reading(
        device=device, verdict="busy", cause="wanted", detail=f"a foreground command has asked for {device}"
    )

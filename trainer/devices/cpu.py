"""The load that other processes put on the cores that Elver may use."""

import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic, sleep
from typing import NamedTuple

import psutil

from .processes import with_descendants

SHORTEST_WINDOW_SECONDS = 0.3
LONGEST_WINDOW_SECONDS = 3


class _Sample(NamedTuple):
    at: float
    others_seconds: float


class CpuLoad:
    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque()

    def forget(self) -> None:
        self._samples.clear()

    def others_percent(self, own_pids: Iterable[int], ignored_pids: Iterable[int] = ()) -> float:
        """Averaged over the last few seconds, so that a shell command is not taken for a job."""
        cores, pids = os.sched_getaffinity(0), (list(own_pids), {os.getpid(), *ignored_pids})
        while self._samples and self._samples[0].at < monotonic() - LONGEST_WINDOW_SECONDS:
            self._samples.popleft()
        if not self._samples:
            self._samples.append(_sample(cores, *pids))
        first = self._samples[0]
        sleep(max(0, first.at + SHORTEST_WINDOW_SECONDS - monotonic()))
        self._samples.append(last := _sample(cores, *pids))
        share = (last.others_seconds - first.others_seconds) / ((last.at - first.at) * len(cores))
        return min(max(100 * share, 0), 100)


def _sample(cores: set[int], own_pids: list[int], ignored_pids: set[int]) -> _Sample:
    family = [pid for pid in with_descendants(own_pids) if pid not in ignored_pids]
    # A finished process's time passes to the parent that reaps it. If that happens after the parent was
    # read, all that time would look like someone else's, so the rest are read again.
    while None in (seconds := list(map(_cpu_seconds, family))):
        family = [pid for pid, found in zip(family, seconds, strict=True) if found is not None]
    not_others = sum(filter(None, (*seconds, *map(_cpu_seconds, ignored_pids))))
    times = psutil.cpu_times(percpu=True)
    busy = sum(core.user + core.nice + core.system for index, core in enumerate(times) if index in cores)
    return _Sample(monotonic(), busy - not_others)


def _cpu_seconds(pid: int) -> float | None:
    with suppress(psutil.NoSuchProcess):
        times = psutil.Process(pid).cpu_times()
        return times.user + times.system + times.children_user + times.children_system
    return None


def busiest_process() -> int | None:
    # psutil measures from one pass over the processes to the next.
    list(psutil.process_iter(["cpu_percent"]))
    sleep(SHORTEST_WINDOW_SECONDS)
    loads = {
        process.pid: process.info["cpu_percent"] or 0 for process in psutil.process_iter(["cpu_percent"])
    }
    loads.pop(os.getpid(), None)
    return max(loads, key=lambda pid: loads[pid], default=None)

"""What a sample of a GPU means, before a round and during one."""

from collections.abc import Collection

from ...ledger.policy import Policy
from ...ledger.values import Reading
from . import processes
from .nvml import GpuProcess, Sample

MB = 2**20
# What NVML's older memory query adds for the driver itself, at most.
RESERVED_BYTES = 768 * MB
# What a CUDA context and its libraries hold beyond torch's own allocations, at most.
CONTEXT_BYTES = 1536 * MB


def _in_use_by(reading: Reading, foreign: list[GpuProcess]) -> Reading:
    names = processes.describe_all(process.pid for process in foreign)
    return reading.but(verdict="busy", cause=names, detail=f"{reading.device} is in use by {names}")


def _foreign(sample: Sample, policy: Policy, own: Collection[int] = ()) -> list[GpuProcess]:
    others = (process for process in sample.compute if process.pid not in own)
    return [process for process in others if not processes.is_ignored(process.pid, policy.ignore_processes)]


def _reading(uuid: str, sample: Sample) -> Reading:
    return Reading(device=uuid, verdict="idle", utilization=sample.utilization, used_bytes=sample.used_bytes)


def occupancy(uuid: str, sample: Sample, policy: Policy) -> Reading:
    """Who is on the GPU, leaving its utilisation aside. A desktop's graphics processes do not count."""
    reading = _reading(uuid, sample)
    if foreign := _foreign(sample, policy):
        return _in_use_by(reading, foreign)
    # An empty list proves nothing where PIDs are hidden, so memory is the cross-check.
    listed = {process.pid: process.used_bytes for process in sample.compute + sample.graphics}
    if None in listed.values():
        return reading
    unexplained = (
        sample.used_bytes - sum(filter(None, listed.values())) - RESERVED_BYTES * sample.includes_reserved
    )
    if unexplained > policy.unexplained_memory_mb * MB:
        detail = (
            f"{uuid} has {unexplained // MB} MB in use by processes that cannot be seen from here, "
            f"above unexplained_memory_mb = {policy.unexplained_memory_mb}"
        )
        return reading.but(verdict="busy", cause="memory", detail=detail)
    return reading


class Intruders:
    """Tells the round's own processes from everyone else, also where PIDs are hidden or are the host's."""

    def __init__(self, admitted: Reading, policy: Policy) -> None:
        self._admitted, self._policy = admitted, policy
        self._pids_match = processes.shares_host_pids()
        self._grown = self._guessed = False
        self._cuda_users = 0
        self.own_pids: set[int] = set()

    def look(self, sample: Sample, worker_pid: int | None, worker_bytes: int | None) -> Reading | None:
        """`worker_bytes` is the most that the job can have reserved; None until the worker opens the GPU."""
        reading = _reading(self._admitted.device, sample)
        listed = {process.pid for process in sample.compute}
        if family := {pid for pid in listed if processes.belongs_to(pid, worker_pid)}:
            known = set[int]() if self._guessed else self.own_pids
            self.own_pids, self._pids_match, self._guessed = known | family, True, False
        foreign = _foreign(sample, self._policy, self.own_pids)
        if not (self._pids_match or worker_bytes is None) and (everyone := _foreign(sample, self._policy)):
            # The job, under PIDs that mean nothing here. If one is someone else, one too many follows.
            self._guessed = True
            if len(everyone) <= self._expected(everyone, worker_pid):
                self.own_pids, foreign = {process.pid for process in everyone}, []
            else:
                # Which of them are the job's cannot be told, and hidden PIDs may all read 0.
                self.own_pids, foreign = set(), everyone
        if foreign:
            return _in_use_by(reading, foreign)

        own = [process.used_bytes for process in sample.compute if process.pid in self.own_pids]
        estimate = 0 if worker_bytes is None else worker_bytes + CONTEXT_BYTES
        own_bytes = sum(filter(None, own)) if own and all(own) else estimate
        growth = self.growth(sample, own_bytes)
        # It must show twice, since the total and the worker's share are not read at the same instant.
        was_grown, self._grown = self._grown, growth is not None
        return growth if was_grown else None

    def _expected(self, listed: list[GpuProcess], worker_pid: int | None) -> int:
        if len(listed) == 1 or worker_pid is None:
            return 1
        # The sample may be older than the exit of one of them.
        counted, self._cuda_users = self._cuda_users, processes.count_cuda_users(worker_pid)
        return max(counted, self._cuda_users)

    def growth(self, sample: Sample, own_bytes: int = 0) -> Reading | None:
        device, grown = (
            self._admitted.device,
            sample.used_bytes - (self._admitted.used_bytes or 0) - own_bytes,
        )
        if grown <= self._policy.unexplained_memory_mb * MB:
            return None
        detail = f"memory on {device} grew by {grown // MB} MB that are not the worker's"
        return _reading(device, sample).but(verdict="busy", cause="memory", detail=detail)

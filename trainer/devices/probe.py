"""Whether a device is idle. Any error, timeout or odd reading is unknown, and unknown starts nothing."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import psutil

from ...ledger.errors import Refusal
from ...ledger.policy import CPU, Policy
from ...ledger.values import Reading
from .cpu import CpuLoad
from .lease import is_leased, lease_path
from .nvml import Nvml, NvmlUnknown


class Probe:
    def __init__(self, own_pids: Callable[[], Iterable[int]] = tuple) -> None:
        self._own_pids = own_pids
        self._nvml, self._cpu = Nvml(), CpuLoad()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._nvml.close()

    def read(self, policy: Policy, lease_dir: Path) -> Reading:
        device = policy.device
        lease = lease_path(lease_dir, device)
        try:
            if is_leased(lease):
                return Reading(device=device, verdict="busy", cause="lease", detail=f"{lease} is held")
            return self._read_cpu(policy) if device == CPU else self._read_gpu(device, policy)
        except (NvmlUnknown, OSError) as error:
            return Reading(
                device=device, verdict="unknown", cause=str(error), detail=f"{device} is unknown: {error}"
            )

    def _read_cpu(self, policy: Policy) -> Reading:
        load = self._cpu.others_percent(self._own_pids()) if policy.max_utilization < 100 else None
        return _by_utilization(Reading(device=CPU, verdict="idle", utilization=load), policy)

    def _read_gpu(self, uuid: str, policy: Policy) -> Reading:
        sample = self._nvml.sample(uuid)
        reading = Reading(
            device=uuid, verdict="idle", utilization=sample.utilization, used_bytes=sample.used_bytes
        )
        if sample.compute:
            names = ", ".join(describe_process(process.pid) for process in sample.compute)
            return reading.but(verdict="busy", cause=names, detail=f"{uuid} is in use by {names}")
        return _by_utilization(reading, policy)


def _by_utilization(reading: Reading, policy: Policy) -> Reading:
    if reading.utilization is not None and reading.utilization > policy.max_utilization:
        detail = f"{reading.device} is {reading.utilization:.0f}% busy, above max_utilization = {policy.max_utilization:g}"
        return reading.but(verdict="busy", cause="utilization", detail=detail)
    return reading.but(detail=f"{reading.device} is idle")


def describe_process(pid: int) -> str:
    try:
        process = psutil.Process(pid)
        return f"{process.name()} (pid {pid}, {process.username()})"
    except psutil.Error:
        return f"pid {pid}"


def choose_device(request: str) -> tuple[str, str]:
    """Turn `auto`, an index or a UUID into what the config holds, with a line that explains it."""
    if request == CPU:
        return CPU, "the CPU"
    nvml = Nvml()
    try:
        gpus = nvml.gpus()
    except NvmlUnknown as error:
        if not (error.no_driver and request == "auto"):
            raise Refusal(f"cannot list the GPUs ({error}); fix the driver, or pass --device cpu") from None
        gpus = []
    finally:
        nvml.close()
    if request == "auto" and not gpus:
        return CPU, "the CPU, because this machine has no NVIDIA GPU"
    for index, gpu in enumerate(gpus):
        if request in ("auto", str(index), gpu.uuid):
            return gpu.uuid, f"{gpu.name} ({gpu.uuid})"
    known = ", ".join(f"{index} = {gpu.uuid}" for index, gpu in enumerate(gpus)) or "none"
    raise Refusal(f"there is no device {request!r}; pass auto, cpu, or a GPU's index or UUID (here: {known})")

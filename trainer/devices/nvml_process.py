"""The process that talks to NVML, whose calls can hang beyond the reach of any signal."""

import json
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

nvml: Any = pynvml


def _if_supported(query: Callable[[], Any]) -> Any:
    try:
        return query()
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound, nvml.NVMLLibraryMismatchError):
        return None


def _processes(found: Any) -> list[dict[str, int | None]]:
    return [{"pid": process.pid, "used_bytes": process.usedGpuMemory} for process in found or ()]


def _sample(uuid: str) -> dict[str, object]:
    gpu = nvml.nvmlDeviceGetHandleByUUID(uuid)
    mig = _if_supported(lambda: nvml.nvmlDeviceGetMigMode(gpu))
    if mig and mig[0] == nvml.NVML_DEVICE_MIG_ENABLE:
        return {"error": "MIG is on, and NVML cannot tell when an instance is idle; use a GPU without MIG"}
    compute = _processes(nvml.nvmlDeviceGetComputeRunningProcesses(gpu))
    # Only the newer query leaves out the memory that the driver reserves for itself.
    newer = _if_supported(lambda: nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2))
    memory = newer or nvml.nvmlDeviceGetMemoryInfo(gpu)
    if memory.used > memory.total:
        return {"error": "an odd reading, with more memory in use than there is"}
    return {
        "compute": compute
        + _processes(_if_supported(lambda: nvml.nvmlDeviceGetMPSComputeRunningProcesses(gpu))),
        "graphics": _processes(_if_supported(lambda: nvml.nvmlDeviceGetGraphicsRunningProcesses(gpu))),
        "utilization": nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
        "used_bytes": memory.used,
        "includes_reserved": newer is None,
    }


def _list() -> dict[str, object]:
    handles = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    return {
        "gpus": [
            {"uuid": nvml.nvmlDeviceGetUUID(gpu), "name": nvml.nvmlDeviceGetName(gpu)} for gpu in handles
        ]
    }


def _explain(error: Exception) -> dict[str, object]:
    text = str(error)
    if isinstance(error, nvml.NVMLError_NotSupported):
        wsl = "microsoft" in Path("/proc/version").read_text().lower()
        where = "under WSL2 this driver" if wsl else "this driver (as under WSL2 or MIG)"
        text += f": {where} does not report a GPU's processes, memory or load, so idleness cannot be judged"
    elif isinstance(error, nvml.NVMLError_NotFound):
        text += ": this machine has no GPU with that UUID; `nvidia-smi -L` lists them"
    elif isinstance(error, nvml.NVMLLibraryMismatchError):
        text = "the driver is too old for the installed nvidia-ml-py; update the driver"
    return {
        "error": text,
        "no_driver": isinstance(error, nvml.NVMLError_LibraryNotFound | nvml.NVMLError_DriverNotLoaded),
    }


def serve() -> None:
    control, initialised = socket.socket(fileno=sys.stdin.fileno()), False
    while request := control.recv(1000).decode():
        try:
            if not initialised:
                nvml.nvmlInit()
                initialised = True
            answer = _list() if request == "list" else _sample(request)
        except Exception as error:  # a library mismatch is not an NVMLError
            answer = _explain(error)
        control.send(json.dumps(answer).encode())


if __name__ == "__main__":
    with suppress(ConnectionError):
        serve()

"""The process that talks to NVML. Its calls can hang beyond any signal, so they stay out of the controller."""

import json
import socket
import sys
from typing import Any

import pynvml

nvml: Any = pynvml


def _processes(query: Any, handle: Any) -> list[dict[str, int | None]]:
    return [{"pid": process.pid, "used_bytes": process.usedGpuMemory} for process in query(handle)]


def _mps_processes(handle: Any) -> list[dict[str, int | None]]:
    try:
        return _processes(nvml.nvmlDeviceGetMPSComputeRunningProcesses, handle)
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
        return []


def _sample(uuid: str) -> dict[str, object]:
    handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
    return {
        "compute": _processes(nvml.nvmlDeviceGetComputeRunningProcesses, handle) + _mps_processes(handle),
        "utilization": nvml.nvmlDeviceGetUtilizationRates(handle).gpu,
        "used_bytes": nvml.nvmlDeviceGetMemoryInfo(handle).used,
    }


def _list() -> dict[str, object]:
    handles = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    return {
        "gpus": [
            {"uuid": nvml.nvmlDeviceGetUUID(gpu), "name": nvml.nvmlDeviceGetName(gpu)} for gpu in handles
        ]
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
            absent = isinstance(error, nvml.NVMLError_LibraryNotFound | nvml.NVMLError_DriverNotLoaded)
            answer = {"error": str(error), "no_driver": absent}
        control.send(json.dumps(answer).encode())


if __name__ == "__main__":
    serve()

"""Turns what a user calls a device into what leases and configs call it."""

from ...ledger.errors import Refusal
from ...ledger.names import CPU
from .nvml import Nvml, NvmlUnknown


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

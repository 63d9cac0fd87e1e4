"""Turns what a user calls a device into what leases and configs call it."""

import os

from ...ledger.errors import Refusal
from ...ledger.names import CPU
from .nvml import Gpu, Nvml, NvmlUnknown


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
    if request == "auto" and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return _first_visible(visible, gpus)
    for index, gpu in enumerate(gpus):
        if request in ("auto", str(index), gpu.uuid):
            return gpu.uuid, f"{gpu.name} ({gpu.uuid})"
    known = ", ".join(f"{index} = {gpu.uuid}" for index, gpu in enumerate(gpus)) or "none"
    raise Refusal(f"there is no device {request!r}; pass auto, cpu, or a GPU's index or UUID (here: {known})")


def _first_visible(visible: str, gpus: list[Gpu]) -> tuple[str, str]:
    first = visible.partition(",")[0].strip()
    if first in ("", "-1"):
        return CPU, "the CPU, because CUDA_VISIBLE_DEVICES hides every GPU"
    named = [gpu for gpu in gpus if gpu.uuid.startswith(first)]
    # CUDA numbers GPUs fastest first and NVML by bus, which agree only if asked to or if all are alike.
    same_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({gpu.name for gpu in gpus}) == 1
    if same_order:
        named += [gpu for index, gpu in enumerate(gpus) if str(index) == first]
    if len(named) != 1:
        raise Refusal(
            f"cannot tell which GPU CUDA_VISIBLE_DEVICES={visible} means; pass --device with its UUID"
        )
    return named[0].uuid, f"{named[0].name} ({named[0].uuid})"

"""What `doctor` finds out about the driver, torch and the lease folder."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from ..devices.nvml import Nvml, NvmlUnknown
from ..finding import Finding

TORCH_SECONDS = 120
# In a process of its own, and without a CUDA context, which would count as work on the GPU.
_ASK_TORCH = (
    "import json, torch as t; print(json.dumps([t.__version__, t.version.cuda, t.cuda.is_available()]))"
)


def examine_machine(
    lease_dir: Path, *, needs_gpu: bool | None = None, needs_torch: bool = True
) -> list[Finding]:
    """`needs_gpu` is None without a run: then a GPU is expected if the machine has one."""
    driver, has_gpu = _driver(needs_gpu)
    torch = [examine_torch(has_gpu if needs_gpu is None else needs_gpu)] if needs_torch else []
    return [driver, *torch, _leases(lease_dir)]


def _driver(needs_gpu: bool | None) -> tuple[Finding, bool]:
    nvml = Nvml()
    try:
        gpus = nvml.gpus()
    except NvmlUnknown as error:
        if needs_gpu is False or (error.no_driver and not needs_gpu):
            detail = f"no usable NVIDIA driver ({error}), which a CPU run does not need"
            return Finding("driver", "ok", detail), False
        advice = "check that `nvidia-smi` works; after an upgrade, reboot"
        return Finding("driver", "problem", str(error), advice), False
    finally:
        nvml.close()
    names = ", ".join(f"{gpu.name} ({gpu.uuid})" for gpu in gpus)
    return Finding("driver", "ok", names or "no GPU"), bool(gpus)


def examine_torch(needs_gpu: bool) -> Finding:
    if not needs_gpu:
        # Loading torch takes a core for seconds, and a round on the CPU would give way to that.
        try:
            return Finding("torch", "ok", f"torch {metadata.version('torch')}")
        except metadata.PackageNotFoundError:
            return Finding(
                "torch", "problem", "torch is not installed", f"{sys.executable} -m pip install torch"
            )
    try:
        command = [sys.executable, "-P", "-c", _ASK_TORCH]
        answer = subprocess.run(command, capture_output=True, timeout=TORCH_SECONDS, check=True)
    except subprocess.SubprocessError:
        return Finding("torch", "problem", "torch does not load", f"try {sys.executable} -c 'import torch'")
    version, cuda, available = json.loads(answer.stdout.splitlines()[-1])
    build = f"torch {version}, built " + (f"for CUDA {cuda}" if cuda else "without CUDA")
    if not available:
        return Finding(
            "torch", "problem", f"{build}, cannot use the GPU", "install a CUDA build that suits the driver"
        )
    return Finding("torch", "ok", build)


def _leases(folder: Path) -> Finding:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return Finding(
            "leases", "problem", f"{nearest} is not a folder you can write in", f"install -d -m 1777 {folder}"
        )
    if unreadable := [path for path in folder.glob("*") if path.exists() and not os.access(path, os.R_OK)]:
        return Finding("leases", "problem", f"{unreadable[0]} cannot be read", f"chmod a+r {unreadable[0]}")
    if nearest == folder and not folder.stat().st_mode & 0o022:
        return Finding(
            "leases", "ok", f"{folder} is yours alone", f"`chmod 1777 {folder}` lets others ask for devices"
        )
    return Finding("leases", "ok", f"{folder} can be shared")

"""Checks the machine and a run, and answers "why is it not training?"."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.names import CPU
from ...ledger.policy import Policy
from ...ledger.values import Reading
from ...projections.state import State
from ...projections.status import cooldown_detail
from ...recipes.finding import COMMAND
from ..devices import lease
from ..devices.cpu import busiest_process
from ..devices.nvml import Nvml, NvmlUnknown
from ..devices.probe import AFTERGLOW_SECONDS
from ..devices.processes import describe, describe_all
from ..devices.sensors import Sensors, unknown
from ..devices.turns import Ticket
from ..files import inputs, locks, storage
from ..finding import Finding
from ..run import Run
from ..slurm.checks import examine_cluster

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
    torch = [_torch(has_gpu if needs_gpu is None else needs_gpu)] if needs_torch else []
    return [driver, *torch, _leases(lease_dir)]


def examine_run(run: Run) -> list[Finding]:
    state = run.state()
    on_slurm, needs_torch = state.policy.placement == "slurm", state.policy.recipe != COMMAND
    if on_slurm:
        findings = [_torch(needs_gpu=False)] if needs_torch else []
    else:
        findings = examine_machine(
            run.lease_dir(state), needs_gpu=state.policy.devices != [CPU], needs_torch=needs_torch
        )
    checks: dict[str, Callable[[Run, State], str]] = {"config": _config, "data": _data, "disk": _disk}
    for topic, check in checks.items():
        try:
            findings.append(Finding(topic, "ok", check(run, state)))
        except Refusal as refusal:
            findings.append(Finding(topic, "problem", str(refusal)))
    # First, since it takes a while and the run moves on.
    devices = list(examine_cluster(run, state)) if on_slurm else _devices(run)
    return [*findings, *_controller(run), *devices]


def why_not_training(findings: list[Finding]) -> Finding | None:
    return next(
        (found for verdict in ("problem", "waiting") for found in findings if found.verdict == verdict), None
    )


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


def _torch(needs_gpu: bool) -> Finding:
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


def _config(run: Run, state: State) -> str:
    run.require_logged_config(state)
    return f"{run.config_path} is the logged one"


def _data(run: Run, state: State) -> str:
    hashes = inputs.Hashes()
    inputs.require_pins(run.root, state.policy, state.pins, hashes)
    inputs.train_hashes(run.root, state.policy, hashes)
    run.data.status(state.policy)
    hashes.of_weights(run.model_path(state))
    return "the training files and the weights are there, and the dev sets are the pinned ones"


def _disk(run: Run, state: State) -> str:
    run.require_writable()
    found = storage.measure(run.root, run.model_path(state))
    storage.refuse_small_cap(state.policy.keep_rounds, state.policy.max_run_gb, found.model_bytes)
    if lack := storage.shortage(state, found):
        raise Refusal(lack[1])
    used, free = found.run_bytes / storage.GB, min(found.free_bytes.values()) / storage.GB
    return f"the run holds {used:.2f} GB, and {free:.1f} GB are free"


def _controller(run: Run) -> Iterator[Finding]:
    status, state = run.status(), run.state()
    pause, resume = state.pace.pause, f"elver resume {run.root}"
    if status.needs_operator and pause and pause.cause == "rollback" and state.phase != "uncertain":
        # The operator's own doing, and no fault.
        detail = "the run is paused after a rollback, so that no round replaces the restored weights"
        yield Finding("run", "waiting", detail, resume)
    elif status.needs_operator:
        yield Finding("run", "problem", f"{status.state}: {status.detail}")
    elif state.on_plateau and state.pace.cooldown_until > run.clock.now() and not run.markers(state):
        advice = "the model has learned what this data teaches; add training data, and rounds start again"
        yield Finding("run", "waiting", cooldown_detail(state), advice)
    elif status.state == "paused" or run.markers(state):
        yield Finding("run", "waiting", f"{status.state}: {status.detail}")
    elif status.controller_alive and state.observation and state.observation.condition == "idle":
        yield Finding("run", "waiting", status.detail)
    elif status.controller_alive and status.state != "waiting_for_gpu":
        verdict = "ok" if status.state == "round_active" else "waiting"
        yield Finding("run", verdict, f"{status.state}: {status.detail}")
    if status.controller_alive:
        yield Finding("controller", "ok", "running")
    else:
        yield Finding("controller", "waiting", "no controller is running", f"elver run {run.root}")


def _devices(run: Run) -> list[Finding]:
    """Nothing while the run itself may be what is on a device."""
    before, sensors = run.state(), Sensors()
    if _is_training(run, before):
        return []
    try:
        found = [
            _device(name, before.policy, run.lease_dir(before), sensors) for name in before.policy.devices
        ]
    finally:
        sensors.nvml.close()
    after = run.state()
    if _is_training(run, after) or after.pace.next_round != before.pace.next_round:
        return []
    if any(finding.verdict == "ok" for finding in found):  # one idle device is enough
        return [Finding(finding.topic, "ok", finding.detail) for finding in found]
    return found


def _is_training(run: Run, state: State) -> bool:
    if state.attempt:
        return state.phase != "uncertain" and locks.is_held(run.turn_lock)
    # A round that has just ended still shows in the load.
    ended_at = state.pace.cooldown_until - state.policy.cooldown_seconds
    return 0 <= run.clock.now() - ended_at < AFTERGLOW_SECONDS


def _device(device: str, policy: Policy, lease_dir: Path, sensors: Sensors) -> Finding:
    claims = lease.claims(lease_dir, device)
    try:
        for path in (*claims, lease.lease_path(lease_dir, device)):
            if locks.is_held(path):
                holders = describe_all([process.pid for process in locks.holders(path)] or locks.takers(path))
                by_run = path not in claims and Ticket(lease_dir, device).someone_is_ahead()
                advice = (
                    "another run has its turn; runs alternate" if by_run else "rounds resume when that ends"
                )
                return Finding(
                    device, "waiting", f"{holders or 'a process that cannot be seen'} holds {path}", advice
                )
        reading = sensors.read(device, policy)
    except (NvmlUnknown, OSError) as error:
        reading = unknown(device, error)
    if reading.verdict == "idle":
        return Finding(device, "ok", reading.detail)
    if reading.verdict == "unknown":
        return Finding(device, "problem", reading.detail, "no round starts until the device can be read")
    return Finding(device, "waiting", reading.detail, _advice(reading))


def _advice(reading: Reading) -> str:
    if reading.cause == "memory":
        return "find it with `nvidia-smi` on the host; if it is resident, raise unexplained_memory_mb"
    if reading.cause != "utilization":
        return "wait for it or end it; if it is resident and may be ignored, add its name to ignore_processes"
    if reading.device == CPU and (pid := busiest_process()):
        return f"the busiest is {describe(pid)}; add it to ignore_processes, or raise max_utilization"
    return "something is drawing on it, such as a desktop; wait, or raise max_utilization"

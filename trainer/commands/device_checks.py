"""What `doctor` finds on a run's devices.

Unlike the controller's probe, it makes no lease file and takes no place in the queue.
"""

from pathlib import Path

from ...ledger.names import CPU
from ...ledger.policy import Policy
from ...ledger.values import Reading
from ...projections.state import State
from ..devices import lease
from ..devices.cpu import busiest_process
from ..devices.nvml import NvmlUnknown
from ..devices.probe import AFTERGLOW_SECONDS
from ..devices.processes import describe, describe_all
from ..devices.sensors import Sensors, unknown
from ..devices.turns import Ticket
from ..files import locks
from ..finding import Finding
from ..run import Run


def examine_devices(run: Run) -> list[Finding]:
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

"""Slurm's commands. submitit asks `sacct`, which needs a database and cannot tell silence from absence."""

import os
import subprocess
from dataclasses import dataclass

from ...ledger.errors import Refusal
from ...ledger.policy import Policy
from .settings import sbatch_options

ANSWER_SECONDS = 45
# Any other state, also one that a later Slurm adds, may still have processes.
ENDED = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    }
)
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
# They would hide jobs, overrule the settings, or pass an enclosing job's resources off as the new one's.
_MISLEADING = ("SBATCH_", "SCANCEL_", "SQUEUE_", "SLURM_", "SRUN_", "CUDA_VISIBLE_DEVICES")


class NoAnswer(Refusal):
    """What Slurm holds is unknown."""

    cause = "slurm"


@dataclass(frozen=True)
class Listed:
    id: str
    state: str
    reason: str
    node: str
    queue_seconds: float | None
    """None until it has started."""
    name: str

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def over_a_limit(self) -> bool:
        """Many sites take such a job, and then keep it queued for ever."""
        return self.state == "PENDING" and (self.reason == "PartitionTimeLimit" or "PerJob" in self.reason)


def guarded(*command: str) -> list[str]:
    """With a deadline that holds even if the controller dies, and out of reach of the terminal's Ctrl-C."""
    unset = [
        f"--unset={name}"
        for name in os.environ
        if name.startswith(_MISLEADING) and name not in _FINDS_THE_CLUSTER
    ]
    return ["timeout", "--kill-after=5", str(ANSWER_SECONDS), "env", *unset, "SLURM_TIME_FORMAT=%s", *command]


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(guarded(*command), stdin=subprocess.DEVNULL, capture_output=True, errors="replace")


def _complaint(answer: subprocess.CompletedProcess[str]) -> str:
    return " ".join(answer.stderr.split())[-500:] or f"nothing came within {ANSWER_SECONDS} s"


def _output(*command: str) -> str:
    if (answer := _ask(*command)).returncode:
        raise NoAnswer(f"Slurm does not answer ({_complaint(answer)})")
    return answer.stdout


def jobs_named(prefix: str) -> list[Listed]:
    """This user's, with those that ended in the last few minutes. One request, whatever their number."""
    rows = _output("squeue", "--me", "--all", "--states=all", "--noheader", "--format=%j|%i|%T|%N|%V|%S|%r")
    try:
        return [_listed(row) for row in rows.splitlines() if row.startswith(prefix)]
    except ValueError:
        raise NoAnswer(f"squeue's answer cannot be read: {rows[:200]!r}") from None


def _listed(row: str) -> Listed:
    name, job_id, state, node, submitted, started, reason = row.split("|", 6)
    # A job that waits has an expected start, but no node.
    waited = max(0, int(started) - int(submitted)) if node and started.isdigit() else None
    return Listed(job_id, state, reason, node, waited, name)


def cancel(job_id: str) -> None:
    """Only a later listing shows whether it worked."""
    _ask("scancel", job_id)


def objection(policy: Policy) -> str | None:
    """Why Slurm would not take a round's job. Nothing is submitted."""
    options = sbatch_options(policy, fit=False).items()
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options]
    answer = _ask("sbatch", "--test-only", *flags, "--wrap=true")
    return _complaint(answer) if answer.returncode else None

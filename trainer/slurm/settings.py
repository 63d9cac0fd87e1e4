"""What a run's settings ask of Slurm. Pure."""

import math

from ...ledger.names import CPU
from ...ledger.policy import ANY_GPU, Policy

# For starting Python from a shared folder, and for writing the results to one.
SPARE_SECONDS = 60


def device_for_jobs(request: str) -> tuple[str, str]:
    """What `choose_device` is to a local run. The login node's own GPUs, if any, say nothing."""
    device = ANY_GPU if request == "auto" else request
    return device, f"{'CPUs' if device == CPU else 'a GPU'} that Slurm allocates"


def limit_minutes(policy: Policy, *, fit: bool) -> int | None:
    """A short limit lets backfill place a round in gaps. None is the partition's default."""
    if fit:
        return policy.slurm_fit_minutes
    budgets = policy.load_seconds + policy.step_seconds + policy.score_seconds + policy.slurm_file_seconds
    return policy.slurm_minutes or math.ceil((policy.slice_seconds + budgets + SPARE_SECONDS) / 60)


def sbatch_options(policy: Policy, *, fit: bool) -> dict[str, str | int | bool]:
    options = {
        "partition": policy.slurm_partition,
        "qos": policy.slurm_qos,
        "account": policy.slurm_account,
        "gpus-per-node": None if policy.device == CPU else policy.slurm_gpus,
        "cpus-per-task": policy.slurm_cpus,
        "mem": f"{math.ceil(policy.slurm_memory_gb * 1024)}M" if policy.slurm_memory_gb else None,
        "time": limit_minutes(policy, fit=fit),
        **policy.slurm_options,
    }
    return {key: value for key, value in options.items() if value is not None and value is not False}

"""What the end of a job means for its attempt. Pure."""

from pathlib import Path

from ..worker import messages as msg
from ..worker.client import Interrupted
from .follow import Ended


def meaning(ended: Ended, log: Path) -> msg.Result | Interrupted | None:
    """None if there is no sign that a job ever existed."""
    job, state = f"job {ended.id}", ended.listed.state if ended.listed else None
    result = ended.report.result if ended.report else None
    # As with a local worker, what has finished is no longer interrupted.
    if isinstance(result, msg.Trained) and not ended.missing:
        return result
    if ended.withdrawal:
        reason, detail = ended.withdrawal.reason, ended.withdrawal.detail
        return Interrupted(reason, detail) if reason else msg.Failure(reason="bad_input", detail=detail)
    # A worker that Slurm killed may have been reported as crashed.
    if isinstance(result, msg.Failure) and state not in ("PREEMPTED", "CANCELLED", "TIMEOUT"):
        return result
    if isinstance(result, msg.Trained):
        detail = f"{ended.missing[0]} of {job} did not show whole within slurm_file_seconds"
        detail += "; the job's folder in slurm_folder stays until the next submission"
        return msg.Failure(reason="job_lost", detail=detail)
    match state:
        case "PREEMPTED":
            return Interrupted("scheduler", f"Slurm preempted {job}")
        case "CANCELLED":
            return Interrupted("scheduler", f"{job} was cancelled from outside")
        case "TIMEOUT" | "DEADLINE":
            detail = f"{job} reached its time limit; raise slurm_minutes, or slurm_fit_minutes for a fit"
            return msg.Failure(reason="overran", detail=detail)
        case "OUT_OF_MEMORY":
            return msg.Failure(
                reason="out_of_memory", detail=f"{job} ran out of memory; raise slurm_memory_gb"
            )
        case "NODE_FAIL" | "BOOT_FAIL":
            return msg.Failure(reason="job_lost", detail=f"{job} was lost with its node")
        case _ if ended.report:
            return Interrupted("scheduler", f"{job} was told to end")
        case None if ended.id:
            detail = (
                f"Slurm lists no {job} under this run's name, and it left no result. If the run folder was "
                f"moved to another volume, the job may still be there: `scancel {ended.id}` ends it"
            )
            return msg.Failure(reason="job_lost", detail=detail)
        case None:
            return None
        case _:
            detail = (
                f"{job} ended as {state} without a result; see {log}. "
                "If that is missing, check that the nodes see slurm_folder"
            )
            return msg.Failure(reason="crashed", detail=detail)

"""What `doctor` finds out about a run's cluster. It submits, cancels and makes nothing."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...ledger.errors import Refusal
from ...projections.state import State
from ..files import disk, inputs, storage
from ..finding import Finding
from ..run import Run
from . import scheduler
from .placement import require_submitit
from .scheduler import Listed, NoAnswer
from .shared import SharedFolder


def examine_cluster(run: Run, state: State) -> Iterator[Finding]:
    shared = SharedFolder(run, state, inputs.Hashes())
    yield _folder(shared.root.parent, state)
    try:
        require_submitit()
        jobs = scheduler.jobs_named(f"{shared.name}-")
    except NoAnswer as silence:
        advice = "check that `squeue --me` works here; nothing is submitted until it does"
        yield Finding("slurm", "problem", str(silence), advice)
        return
    except Refusal as refusal:
        yield Finding("slurm", "problem", str(refusal))
        return
    if objection := scheduler.objection(state.policy):
        advice = "mend the slurm_ settings in elver.toml, and run `elver reconfigure RUN`"
        yield Finding("slurm", "problem", f"Slurm would refuse a round ({objection})", advice)
    else:
        yield Finding("slurm", "ok", f"Slurm would take a round; the run's jobs are named {shared.name}-*")
    yield from (_job(job) for job in jobs if not job.ended)


def _folder(folder: Path, state: State) -> Finding:
    nearest = folder if folder.exists() else folder.parent
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        detail = f"{nearest} is not a folder you can write in"
        return Finding("shared", "problem", detail, "check its mount, or change slurm_folder")
    free_gb = disk.free_bytes(nearest) / storage.GB
    verdict = "ok" if free_gb >= state.policy.min_free_gb else "problem"
    return Finding(
        "shared",
        verdict,
        f"{free_gb:.1f} GB are free in {folder}; min_free_gb is {state.policy.min_free_gb:g}",
    )


def _job(job: Listed) -> Finding:
    if job.state == "PENDING":
        detail = f"job {job.id} is queued, and Slurm's reason is: {job.reason}"
        return Finding("job", "waiting", detail, f"`scontrol show job {job.id}` says more")
    return Finding("job", "ok", f"job {job.id} is {job.state.lower()} on {job.node}")

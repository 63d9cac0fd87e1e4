"""The real fork server, whose training jobs also start children, and fail when a file says so."""

import subprocess

import torch

from elver.trainer.worker import server, torch_jobs

train_job = torch_jobs.train_job


def train_with_children(job, report):
    root = job.folder.parents[1]
    # One stays in the job's process group, and one leaves it. Neither keeps its descriptors.
    children = [subprocess.Popen(["sleep", "600"], start_new_session=leaves) for leaves in (False, True)]
    (root / "children").write_text(" ".join(str(child.pid) for child in children))
    if (root / "out-of-memory").exists():
        raise torch.OutOfMemoryError("CUDA out of memory")
    return train_job(job, report)


torch_jobs.train_job = train_with_children
server.serve()

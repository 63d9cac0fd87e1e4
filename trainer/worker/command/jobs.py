"""The command recipe's side of `jobs.Engine`."""

import sys

from .. import messages as msg
from .data import training_files
from .first_weights import make_first_weights as make_first_weights
from .scoring import score_job as score_job
from .train import train_job as train_job


def read_data(job: msg.Prepare | msg.Train) -> tuple[msg.Ready, bytes]:
    training = training_files(job.dataset)
    return training.ready, training.listing


def before_fork() -> None:
    """Nothing is loaded that a fork could spoil."""


def after_fork() -> None:
    """The command sets up its own threads."""


def gpu_bytes(job: msg.Train) -> int:
    """Only NVML can see what another program has reserved. Where it cannot, any amount may be the job's."""
    return int(job.gpu_memory_gb * 10**9) if job.gpu_memory_gb else sys.maxsize

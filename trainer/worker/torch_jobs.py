"""The jobs of a recipe that Elver trains itself, with torch. `command/jobs.py` has the same functions."""

from functools import cache

import torch

from . import messages as msg
from .data import warm_up
from .first_weights import make_first_weights as make_first_weights
from .scores import score_job as score_job
from .train import train_job as train_job


def read_data(job: msg.Prepare | msg.Train) -> tuple[msg.Ready, bytes]:
    training = warm_up(job.dataset, job.weights)
    return training.ready, training.listing


@cache
def _usual_threads() -> int:
    return torch.get_num_threads()


def before_fork() -> None:
    # A thread pool does not survive a fork, so only the forked process may start one.
    _usual_threads()
    torch.set_num_threads(1)


def after_fork() -> None:
    torch.set_flush_denormal(True)
    torch.set_num_threads(_usual_threads())


def gpu_bytes(job: msg.Train) -> int:
    return torch.cuda.max_memory_reserved(0) if torch.cuda.is_initialized() else 0

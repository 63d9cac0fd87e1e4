"""Does each kind of job, wherever the worker runs, and turns what goes wrong into a result."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from ...recipes.errors import Diverged, RecipeError
from ...recipes.finding import COMMAND
from ...recipes.user_code import describe
from ..files import disk
from . import messages as msg
from .steps import JobFailed, Report, failure


class Engine(Protocol):
    """A module that does the jobs of one sort of recipe."""

    def make_first_weights(
        self, dataset: msg.Dataset, seed: int, start: Path | None, target: Path, cache: Path
    ) -> msg.FirstWeights: ...
    def read_data(self, job: msg.Prepare | msg.Train) -> tuple[msg.Ready, bytes]: ...
    def score_job(self, job: msg.Score, report: Report) -> msg.Scored: ...
    def train_job(self, job: msg.Train, report: Report) -> msg.Trained | msg.LeaseTaken: ...
    def before_fork(self) -> None: ...
    def after_fork(self) -> None: ...
    def gpu_bytes(self, job: msg.Train) -> int:
        """The most that the job can have reserved on its GPU so far."""
        ...


def engine(dataset: msg.Dataset) -> Engine:
    """Loaded on demand, so that a command's run never waits for torch."""
    if dataset.recipe.reference == COMMAND:
        from .command import jobs as command_jobs

        return command_jobs
    from . import torch_jobs

    return torch_jobs


def first_weights(
    dataset: msg.Dataset, seed: int, start: Path | None, target: Path, cache: Path
) -> msg.FirstWeights:
    return engine(dataset).make_first_weights(dataset, seed, start, target, cache)


def prepare(job: msg.Prepare | msg.Train) -> msg.Ready:
    """Needs no device, and leaves what it has read in this process for `perform`."""
    ready, listing = engine(job.dataset).read_data(job)
    if isinstance(job, msg.Prepare):
        path = job.listings / ready.generation_sha256
        if disk.sha256_if_present(path) != path.name:
            disk.put_unsynced(path, listing)
    return ready


def perform(job: msg.Score | msg.Train, report: Report) -> msg.Result:
    jobs = engine(job.dataset)
    return jobs.score_job(job, report) if isinstance(job, msg.Score) else jobs.train_job(job, report)


def _torch_out_of_memory() -> type[Exception]:
    return getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)


def outcome(job: Callable[[], msg.Result]) -> msg.Result:
    try:
        return job()
    except JobFailed as failed:
        return failed.failure
    except Diverged as error:
        return failure("diverged", str(error))
    except RecipeError as error:
        return failure("bad_input", str(error))
    except (MemoryError, _torch_out_of_memory()) as error:
        return failure("out_of_memory", f"out of memory: {error}")
    except OSError as error:
        return failure("disk_full" if error.errno in disk.NO_ROOM else "crashed", str(error))
    except Exception as error:
        traceback.print_exc()
        return failure("crashed", describe(error))

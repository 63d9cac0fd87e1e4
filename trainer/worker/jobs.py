"""Does each kind of job, wherever the worker runs, and turns what goes wrong into a result."""

import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from ...recipes.errors import Diverged, RecipeError
from ...recipes.user_code import describe
from .. import disk
from . import messages as msg
from .data import warm_up
from .first_weights import make_first_weights
from .scores import score_job
from .train import JobFailed, Report, train_job


def first_weights(
    dataset: msg.Dataset, seed: int, start: Path | None, target: Path, cache: Path
) -> msg.FirstWeights:
    return make_first_weights(dataset, seed, start, target, cache)


def prepare(job: msg.Prepare | msg.Train) -> msg.Ready:
    """Needs no device, and leaves what it has read in this process for `perform`."""
    training = warm_up(job.dataset, job.weights)
    if isinstance(job, msg.Prepare):
        listing = job.listings / training.ready.generation_sha256
        if disk.sha256_if_present(listing) != listing.name:
            disk.put_unsynced(listing, training.listing)
    return training.ready


def perform(job: msg.Score | msg.Train, report: Report) -> msg.Result:
    return score_job(job, report) if isinstance(job, msg.Score) else train_job(job, report)


def outcome(job: Callable[[], msg.Result]) -> msg.Result:
    try:
        return job()
    except JobFailed as failed:
        return failed.failure
    except Diverged as error:
        return msg.Failure(reason="diverged", detail=str(error))
    except RecipeError as error:
        return msg.Failure(reason="bad_input", detail=str(error)[:2000])
    except (MemoryError, torch.OutOfMemoryError) as error:
        return msg.Failure(reason="out_of_memory", detail=f"out of memory: {error}"[:2000])
    except OSError as error:
        return msg.Failure(
            reason="disk_full" if error.errno in disk.NO_ROOM else "crashed", detail=str(error)
        )
    except Exception as error:
        traceback.print_exc()
        return msg.Failure(reason="crashed", detail=describe(error)[:2000])

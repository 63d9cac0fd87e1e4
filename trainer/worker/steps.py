"""What every training job does, whatever it trains with. This module loads without torch."""

import os
from collections.abc import Callable
from contextlib import suppress

import psutil

from ...ledger.errors import Refusal
from ...ledger.events import FailureReason
from ..devices.lease import take_lease
from . import messages as msg

MAX_DETAIL_CHARACTERS = 2000

Report = Callable[[msg.Progress], None]


def failure(reason: FailureReason, detail: str) -> msg.Failure:
    text = detail.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return msg.Failure(reason=reason, detail=text[:MAX_DETAIL_CHARACTERS])


class JobFailed(Refusal):
    def __init__(self, reason: FailureReason, detail: str) -> None:
        self.failure = failure(reason, detail)
        super().__init__(self.failure.detail)


def occupy_device(job: msg.Train, report: Report) -> bool:
    """False if someone else has the lease. A fit waits for it."""
    while job.lease and not take_lease(job.lease):
        if job.experiment.plan != "fit":
            return False
        report(msg.Progress(stage="waiting"))
    if job.low_priority:
        # Not the very lowest: those can starve a worker past its budgets while it holds the device.
        os.nice(10)
        with suppress(OSError, psutil.Error):  # some sandboxes have no I/O priorities
            psutil.Process().ionice(psutil.IOPRIO_CLASS_BE, 7)
    return True

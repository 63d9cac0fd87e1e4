"""The files through which a controller and its job talk. Each has one writer, and appears whole.

order.json      the controller's: what to do
withdrawn.json  the controller's: do nothing more. It reaches a job even while Slurm is down
started.json    the job's, made exclusively, so that a job which Slurm runs again does nothing
progress.json   the job's, for a fit
out/            the job's stand-in for the attempt's folder
report.json     the job's last act: its result, and the hashes of what is in out/
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field, ValidationError

from ...ledger.events import PreemptionReason
from ...ledger.values import Digest, Value
from ..data.interface import FileName
from ..files import disk
from ..worker import messages as msg

ORDER_FILE = "order.json"
WITHDRAWN_FILE = "withdrawn.json"
STARTED_FILE = "started.json"
PROGRESS_FILE = "progress.json"
REPORT_FILE = "report.json"
LOG_FILE = "job.log"
OUT = "out"

Message = TypeVar("Message", bound=Value)


class Order(Value):
    job: msg.Train
    needs: dict[Path, Digest]


class Withdrawal(Value):
    reason: PreemptionReason | None
    """None if the job asks for more than Slurm will ever give."""
    detail: str


class Started(Value):
    job_id: str
    node: str
    unix: float


class Report(Value):
    result: Annotated[msg.Result, Field(discriminator="kind")] | None
    """None if the job was told to end."""
    files: dict[FileName, Digest]


def is_there(path: Path) -> bool:
    """By listing the folder: NFS remembers for a while that a name was missing, but checks when it lists."""
    try:
        return path.name in os.listdir(path.parent)
    except OSError:
        return False


def has_arrived(path: Path, sha256: str) -> bool:
    with suppress(OSError):
        return is_there(path.parent) and is_there(path) and disk.sha256(path) == sha256
    return False


def read(kind: type[Message], path: Path) -> Message | None:
    """None until all of it shows."""
    with suppress(OSError, ValidationError):
        if is_there(path):
            return kind.model_validate_json(path.read_bytes())
    return None


def write(path: Path, message: Value) -> None:
    disk.put_unsynced(path, message.model_dump_json().encode())

"""The files that pass between Elver and a command: data, checkpoints and working state."""

import hashlib
import json
import os
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ....ledger.errors import Refusal
from ....recipes.errors import BadWeights
from ...files import disk
from ...files.members import plain_members
from ..messages import Source
from .exchange import InvalidResult

SCRATCH = ".exchange"
_STATE, _LEARNED_FROM = "state", "learned-from.json"


@dataclass(frozen=True)
class Checkpoint:
    sha256: str
    path: Path
    """It has the name that the trainer expects, since many libraries go by the suffix."""


@contextmanager
def scratch_beside(path: Path) -> Generator[Path]:
    """On the same volume. A killed job leaves it behind, and the next one clears it."""
    scratch = path.with_name(SCRATCH)
    disk.remove(scratch)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        disk.remove(scratch)


def vacant(scratch: Path, role: str, name: str) -> Path:
    (scratch / role).mkdir(parents=True, exist_ok=True)
    disk.remove(scratch / role / name)
    return scratch / role / name


def named_link(source: Source, scratch: Path, role: str) -> Path:
    """A snapshot, under the name that the user gave the file."""
    (link := vacant(scratch, role, source.origin.name)).symlink_to(source.path.absolute())
    return link


def lend(weights: Path, target: Path) -> Checkpoint:
    """A copy, so the hash is that of what the command loads, and it cannot harm the original."""
    try:
        if target.resolve().is_relative_to(weights.resolve()):
            raise BadWeights(f"{weights} holds the run itself; give the model a folder of its own")
        if not (weights.is_dir() or weights.is_file()):
            raise BadWeights(f"{weights}: there is no such file or folder")
        disk.copy(weights, target)
    except Refusal as refusal:
        raise BadWeights(str(refusal)) from None
    except (FileNotFoundError, PermissionError) as error:
        raise BadWeights(f"{error.filename}: cannot be read: {error.strerror}") from None
    return Checkpoint(disk.sha256(target), target)


def collect(written: Path, key: str, target: Path) -> None:
    """Move what the command wrote to `target`, with copies in place of links, which would not last."""
    try:
        found = plain_members(written) if written.is_dir() else []
    except Refusal as refusal:
        raise InvalidResult(f'wrote an unusable "{key}": {refusal}') from None
    if not (written.is_file() or any(member.kind == "file" for member in found)):
        raise InvalidResult(f'wrote no file at or under the request\'s "{key}"')
    paths = [written, *(written / member.name for member in found if member.kind == "file")]
    if any(path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1) for path in paths):
        copied = written.with_name(".copied")
        disk.copy(written, copied)
        disk.remove(written)
        written = copied
    disk.rename(written, target)


def keep_state(written: Path, key: str, data: Sequence[Source], target: Path) -> None:
    """Working state is the trainer's own, with a list of what it has learned from. It is whole or absent."""
    wrapper = vacant(written.parents[1], "saving", "new")
    wrapper.mkdir()
    collect(written, key, wrapper / _STATE)
    sizes = {source.sha256: source.path.stat().st_size for source in data}
    disk.write(wrapper / _LEARNED_FROM, json.dumps(sizes).encode())
    if os.path.lexists(target):
        disk.rename(target, vacant(written.parents[1], "saving", "old"))
    disk.rename(wrapper, target)


def lend_state(resume: Source, data: Sequence[Source], target: Path) -> bool:
    """False if it is lost or damaged, or has learned from a file that was since retracted or corrected."""
    if disk.sha256_if_present(resume.path) != resume.sha256 or not resume.path.is_dir():
        return False
    sizes: dict[str, int] = json.loads((resume.path / _LEARNED_FROM).read_bytes())
    for gone in sizes.keys() - {source.sha256 for source in data}:
        if not any(_begins_with(source.path, sizes[gone], gone) for source in data):
            return False
    disk.copy(resume.path / _STATE, target)
    return True


def _begins_with(path: Path, size: int, sha256: str) -> bool:
    """A file that was only appended to retracts nothing."""
    if path.stat().st_size <= size:
        return False
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(min(2**20, size - file.tell())):
            digest.update(chunk)
    return digest.hexdigest() == sha256

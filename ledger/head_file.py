"""`ledger.head`: the writer lock, and the last event's place, kept outside the database.

A log that was cut short still has a sound chain, so only this record shows the loss.
"""

import fcntl
import os
from pathlib import Path

from .chain import GENESIS, Head


def line_of(head: Head) -> bytes:
    # The number stands at both ends, so that a reader can tell a line that is half written.
    return f"{head.seq:020} {head.hash} {head.seq:020}\n".encode()


LINE_BYTES = len(line_of(GENESIS))


def head_in(line: bytes) -> Head:
    """A line that is half written or damaged claims no event."""
    try:
        seq, digest, repeated = line.decode().split()
    except ValueError:
        return GENESIS
    return Head(int(seq), digest) if seq == repeated and seq.isdecimal() and int(seq) < 2**63 else GENESIS


def recorded_head(path: Path) -> Head:
    try:
        return head_in(path.read_bytes()[:LINE_BYTES])
    except FileNotFoundError:
        return GENESIS


class WriterLock:
    """Gives the file's descriptor. It is opened each time, so that it outlives no append in a fork."""

    def __init__(self, path: Path) -> None:
        self._path = os.fsencode(path)
        self._descriptor = -1

    def __enter__(self) -> int:
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except BaseException:
            os.close(descriptor)
            raise
        self._descriptor = descriptor
        return descriptor

    def __exit__(self, *error: object) -> None:
        os.close(self._descriptor)

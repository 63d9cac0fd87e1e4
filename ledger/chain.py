"""A place in the hash chain. This module loads nothing heavy, because `status` needs it."""

from typing import NamedTuple


class Head(NamedTuple):
    seq: int
    hash: str


GENESIS = Head(0, "0" * 64)

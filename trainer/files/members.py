"""What a folder checkpoint consists of. Only reading happens here."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ...ledger.errors import Refusal


class Member(NamedTuple):
    name: str
    """The path from the top of the folder."""
    kind: Literal["file", "folder", "other"]
    """A link to a file counts as that file. Other links, mount points and devices are never entered."""
    info: os.stat_result


def members(folder: Path) -> list[Member]:
    """In the order of their names' bytes, so a folder comes before what it holds."""
    return sorted(_below(folder, "", folder.stat().st_dev), key=lambda member: os.fsencode(member.name))


def _below(top: Path, prefix: str, volume: int) -> Iterator[Member]:
    for entry in list(os.scandir(top / prefix)):
        name, info = prefix + entry.name, entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(info.st_mode) and info.st_dev == volume:
            yield Member(name, "folder", info)
            yield from _below(top, f"{name}/", volume)
        elif os.path.isfile(entry):
            yield Member(name, "file", entry.stat())
        else:
            yield Member(name, "other", info)


def plain_members(folder: Path) -> list[Member]:
    found = members(folder)
    if odd := next((member for member in found if member.kind == "other"), None):
        raise Refusal(
            f"{folder / odd.name} is neither a file, a link to a file nor an ordinary folder, "
            "so it cannot be part of a checkpoint; remove it, or put a copy in its place"
        )
    return found

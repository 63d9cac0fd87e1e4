"""The files through which everyone on a machine shares its devices. All are plain flocks.

    <device>.lock    the lease: exclusive for a worker, shared for foreground commands
    <device>.want    shared, while a foreground command waits or runs; `all.want` asks for every device
    <device>.round   shared, from a round's start until the release of the device is confirmed

This module loads quickly, because `elver exec` waits for it.
"""

import os
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path

from ..files import locks

ALL_DEVICES = "all"
HELD_LEASES_VARIABLE = "ELVER_HELD_LEASES"


def lease_path(folder: Path, device: str) -> Path:
    return folder / f"{device}.lock"


def want_path(folder: Path, device: str) -> Path:
    return folder / f"{device}.want"


def round_path(folder: Path, device: str) -> Path:
    return folder / f"{device}.round"


def ensure_lease_dir(folder: Path) -> None:
    if folder.is_dir():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        folder.mkdir()
        # Anyone may add a lease, but not delete another's: that would admit a second holder.
        folder.chmod(0o1777)


def is_leased(lease: Path) -> bool:
    ensure_lease_dir(lease.parent)
    # A moment's patience, because others test the lease by taking it too.
    with locks.holding(lease, 0.01) as free:
        return not free


def first_available(folder: Path, devices: Iterable[str]) -> str | None:
    """For a fit, which may use a device that its caller holds."""
    leases = ((device, lease_path(folder, device)) for device in devices)
    return next((device for device, path in leases if held_by_caller(path) or not is_leased(path)), None)


def claims(folder: Path, device: str) -> list[Path]:
    return [want_path(folder, name) for name in (device, ALL_DEVICES)]


def is_wanted(folder: Path, device: str) -> bool:
    return any(map(locks.is_held, claims(folder, device)))


def take_lease(lease: Path) -> bool:
    """Hold the lease until this process and its children have exited."""
    ensure_lease_dir(lease.parent)
    return locks.acquire(lease, 0.05) is not None


@contextmanager
def telling_children(leases: Iterable[Path]) -> Generator[None]:
    """So that an `elver fit` started meanwhile does not wait for its own parent."""
    before = os.environ.get(HELD_LEASES_VARIABLE)
    os.environ[HELD_LEASES_VARIABLE] = "\n".join(filter(None, [before, *map(str, leases)]))
    try:
        yield
    finally:
        os.environ.pop(HELD_LEASES_VARIABLE, None)
        if before is not None:
            os.environ[HELD_LEASES_VARIABLE] = before


def held_by_caller(lease: Path) -> bool:
    """Whether this process runs under an `elver exec` that holds the lease."""
    return str(lease.resolve()) in os.environ.get(HELD_LEASES_VARIABLE, "").split("\n")

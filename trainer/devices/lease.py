"""A device's lease: a plain flock in a folder that all users share, which flock(1) contends with."""

from contextlib import suppress
from pathlib import Path

from .. import locks


def lease_path(folder: Path, device: str) -> Path:
    return folder / f"{device}.lock"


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
    with locks.holding(lease) as free:
        return not free


def take_lease(lease: Path) -> bool:
    """Hold the lease until this process and its children have exited."""
    ensure_lease_dir(lease.parent)
    # A moment's patience, because probes test the lease by taking it.
    return locks.acquire(lease, 0.05) is not None

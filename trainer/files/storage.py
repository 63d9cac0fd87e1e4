"""Whether there is room for another round, and whether a volume can hold a log at all."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from ...ledger.errors import Refusal
from . import disk

if TYPE_CHECKING:  # `status` loads this module, and must be quick
    from ...projections.state import State

GB = 10**9
# A round writes a candidate, a staged copy, a kept copy and four tables of working state.
MODEL_COPIES_IN_A_ROUND = 7

_NETWORK_FILE_SYSTEMS = re.compile(
    r"9p|afs|beegfs|ceph|cifs|gpfs|lustre|nfs4?|panfs|smb3|smbfs|wekafs"
    r"|fuse\.(ceph|gcsfuse|glusterfs|juicefs|rclone|s3fs|sshfs).*"
)


@dataclass(frozen=True)
class Storage:
    run_bytes: int
    model_bytes: int
    free_bytes: dict[Path, int]


def measure(root: Path, model: Path) -> Storage:
    stores = [root / name for name in ("rounds", "fits", "weights", "snapshots", "annotations")]
    free = {folder: disk.free_bytes(folder) for folder in (root, model.parent, *stores) if folder.exists()}
    linked = [store for store in stores if store.is_symlink() and store.is_dir()]
    run_bytes = disk.tree_bytes(root, *linked)
    return Storage(run_bytes, disk.size(model) if model.exists() else 0, free)


def shortage(state: "State", storage: Storage) -> tuple[str, str] | None:
    """The cause and the story of a lack of room."""
    policy = state.policy
    needed = max(policy.min_free_gb * GB, MODEL_COPIES_IN_A_ROUND * storage.model_bytes)
    for folder, free in storage.free_bytes.items():
        if free < needed:
            return "free_space", (
                f"{free / GB:.2f} GB free for {folder}, and a round needs "
                f"{needed / GB:.2f} GB (min_free_gb); the run goes on once there is room"
            )
    if storage.run_bytes > policy.max_run_gb * GB:
        return "run_cap", (
            f"the run folder holds {storage.run_bytes / GB:.2f} GB, "
            f"above max_run_gb = {policy.max_run_gb:g}; the run goes on once it is smaller. "
            "Retention leaves pinned weights, failed rounds and fits, and linked folders to you"
        )
    return None


def refuse_small_cap(keep_rounds: int, max_run_gb: float, model_bytes: int) -> None:
    # Beside the kept candidates: the first, previous and live weights, and two rounds' files.
    needed = (keep_rounds + 3 + 2 * MODEL_COPIES_IN_A_ROUND) * model_bytes
    if needed > max_run_gb * GB:
        raise Refusal(
            f"keep_rounds = {keep_rounds} needs about {needed / GB:.2f} GB with this model, above "
            f"max_run_gb = {max_run_gb:g}; keep fewer rounds or raise the cap"
        )


def refuse_network_volume(folder: Path) -> None:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    # Of mounts at one point, the last is on top.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if mount and _NETWORK_FILE_SYSTEMS.fullmatch(mount.fstype):
        raise Refusal(
            f"{folder} is on a network file system ({mount.fstype}), where SQLite's write-ahead log and "
            "file locks are not safe; put the run folder on a local disk"
        )

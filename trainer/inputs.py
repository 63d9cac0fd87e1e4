"""The files that a run reads: pinned dev sets, and immutable snapshots of the training data."""

import hashlib
import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from ..ledger.errors import Refusal
from ..ledger.policy import Policy
from ..ledger.values import Pins
from ..projections.retention import SNAPSHOTS
from . import disk
from .worker.messages import Dataset, Source

# A file written this recently can change again without its timestamps changing.
_RACY_SECONDS = 0.05


class Hashes:
    """Hashes a file again only when it looks different, so that polling costs a stat."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[tuple[int, ...], str]] = {}

    def of(self, path: Path) -> str:
        try:
            info = os.stat(path)
            if not stat.S_ISREG(info.st_mode):
                raise Refusal(f"{path}: not a regular file")
            signature = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
            if path in self._known and self._known[path][0] == signature:
                return self._known[path][1]
            settled = abs(time.time() - info.st_ctime) > _RACY_SECONDS
            digest = disk.sha256(path)
        except OSError as error:
            raise Refusal(f"{path}: cannot be read: {error.strerror}") from None
        if settled:
            self._known[path] = signature, digest
        return digest


def current_pins(root: Path, policy: Policy, hashes: Hashes) -> Pins:
    heldout = hashes.of(root / policy.heldout) if policy.heldout else None
    return Pins(dev=tuple(hashes.of(root / name) for name in policy.dev), heldout=heldout)


def require_pins(root: Path, policy: Policy, pins: Pins, hashes: Hashes) -> None:
    found = current_pins(root, policy, hashes)
    names = (*policy.dev, policy.heldout or "")
    for name, pinned, now in zip(names, (*pins.dev, pins.heldout), (*found.dev, found.heldout), strict=True):
        if pinned != now:
            raise Refusal(
                f"{root / name} has changed since it was pinned, so scores would not compare; "
                "restore it, or adopt it with `elver reconfigure RUN --new-dev`"
            )


def generation_of(train_hashes: Sequence[str], pins: Pins) -> str:
    """The scored sets count, because they decide what is left out of training."""
    return hashlib.sha256(f"{' '.join(train_hashes)}\n{pins.model_dump_json()}".encode()).hexdigest()


def poll_generation(root: Path, policy: Policy, pins: Pins, hashes: Hashes) -> str:
    """A hint: the files may change before they are exported."""
    return generation_of([hashes.of(root / name) for name in policy.train], pins)


def source(path: Path, sha256: str) -> Source:
    return Source(path=path, origin=path, sha256=sha256)


def scored_sets(root: Path, policy: Policy, pins: Pins) -> Dataset:
    return Dataset(
        recipe=policy.recipe,
        train=(),
        dev=tuple(source(root / name, sha256) for name, sha256 in zip(policy.dev, pins.dev, strict=True)),
        heldout=source(root / policy.heldout, pins.heldout) if policy.heldout and pins.heldout else None,
    )


def export(root: Path, policy: Policy, pins: Pins, hashes: Hashes) -> tuple[str, Dataset]:
    """Snapshot the training files. The generation is that of the copies, whatever was polled."""
    train = tuple(_snapshot(root / SNAPSHOTS, root / name, hashes) for name in policy.train)
    return generation_of([copy.sha256 for copy in train], pins), scored_sets(root, policy, pins).but(
        train=train
    )


def _snapshot(store: Path, origin: Path, hashes: Hashes) -> Source:
    sha256 = hashes.of(origin)
    if not (store / sha256).is_file() or hashes.of(store / sha256) != sha256:
        disk.ensure_folder(store)
        partial = store / "incoming.partial"
        disk.remove(partial)
        disk.copy(origin, partial)
        sha256 = disk.sha256(partial)
        partial.chmod(0o444)
        disk.publish(partial, store / sha256)
    return Source(path=store / sha256, origin=origin, sha256=sha256)

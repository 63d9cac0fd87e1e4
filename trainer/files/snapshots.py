"""Immutable copies of the training data, each named by its hash and made once.

Under `snapshots/` stand training files, exports (a folder, named by the hash of its manifest), and
listings (the sorted fingerprints of a generation, whose hash the generation is). The originals may be
private, so only those who may change the run can read the copies.
"""

import hashlib
import uuid
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.policy import Policy
from ...ledger.values import Exported
from ...projections.retention import snapshot_path
from ...recipes.selection import count_new
from ..data.source import DataSource
from ..worker.messages import MANIFEST_FILE, Manifest, Source
from . import disk
from .inputs import Hashes


@dataclass(frozen=True)
class Taken:
    train: tuple[Source, ...]
    export: Exported | None
    """None if the data source is empty."""
    source_generation: str


def take(
    root: Path,
    store: Path,
    policy: Policy,
    data: DataSource,
    hashes: Hashes,
    case: str | None = None,
    known: Exported | None = None,
) -> Taken:
    """What counts is what was copied, whatever was polled. `known` is used again if it is still current."""
    train = tuple(_copy_file(store, root / name, hashes) for name in policy.train)
    if (
        known
        and (known.generation, known.case) == (data.status(policy).generation, case)
        and disk.sha256_if_present(store / known.sha256 / MANIFEST_FILE) == known.sha256
    ):
        return Taken(train, known, known.generation)
    return Taken(train, *_export(store, policy, data, case))


def _copy_file(store: Path, origin: Path, hashes: Hashes) -> Source:
    sha256 = hashes.of(origin)
    if not (store / sha256).is_file() or hashes.of(store / sha256) != sha256:
        partial = _vacant_partial(store)
        disk.write(partial, b"")
        disk.make_private(partial)
        disk.copy(origin, partial)
        sha256 = disk.sha256(partial)
        _make_read_only(partial)
        disk.publish(partial, store / sha256)
    return Source(path=store / sha256, origin=origin, sha256=sha256)


def _export(store: Path, policy: Policy, data: DataSource, case: str | None) -> tuple[Exported | None, str]:
    partial = _vacant_partial(store)
    disk.make_folder(partial)
    disk.make_private(partial)
    try:
        export = data.export(policy, partial, case)
        if not (export.files or export.withdrawn):
            return None, export.generation
        names = {name for file in export.files for name in (file.name, *(file.witnesses or {}).values())}
        for name in names:
            if (partial / name).is_symlink() or not (partial / name).is_file():
                raise Refusal(f"the data source's export names {name}, but wrote no such plain file")
            if (partial / name).stat().st_nlink == 1:  # a linked file is not ours to change
                _make_read_only(partial / name)
            disk.sync(partial / name)
        hashes = {name: disk.sha256(partial / name) for name in sorted(names)}
        manifest = Manifest(files=export.files, withdrawn=export.withdrawn, hashes=hashes)
        text = manifest.model_dump_json().encode()
        disk.put(partial / MANIFEST_FILE, text)
        sha256 = hashlib.sha256(text).hexdigest()
        if not _is_whole(store / sha256, hashes | {MANIFEST_FILE: sha256}):
            disk.remove(store / sha256)
            disk.publish(partial, store / sha256)
        return Exported(sha256=sha256, generation=export.generation, case=case), export.generation
    finally:
        disk.remove(partial)


def _is_whole(folder: Path, hashes: dict[str, str]) -> bool:
    return all(disk.sha256_if_present(folder / name) == sha256 for name, sha256 in hashes.items())


def _make_read_only(path: Path) -> None:
    path.chmod(path.stat().st_mode & 0o444)


def _vacant_partial(store: Path) -> Path:
    """A new name each time, since an export that overran may still write under the last one."""
    disk.ensure_folder(store)
    for leftover in list(store.glob("incoming*.partial")):
        disk.remove(leftover)
    return store / f"incoming-{uuid.uuid4().hex}.partial"


@lru_cache(maxsize=1)
def new_examples(root: Path, generation: str, earlier_generation: str) -> int:
    return count_new((root / snapshot_path(generation)).read_bytes(), read_listing(root, earlier_generation))


def read_listing(root: Path, generation: str) -> bytes:
    """One that is lost is empty, so that everything counts as new."""
    path = root / snapshot_path(generation)
    return path.read_bytes() if disk.sha256_if_present(path) == generation else b""

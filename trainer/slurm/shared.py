"""A run's part of the shared folder: copies of a job's inputs, named by their hashes, and one job's folder.

All of it can be made again, so it may be deleted whenever no round is open.
"""

import errno
import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ...projections.retention import STATE_FILE, attempt_folder
from ...projections.state import State
from ...recipes.user_code import source_file
from ..files import disk, inputs, vault
from ..files.folders import CANDIDATE_FILE
from ..run import Run
from ..worker import messages as msg
from ..worker.client import Watch
from . import exchange
from .exchange import Order, Report


class SharedFolder:
    def __init__(self, run: Run, state: State, hashes: inputs.Hashes) -> None:
        assert state.policy.slurm_folder
        # A copy of a run folder has the same id. The inode tells them apart, and survives a move.
        identity = f"{state.run_id} {run.history.log.path.stat().st_ino}"
        self.name = f"elver-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
        self.root = Path(state.policy.slurm_folder, self.name)
        self._files, self._hashes, self._policy = self.root / "files", hashes, state.policy
        self._groups: set[str] = set()
        self._needs: dict[Path, str] = {}

    def job_folder(self, reservation: ev.RoundReserved | ev.FitReserved) -> Path:
        """Its name is the job's too, and is known from the reservation alone."""
        return self.root / f"{self.name}-{Path(attempt_folder(reservation)).name}"

    def make(self) -> None:
        # No parents are made, since they may be a volume that is not mounted.
        self.root.parent.mkdir(exist_ok=True)
        self.root.mkdir(mode=0o700, exist_ok=True)
        # Jobs run code from it, and in a folder for all users anyone could have made it first.
        if self.root.lstat().st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "it belongs to another user", str(self.root))
        self._files.mkdir(exist_ok=True)

    def send(self, job: msg.Train, folder: Path, watch: Watch) -> None:
        """Leave the order for `job` in `folder`, and only what it needs. No job may be alive."""
        self.make()
        self._needs, self._groups = {}, set()

        def sent(source: msg.Source) -> msg.Source:
            watch()
            return source.but(path=self._put(source.path, source.sha256, source.origin.name))

        def sent_if_whole(source: msg.Source | None) -> msg.Source | None:
            with suppress(FileNotFoundError, vault.ChangedWhileCopying):  # a worker can do without
                return source and sent(source)

        dataset, listing = job.dataset, job.trained_listing
        listing = sent_if_whole(inputs.source(listing, listing.name) if listing else None)
        remote = job.but(
            weights=sent(inputs.source(job.weights, self._hashes.of_weights(job.weights))).path,
            resume=sent_if_whole(job.resume),
            trained_listing=listing and listing.path,
            dataset=self._with_recipe(dataset).but(
                dev=tuple(map(sent, dataset.dev)),
                heldout=dataset.heldout and sent(dataset.heldout),
                train=tuple(map(sent, dataset.train)),
                export=dataset.export and self._export(dataset.export, watch),
            ),
            folder=folder / exchange.OUT,
            cache=self.root / "scores.cache",
            low_priority=False,
        )
        unused = [path for path in self._files.iterdir() if path.name not in self._groups]
        for stale in (*unused, *self.root.glob(f"{self.name}-*")):
            disk.remove(stale)
        folder.mkdir()
        exchange.write(folder / exchange.ORDER_FILE, Order(job=remote, needs=self._needs))

    def _put(self, source: Path, sha256: str, name: str, group: str | None = None) -> Path:
        target = self._files / (group or sha256) / name
        if not (target.exists() and self._hashes.of_weights(target) == sha256):
            target.parent.mkdir(parents=True, exist_ok=True)
            vault.copy_checked(source, target, sha256)
        self._needs[target] = sha256
        self._groups.add(group or sha256)
        return target

    def _export(self, manifest: msg.Source, watch: Watch) -> msg.Source:
        path = self._put(manifest.path, manifest.sha256, manifest.path.name)
        for name, sha256 in msg.Manifest.model_validate_json(path.read_bytes()).hashes.items():
            watch()
            # Most files of one export are in the next too, so each is sent once and then linked.
            link = path.with_name(name)
            disk.remove(link)
            disk.link(self._put(manifest.path.with_name(name), sha256, name), link)
            self._needs[link] = sha256
        return manifest.but(path=path)

    def _with_recipe(self, dataset: msg.Dataset) -> msg.Dataset:
        """The job runs the source that the log names, whatever is edited while it waits."""
        recipe, file = dataset.recipe, source_file(dataset.recipe.reference)
        group = hashlib.sha256(json.dumps(recipe.sources, sort_keys=True).encode()).hexdigest()
        copy = self._files / group
        if file:
            home = file.resolve().parent
            recipe = recipe.but(
                reference=f"{copy / file.resolve().name}:{recipe.reference.rpartition(':')[2]}"
            )
        elif command_folder := inputs.command_folder(dataset.root, self._policy):
            home = command_folder.resolve()
            # A project folder outside the run may hold anything, so the nodes must see it where it is.
            in_run = home.is_relative_to(dataset.root)
            recipe = recipe.but(options=recipe.options | {"directory": str(copy if in_run else home)})
            if not in_run:
                return dataset.but(recipe=recipe, root=self.root)
        else:
            return dataset.but(root=self.root)
        copy.mkdir(exist_ok=True)
        self._groups.add(group)
        for name, sha256 in recipe.sources.items():
            if not Path(name).is_absolute() and ".." not in Path(name).parts:
                self._put(home / name, sha256, name, group).chmod((home / name).stat().st_mode)
        return dataset.but(recipe=recipe, root=copy)

    def clear(self, folder: Path, wanted: Mapping[str, str]) -> None:
        """Remove an ended job's folder. `wanted` names the hashes that the next job will need."""
        report = exchange.read(Report, folder / exchange.REPORT_FILE)
        with suppress(OSError):  # the next `send` tries again
            for name, sha256 in report.files.items() if report else ():
                if name in (CANDIDATE_FILE, STATE_FILE) and sha256 in wanted:
                    (self._files / sha256).mkdir(exist_ok=True)
                    disk.rename(folder / exchange.OUT / name, self._files / sha256 / wanted[sha256])
        with suppress(OSError):
            disk.remove(folder)


def fetch(folder: Path, name: str, sha256: str, target: Path) -> bool:
    """Copy one of a job's files into the attempt's folder. False if it does not show whole yet."""
    source, partial = folder / exchange.OUT / name, target / f".{name}.partial"
    if not (exchange.is_there(source.parent) and exchange.is_there(source)):
        return False
    try:
        vault.copy_checked(source, partial, sha256)
    except Refusal:
        return False
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE, errno.EIO):  # a network's volume may yet show it
            return False
        raise
    disk.remove(target / name)
    disk.rename(partial, target / name)
    return True

"""The files that a run reads: the pinned dev sets, the training files and the recipe's source."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.policy import Policy
from ...ledger.values import Pins
from ...recipes.command import CommandOptions
from ...recipes.errors import RecipeError
from ...recipes.finding import COMMAND
from ...recipes.user_code import located, source_file
from ..worker.messages import Dataset, RecipeName, Source
from . import disk
from .members import members

# A file written this recently can change again without its timestamps changing.
_RACY_SECONDS = 0.05


class Hashes:
    """Hashes a file again only when it looks different, so that polling costs a stat."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[object, str]] = {}

    def of(self, path: Path) -> str:
        return self._of(path, may_be_folder=False)

    def of_weights(self, path: Path) -> str:
        """For a folder, polling costs a stat of each thing in it."""
        return self._of(path, may_be_folder=True)

    def _of(self, path: Path, *, may_be_folder: bool) -> str:
        try:
            infos = [os.stat(path)]
            if may_be_folder and stat.S_ISDIR(infos[0].st_mode):
                infos += [member.info for member in members(path)]
            elif not stat.S_ISREG(infos[0].st_mode):
                raise Refusal(f"{path}: not a regular file")
            signature = [(info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for info in infos]
            if path in self._known and self._known[path][0] == signature:
                return self._known[path][1]
            settled = all(abs(time.time() - info.st_ctime) > _RACY_SECONDS for info in infos)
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


def hint_of(
    policy: Policy, pins: Pins, train_hashes: Sequence[str], generation: str, case: str | None
) -> str:
    """Changes whenever the data may have. The scored sets count, because they decide what is left out."""
    parts = [train_hashes, pins.model_dump(), policy.data, generation, case, policy.witnesses, policy.options]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def train_hashes(root: Path, policy: Policy, hashes: Hashes) -> list[str]:
    return [hashes.of(root / name) for name in policy.train]


def recipe_sources(root: Path, policy: Policy, names: Iterable[str], hashes: Hashes) -> dict[str, str]:
    """Today's hashes of the recipe's files. One that is gone is left out."""
    file = source_file(policy.recipe)
    folder = command_folder(root, policy) or (file and (root / file).resolve().parent)
    paths = {name: folder / name for name in names} if folder else {}
    return {name: hashes.of(path) for name, path in paths.items() if path.exists()}


def command_folder(root: Path, policy: Policy) -> Path | None:
    return root / str(policy.options.get("directory", ".")) if policy.recipe == COMMAND else None


def files_in_use(root: Path, policy: Policy) -> list[Path]:
    """The data, and the code that the config names."""
    code = [source_file(reference) for reference in (policy.recipe, policy.data) if reference]
    paths = [root / name for name in (*policy.train, *policy.dev, policy.heldout, *code) if name]
    if folder := command_folder(root, policy):
        with suppress(RecipeError):  # the next job reports it
            paths += [folder / name for name in CommandOptions.of(policy.options).source_names(root)]
    return paths


def source(path: Path, sha256: str) -> Source:
    return Source(path=path, origin=path, sha256=sha256)


def recipe_named(root: Path, policy: Policy, sources: Mapping[str, str]) -> RecipeName:
    return RecipeName(reference=located(policy.recipe, root), options=policy.options, sources=dict(sources))


def scored_sets(root: Path, policy: Policy, pins: Pins, sources: Mapping[str, str]) -> Dataset:
    return Dataset(
        recipe=recipe_named(root, policy, sources),
        root=root,
        dev=tuple(source(root / name, sha256) for name, sha256 in zip(policy.dev, pins.dev, strict=True)),
        heldout=source(root / policy.heldout, pins.heldout) if policy.heldout and pins.heldout else None,
    )

"""Creates a run: its config, its first weights and the first event of its log."""

import math
import os
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from ...ledger.errors import Refusal
from ...ledger.events import RunCreated, Snapshot
from ...ledger.policy import DEFAULT_MODEL, Policy
from ...projections.retention import SNAPSHOTS
from ...projections.state import State
from ...recipes import user_code
from ...recipes.command import CommandOptions
from ...recipes.finding import COMMAND
from ..config import Settings, check_settings, render
from ..data import TrainingData
from ..data.index import index_large_training_files
from ..data.privacy import is_public
from ..data.source import DataSource
from ..devices.choice import choose_device
from ..files import disk, inputs, snapshots, storage, vault
from ..gates import risen_floor
from ..run import Run
from ..slurm.settings import device_for_jobs
from .model_place import FIRST_NAMES, OWN_NAMES, require_fit_for, require_fit_place

# Budgets leave room for a machine that is much busier than it was at `init`.
BUDGET_FACTOR = 20


@dataclass(frozen=True)
class Created:
    state: State
    device: str
    examples: int
    left_out: int
    too_long: int
    from_existing_weights: bool

    @property
    def amount(self) -> str:
        """Elver does not look inside a command's files."""
        unit = "file" if self.state.policy.recipe == COMMAND else "example"
        return f"{self.examples:,} training {unit}{'s' * (self.examples != 1)}"


def init(
    root: Path,
    train: Sequence[Path],
    dev: Sequence[Path],
    *,
    heldout: Path | None = None,
    recipe: str = "parser",
    model: Path | None = None,
    start_from: Path | None = None,
    floor: float | None = None,
    device: str = "auto",
    options: Settings | None = None,
    overrides: Settings | None = None,
    data: TrainingData | None = None,
) -> Created:
    """`model` is where the installed weights live; the run starts from that file if it exists."""
    root = root.resolve()
    _require_vacant(root)
    overrides = dict(overrides or {})
    requested = overrides.pop("device", device)
    names = cast(list[object], requested) if isinstance(requested, list) else str(requested).split(",")
    choose = device_for_jobs if overrides.get("placement") == "slurm" else choose_device
    chosen = dict(choose(str(name).strip()) for name in names)
    settings: Settings = {
        "recipe": recipe,
        "train": [_name(root, path) for path in train],
        "dev": [_name(root, path) for path in dev],
        "model": _name(root, model) if model else DEFAULT_MODEL,
        "device": next(iter(chosen)) if len(chosen) == 1 else list(chosen),
        **({"options": options} if options else {}),
        **({"heldout": _name(root, heldout)} if heldout else {}),
        **({"floor": floor} if floor is not None else {}),
        **overrides,
    }
    if isinstance(lease_dir := settings.get("lease_dir"), str) and lease_dir:
        settings["lease_dir"] = _name(root, Path(os.path.expanduser(lease_dir)))
    for key in ("recipe", "data"):
        if isinstance(reference := settings.get(key), str) and (file := user_code.source_file(reference)):
            settings[key] = _name(root, file) + reference.removeprefix(reference.rpartition(":")[0])
    if settings["recipe"] == COMMAND and isinstance(given := settings.get("options", {}), dict):
        command = CommandOptions.of(cast(Settings, given))
        # Commands run where `init` was typed, so relative paths in them go on meaning the same.
        settings["options"] = cast(Settings, given) | {
            "directory": _name(root, Path(command.directory).resolve())
        }
        if not model and "model" not in overrides:
            settings["model"] = f"model/{command.checkpoint}"
    policy = check_settings({"floor": 0} | settings).policy
    if not (policy.train or policy.data or data):
        raise Refusal(
            "there is no training data; give --train FILE, or a data source with --set data=FILE.py:NAME"
        )
    live = (root / policy.model).resolve()
    require_fit_place(root, policy)
    _nearest_writable(live.parent)
    if live.exists() and start_from:
        raise Refusal(
            f"{live} already holds weights, so --start-from would overwrite them; leave one of them out"
        )

    # Everything is made aside first, so that bad input leaves nothing behind.
    with tempfile.TemporaryDirectory(prefix=".elver-init-", dir=_nearest_writable(root)) as scratch:
        start = live if live.exists() else start_from
        source, devices = DataSource(root, data), " or ".join(chosen.values())
        created = _build(Path(scratch), root, settings, policy, source, start, devices)
        if live.exists() and disk.sha256(live) != created.state.installed.sha256:
            raise Refusal(
                f"{live} holds plain weights, which an install would overwrite; give it as --start-from"
            )
        require_fit_for(Path(scratch) / "first", live)
        _move_in(Path(scratch), root, live, created.state)
    if start and not is_public(start, root):
        _close_weights(root, [] if start == live else [live])
    with Run(root, data=data) as run:
        index_large_training_files(run)
        run.write_status()
    return created


def _require_vacant(root: Path) -> None:
    storage.refuse_network_volume(root)
    if root.exists() and not root.is_dir():
        raise Refusal(f"{root} is a file; the run folder comes first: elver init RUN --train ...")
    for name in OWN_NAMES:
        if os.path.lexists(root / name):
            raise Refusal(f"{root} already holds {name}; choose another folder for the run")


def _nearest_writable(folder: Path) -> Path:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise Refusal(f"cannot write to {folder}: {nearest} is not a writable folder")
    return nearest


def _name(root: Path, path: Path) -> str:
    """Paths inside the run folder are relative, so that the folder can be moved."""
    path = path.absolute()
    path = path.resolve() if path.name == ".." else path.parent.resolve() / path.name
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _build(
    scratch: Path,
    root: Path,
    settings: Settings,
    policy: Policy,
    data: DataSource,
    start: Path | None,
    device: str,
) -> Created:
    hashes = inputs.Hashes()
    pins = inputs.current_pins(root, policy, hashes)
    store = scratch / SNAPSHOTS
    taken = snapshots.take(root, store, policy, data, hashes)
    dataset = inputs.scored_sets(root, policy, pins, {}).with_training(
        store, taken.train, taken.export, policy.witnesses
    )

    from ..worker.jobs import first_weights  # loads torch, so a wrong path is refused first

    with user_code.explained():
        first = first_weights(dataset, policy.seed, start, scratch / "first", scratch / "scores.cache")
    files = [source.sha256 for source in taken.train]
    snapshot = Snapshot(
        generation_sha256=first.data.generation_sha256,
        files=tuple(files),
        export=taken.export,
        hint_sha256=inputs.hint_of(policy, pins, files, taken.source_generation, None),
    )
    disk.put(store / snapshot.generation_sha256, first.listing)
    storage.refuse_small_cap(policy.keep_rounds, policy.max_run_gb, disk.size(scratch / "first"))

    metric, score = first.recipe.metric, first.weights.scores[0]
    measured = {"load_seconds": first.load_seconds, "score_seconds": first.score_seconds}
    budgets = {key: math.ceil(BUDGET_FACTOR * seconds) for key, seconds in measured.items()}
    derived: Settings = {key: seconds for key, seconds in budgets.items() if seconds > getattr(policy, key)}
    if "floor" not in settings:
        derived |= {"floor": metric.floor_under(score), "floor_rises": True}
    config = check_settings(derived | settings)
    policy = config.policy

    vault.keep(scratch, scratch / "first", first.weights.sha256)
    disk.put(scratch / "elver.toml", render(config).encode())
    with Run(scratch, create=True) as run:
        state = run.append(
            RunCreated(
                run_id=uuid.uuid4().hex,
                config=config.settings,
                config_sha256=config.sha256,
                policy=policy,
                recipe=first.recipe,
                pins=pins,
                **dict(snapshot),
                weights=first.weights,
                floor=risen_floor(metric, policy.floor, score) if policy.floor_rises else policy.floor,
            )
        )
        run.write_identity(state)
    return Created(
        state, device, first.data.examples, first.data.left_out, first.data.too_long, start is not None
    )


def _move_in(scratch: Path, root: Path, live: Path, state: State) -> None:
    disk.ensure_folder(root)
    if not live.exists():
        vault.place(scratch / "first", live, state.installed.sha256)
    for name in FIRST_NAMES:
        disk.publish(scratch / name, root / name)


def _close_weights(root: Path, placed: list[Path]) -> None:
    """What is trained from private weights is private too. An install keeps the live file's mode."""
    stores = [root / name for name in ("weights", "rounds", "fits")]
    for store in stores:
        disk.ensure_folder(store)
    for path in (*stores, *placed):
        disk.make_private(path)

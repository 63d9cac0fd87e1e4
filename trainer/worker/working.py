"""The working state that `carry` takes from round to round: its tables and its place in the data."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ...recipes.extension import carried
from ...recipes.files import pack_tables, unpack_tables
from ...recipes.sampling import Position
from ...recipes.state import State
from ..files import disk
from .data import TrainingSet
from .messages import Source
from .model import Model


@dataclass(frozen=True)
class Working:
    state: State
    position: Position

    @classmethod
    def fresh(cls, parent: Model, training: TrainingSet, trained_listing: Path | None = None) -> "Working":
        """What the listing of the parent's data lacks is news. Without a listing, nothing is."""
        state = carried(State.starting_from(parent.weights), parent.spec, training.spec)
        if trained_listing and disk.sha256_if_present(trained_listing) == trained_listing.name:
            return cls(state, Position.after(np.fromfile(trained_listing, np.int64), training.fingerprints))
        return cls(state, Position.start(len(training.corpus)))


def save_working(path: Path, working: Working, training: TrainingSet) -> None:
    position = {
        "steps": torch.tensor([working.state.steps]),
        "fingerprints": torch.tensor(training.fingerprints),
        "visits": torch.tensor(working.position.visits),
        "owed": torch.tensor(working.position.owed),
    }
    disk.put_unsynced(path, pack_tables(training.spec, working.state.tables() | {"position": position}))


def load_working(source: Source, parent: Model, training: TrainingSet) -> Working | None:
    """None if the file is lost or damaged, or has learned from an example that was since retracted."""
    try:
        data = source.path.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(data).hexdigest() != source.sha256:
        return None
    spec, tables = unpack_tables(data, parent.spec)
    stored = tables.pop("position")
    owed = stored.get("owed", torch.zeros_like(stored["visits"]))
    position = Position(stored["visits"].numpy(), owed.numpy()).moved(
        stored["fingerprints"].numpy(), training.fingerprints
    )
    if position is None:
        return None
    return Working(carried(State.of(tables, int(stored["steps"])), spec, training.spec), position)

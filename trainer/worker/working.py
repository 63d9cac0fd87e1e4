"""The working state that `carry` takes from round to round: its tables and its place in the data."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ...recipes.corpus import Corpus, Indices
from ...recipes.files import pack_tables, unpack_tables
from ...recipes.spec import Table
from ...recipes.state import State
from .. import disk
from .messages import Source


@dataclass(frozen=True)
class Working:
    state: State
    visits: Indices
    """How often each example of the corpus has been trained on."""

    @classmethod
    def fresh(cls, weights: Table, corpus: Corpus) -> "Working":
        return cls(State.starting_from(weights), np.zeros(len(corpus), dtype=np.int64))


def save_working(path: Path, working: Working, corpus: Corpus) -> None:
    position = {
        "steps": torch.tensor([working.state.steps]),
        "fingerprints": torch.tensor(corpus.fingerprints),
        "visits": torch.tensor(working.visits),
    }
    disk.put_unsynced(path, pack_tables(working.state.tables() | {"position": position}))


def load_working(source: Source, corpus: Corpus) -> Working | None:
    """None if the file is lost or damaged, or has learned from an example that was since retracted."""
    try:
        data = source.path.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(data).hexdigest() != source.sha256:
        return None
    tables = unpack_tables(data)
    position = tables.pop("position")
    state = State(**tables, steps=int(position["steps"]))
    fingerprints, visits = position["fingerprints"].numpy(), position["visits"].numpy()
    if np.array_equal(fingerprints, corpus.fingerprints):
        return Working(state, visits)
    if not np.isin(fingerprints[visits > 0], corpus.fingerprints).all():
        return None
    # New examples join the pass in progress, so that they are mixed with old ones.
    known, least = dict(zip(fingerprints.tolist(), visits.tolist(), strict=True)), int(visits.min())
    return Working(
        state, np.array([known.get(fingerprint, least) for fingerprint in corpus.fingerprints.tolist()])
    )

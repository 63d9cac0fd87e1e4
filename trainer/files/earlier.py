"""Weights that were live once, and where a copy of them still is."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...projections.history import History
from ...projections.queries import reading
from ...projections.retention import fit_folder, round_folder, weights_file
from .folders import CANDIDATE_FILE


@dataclass(frozen=True)
class Earlier:
    sha256: str
    origin: str
    round: int | None
    score: float
    path: str | None
    """Relative to the run folder; None once pruned."""


def earlier_weights(history: History, *, only_kept: bool = False) -> list[Earlier]:
    """Oldest first."""
    root = history.log.path.parent
    # Listed once, since nearly all the weights of a long run are gone.
    present = {f"{store}/{name}" for store in ("weights", "rounds", "fits") for name in _names(root / store)}
    query = "SELECT sha256, how, round, fit, score FROM installs WHERE how != 'rollback' ORDER BY seq"
    with reading(history) as connection:
        rows = connection.execute(query).fetchall()
    found: list[Earlier] = []
    for sha256, how, index, fit, score in rows:
        places = [weights_file(sha256)] if weights_file(sha256) in present else []
        if index is not None or fit is not None:
            folder = fit_folder(fit) if index is None else round_folder(index)
            places += [f"{folder}/{CANDIDATE_FILE}"] if folder in present else []
        path = next((place for place in places if (root / place).exists()), None)
        if path or not only_kept:
            origin = {"init": "init", "adoption": "outside"}.get(how, "fit")
            found.append(Earlier(sha256, origin if index is None else f"round {index}", index, score, path))
    return found


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []

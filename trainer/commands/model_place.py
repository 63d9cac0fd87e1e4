"""Whether the installed weights can live where a config puts them."""

import os
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.policy import Policy
from ...projections.retention import SNAPSHOTS
from ...recipes.finding import COMMAND
from ..files import live_folder

# What `init` makes. The log comes last: it is what makes the folder a run.
FIRST_NAMES = (
    "weights",
    SNAPSHOTS,
    "scores.cache",
    "elver.toml",
    "identity.json",
    "ledger.head",
    "ledger.db",
)
OWN_NAMES = (*reversed(FIRST_NAMES), "status.json", "rounds", "fits", "annotations", "annotations.db")


def require_fit_place(root: Path, policy: Policy) -> None:
    live = (root / policy.model).resolve()
    if policy.recipe == COMMAND:
        live_folder.refuse_entangled(root, policy)
        if live.is_dir() and not os.listdir(live):
            raise Refusal(
                f"{live} is an empty folder; name a place that is not there yet, "
                f"such as {live / 'checkpoint'}"
            )
    elif live.is_dir() or root.is_relative_to(live):
        raise Refusal(f"{live} is a folder; --model takes a file, such as {live / 'model.safetensors'}")
    if any(live.is_relative_to(root / name) for name in OWN_NAMES):
        raise Refusal(f"{live} is among the run's own files; choose another place for the model")


def require_fit_for(weights: Path, live: Path) -> None:
    if weights.is_dir():
        live_folder.require_replaceable(live)

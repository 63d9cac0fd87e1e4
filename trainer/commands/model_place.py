"""Whether the installed weights can live where a config puts them."""

import os
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.policy import Policy
from ...recipes.finding import COMMAND
from ..files import live_folder


def require_fit_place(root: Path, policy: Policy) -> None:
    live = (root / policy.model).resolve()
    if policy.recipe != COMMAND:
        if live.is_dir() or root.is_relative_to(live):
            raise Refusal(f"{live} is a folder; --model takes a file, such as {live / 'model.safetensors'}")
        return
    live_folder.refuse_entangled(root, policy)
    if live.is_dir() and not os.listdir(live):
        raise Refusal(
            f"{live} is an empty folder; name a place that is not there yet, such as {live / 'checkpoint'}"
        )


def require_fit_for(weights: Path, live: Path) -> None:
    if weights.is_dir():
        live_folder.require_replaceable(live)

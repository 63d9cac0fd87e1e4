"""Keeps weights for rollback, whatever retention does."""

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ..files import vault
from ..run import Run, operator
from ..settle import settled_turn
from .weights import intact_copy, sha256_named


def pin(run: Run, name: str | None, *, pinned: bool = True) -> str:
    # Chosen before waiting, or a round that installs meanwhile would have its own weights pinned.
    name = name or run.state().installed.sha256
    with settled_turn(run) as state:
        if pinned:
            sha256, path = intact_copy(run.history, name)
            vault.keep(run.root, path, sha256)
        elif (sha256 := sha256_named(run.history, name)) not in state.holdings.pinned:
            raise Refusal(f"the weights {sha256[:12]} are not pinned; `elver weights RUN` shows which are")
        run.append(ev.WeightsPinned(sha256=sha256, pinned=pinned, user=operator()))
        return sha256

"""Earlier weights: those that are kept, and those that an operator names."""

from pathlib import Path

from ...ledger.errors import Refusal
from ...projections.history import History
from ..files import disk
from ..files.earlier import Earlier, earlier_weights

SHORTEST_HASH = 8


def kept_weights(history: History) -> list[tuple[Earlier, list[str]]]:
    """Oldest first, each with the roles that keep it from retention."""
    state = history.state()
    roles = {
        "installed": {state.installed.sha256},
        "previous": {state.previous_sha256},
        "pinned": set(state.holdings.pinned),
    }
    return [
        (weights, [role for role, hashes in roles.items() if weights.sha256 in hashes])
        for weights in earlier_weights(history, only_kept=True)
    ]


def sha256_named(history: History, name: str) -> str:
    return _named(history, name)[0].sha256


def intact_copy(history: History, name: str) -> tuple[str, Path]:
    root, matches = history.log.path.parent, _named(history, name)
    for weights in matches:
        if weights.path and disk.sha256(root / weights.path) == weights.sha256:
            return weights.sha256, root / weights.path
    raise Refusal(
        f"the weights {matches[0].sha256[:12]} were pruned or damaged; `elver weights RUN` lists what is kept"
    )


def _named(history: History, name: str) -> list[Earlier]:
    """`name` is the index of the round that installed them, or the start of their hash."""
    matches = [
        weights
        for weights in earlier_weights(history)
        if (weights.round is not None and name in (str(weights.round), f"{weights.round:08}"))
        or (len(name) >= SHORTEST_HASH and weights.sha256.startswith(name))
    ]
    if len({weights.sha256 for weights in matches}) != 1:
        raise Refusal(
            f"{name!r} is neither a round that installed weights nor at least {SHORTEST_HASH} leading digits "
            "of their hash; `elver weights RUN` lists them"
        )
    return matches

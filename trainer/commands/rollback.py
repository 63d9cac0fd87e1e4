"""Installs earlier weights, and pauses the run."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ...projections.retention import weights_file
from ...projections.state import State
from ..files import disk, inputs, live_folder, locks, vault
from ..preparation import UnusableLiveWeights, adopt_live_weights, adopt_recipe, score_weights
from ..run import Run, operator
from ..settle import settled_turn
from ..worker.client import Worker
from .installing import install_or_fail
from .weights import intact_copy


def rollback(run: Run, worker: Worker, name: str | None = None) -> State:
    """Install earlier weights, by default the previous ones, and pause the run."""
    # Chosen before waiting: if a round installs meanwhile, "previous" becomes the very weights to be undone.
    name = name or _last_before_live(run, run.state())
    with _spared_while_waiting(run), settled_turn(run) as state:
        run.require_logged_config(state)
        inputs.require_pins(run.root, state.policy, state.pins, inputs.Hashes())
        if run.model_path(state).is_dir():
            live_folder.refuse_entangled(run.root, state.policy)
        live = disk.sha256_if_present(run.model_path(state))
        if not (name := name or _last_before_live(run, state)):
            raise Refusal("nothing has been installed yet, so there is nothing to go back to")
        sha256, path = intact_copy(run.history, name)
        if sha256 == live:
            raise Refusal(f"the weights {sha256[:12]} are already live")
        state = adopt_recipe(run, state, worker)
        weights = score_weights(run, state, worker, path)
        restoring = sha256 == state.installed.sha256
        if not restoring and not state.recipe.metric.reaches(state.policy.floor, weights.scores[0]):
            raise Refusal(
                f"the weights {sha256[:12]} score {weights.scores[0]:.{state.recipe.metric.decimals}f}, "
                f"short of the configured floor of {state.policy.floor:g}; "
                "edit it and run `elver reconfigure RUN --lower-floor` first"
            )
        state = _preserve_live(run, state, worker, live)
        state = run.append(
            ev.RollbackReserved(proposed_parent_sha256=live, target_sha256=sha256, user=operator())
        )
        intent = ev.InstallIntended(parent_sha256=live, weights=weights, trial=None, working=None)
        return install_or_fail(run, state, path, intent)


@contextmanager
def _spared_while_waiting(run: Run) -> Generator[None]:
    """If the round in flight installs, retention would take the weights that are now the previous ones."""
    state = run.state()
    previous = state.previous_sha256
    if (
        not (state.attempt and locks.is_held(run.turn_lock))
        or not previous
        or previous in state.holdings.pinned
    ):
        yield
        return
    run.append(ev.WeightsPinned(sha256=previous, pinned=True, user=operator()))
    try:
        yield
    finally:
        run.append(ev.WeightsPinned(sha256=previous, pinned=False, user=operator()))


def _last_before_live(run: Run, state: State) -> str | None:
    live = disk.sha256_if_present(run.model_path(state))
    return state.previous_sha256 if live == state.installed.sha256 else state.installed.sha256


def displaced_file(run: Run) -> Path | None:
    """Where the file that the last rollback replaced is kept."""
    *_, last = run.history.log.events_of(["rollback_reserved"])
    assert isinstance(last, ev.RollbackReserved)
    path = run.root / weights_file(last.proposed_parent_sha256) if last.proposed_parent_sha256 else None
    return path if path and path.exists() else None


def _preserve_live(run: Run, state: State, worker: Worker, live: str | None) -> State:
    try:
        state = adopt_live_weights(run, state, worker)
    except UnusableLiveWeights:
        assert live
        # They may be someone's only copy of something. Retention never touches a file it was not told of.
        vault.keep(run.root, run.model_path(state), live)
        return state
    if live not in (None, state.installed.sha256):
        raise Refusal("the live weights keep changing; try again once they are at rest")
    return state

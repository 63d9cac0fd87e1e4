"""The conditional install: stage, verify, sync; log the intent; rename; sync; log the completion.

The rename consumes the staged file, which makes that file a second witness after a crash. A folder
is exchanged with the live one instead, and the staged path is vacated in a second step.
"""

import shutil
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ...projections.state import State
from ..gates import floor_moves
from ..run import Run
from . import disk, live_folder, locks, vault

INSTALLER_WAIT_SECONDS = 60


class ParentChanged(Refusal):
    pass


class EndingFields(TypedDict):
    round: int | None
    wall_seconds: float


def ending_fields(run: Run, state: State) -> EndingFields:
    run.follow_clock()  # a jump moves the attempt's start with it
    began = run.state().open_attempt.at
    return EndingFields(round=state.open_attempt.round, wall_seconds=max(0, run.clock.now() - began))


def staged_path(run: Run, state: State) -> Path:
    model = run.model_path(state)
    return model.with_name(f".{model.name}.{state.run_id}.staged")


@contextmanager
def installer_lock(run: Run, state: State) -> Generator[None]:
    path = run.model_path(state).with_name(state.policy.installer_lock)
    if not path.parent.is_dir():
        disk.ensure_folder(path.parent)
    with locks.holding(path, INSTALLER_WAIT_SECONDS) as mine:
        if not mine:
            raise Refusal(f"another installer has held {path} for {INSTALLER_WAIT_SECONDS} s")
        _complete_exchange(run, state)
        yield


def _complete_exchange(run: Run, state: State) -> None:
    """After a crash between the two steps, this leaves the evidence that a rename would have left."""
    intent = state.attempt and state.attempt.intent
    model, staged = run.model_path(state), staged_path(run, state)
    if (
        intent
        and (model.is_dir() or staged.is_dir())
        and disk.sha256_if_present(staged) not in (None, intent.weights.sha256)
    ):
        live_folder.put_away(staged, model, intent.parent_sha256)


def install(run: Run, state: State, source: Path, intent: ev.InstallIntended) -> State:
    """Make `source` live, if the live weights are still the intent's parent."""
    model, staged = run.model_path(state), staged_path(run, state)
    if model.is_dir():
        live_folder.refuse_entangled(run.root, state.policy)
    with installer_lock(run, state):
        vault.copy_checked(source, staged, intent.weights.sha256)
        if model.exists() and model.is_dir() == staged.is_dir():
            shutil.copymode(model, staged)
        disk.sync_tree(staged)
        disk.sync(staged.parent)
        if disk.sha256_if_present(model) != intent.parent_sha256:
            disk.remove(staged)
            raise ParentChanged(f"{model} was replaced meanwhile, and has been left as it is")
        return finish_install(run, run.append(intent))


def finish_install(run: Run, state: State) -> State:
    """Everything after the intent, under the installer lock."""
    intent, staged = state.open_attempt.intent, staged_path(run, state)
    assert intent
    vault.keep(run.root, staged, intent.weights.sha256)
    # Looked at again, because `cp` takes no lock and the copy above takes a while. Settling takes over.
    if disk.sha256_if_present(model := run.model_path(state)) != intent.parent_sha256:
        raise Refusal(f"{model} was replaced during an install, and has been left as it is")
    live_folder.swap_in(staged, model, intent.parent_sha256)
    return record_install(run, state)


def record_install(run: Run, state: State) -> State:
    intent = state.open_attempt.intent
    assert intent
    disk.sync(run.model_path(state).parent)
    fields, weights = ending_fields(run, state), intent.weights
    if intent.trial:
        ending = ev.Installed(**fields, weights=weights, trial=intent.trial, working=intent.working)
    else:
        ending = ev.RolledBack(**fields, weights=weights)
    return run.append(ending, *floor_moves(state, weights.scores[0], rolled_back=not intent.trial))

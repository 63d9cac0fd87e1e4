"""What the run keeps on disk, and what may be pruned. Age comes from the log, never from files."""

from collections.abc import Container
from functools import lru_cache
from itertools import filterfalse

from ..ledger import events as ev
from .state import Holdings, State

STATE_FILE = "state.safetensors"
SNAPSHOTS = "snapshots"
KINDS_HELD = ("rounds", "fits", "states", "weights", "snapshots")


def round_folder(index: int) -> str:
    return f"rounds/round-{index:08}"


def fit_folder(number: int) -> str:
    return f"fits/fit-{number:08}"


def state_file(index: int) -> str:
    return f"{round_folder(index)}/{STATE_FILE}"


def weights_file(sha256: str) -> str:
    return f"weights/{sha256}.safetensors"


def snapshot_path(sha256: str) -> str:
    return f"{SNAPSHOTS}/{sha256}"


def attempt_folder(reservation: ev.RoundReserved | ev.FitReserved) -> str:
    if isinstance(reservation, ev.RoundReserved):
        return round_folder(reservation.round)
    return fit_folder(reservation.fit)


def hold_snapshot(held: Holdings, snapshot: ev.Snapshot) -> None:
    exported = (snapshot.export.sha256,) if snapshot.export else ()
    in_use = _snapshot_paths(*snapshot.files, *exported, snapshot.generation_sha256)
    held.snapshots_in_use = len(in_use)
    if held.snapshots[-len(in_use) :] != in_use:
        held.snapshots = _without(held.snapshots, set(in_use)) + in_use


# Round after round trains on the same snapshot.
@lru_cache(1)
def _snapshot_paths(*hashes: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(snapshot_path, hashes)))


def hold_weights(held: Holdings, sha256: str, *, pin: bool = False) -> None:
    path = weights_file(sha256)
    held.weights = (*_without(held.weights, {path}), path)
    if pin:
        held.pinned = (*_without(held.pinned, {sha256}), sha256)


def _take_snapshot(state: State, event: ev.WorkerStarted | ev.DataChanged, at: float) -> None:
    hold_snapshot(state.holdings, event)


def _keep_weights(state: State, event: ev.InstallIntended | ev.WeightsAdopted, at: float) -> None:
    hold_weights(state.holdings, event.weights.sha256, pin=event.kind == "weights_adopted")


def _pin(state: State, event: ev.WeightsPinned, at: float) -> None:
    if event.pinned:
        hold_weights(state.holdings, event.sha256, pin=True)
    else:
        state.holdings.pinned = _without(state.holdings.pinned, {event.sha256})


def _keep_folder(state: State, event: ev.Terminal, at: float) -> None:
    """An imported round's folder is never held, and so never pruned."""
    held, reservation = state.holdings, state.open_attempt.reservation
    if reservation.kind == "round_reserved" and event.kind == "failed":
        held.failed_rounds += (reservation.round,)
    elif reservation.kind == "round_reserved":
        held.rounds += (round_folder(reservation.round),)
        if event.working:
            held.states += (state_file(event.working.round),)
    elif reservation.kind == "fit_reserved" and event.kind != "failed":
        held.fits += (attempt_folder(reservation),)


def _release(state: State, event: ev.FolderReleased, at: float) -> None:
    held = state.holdings
    held.failed_rounds = tuple(index for index in held.failed_rounds if index != event.round)
    held.rounds = tuple(sorted((*held.rounds, round_folder(event.round))))


def _begin_pruning(state: State, event: ev.PruneIntended, at: float) -> None:
    state.holdings.pruning = event.paths


def _end_pruning(state: State, event: ev.Pruned, at: float) -> None:
    held = state.holdings
    gone = set(held.pruning).difference(event.spared)
    held.pruning = ()
    for kind in KINDS_HELD:
        if not gone.isdisjoint(paths := getattr(held, kind)):
            setattr(held, kind, _without(paths, gone))


STEPS = (_take_snapshot, _keep_weights, _pin, _keep_folder, _release, _begin_pruning, _end_pruning)


def _without(items: tuple[str, ...], unwanted: Container[str]) -> tuple[str, ...]:
    return tuple(filterfalse(unwanted.__contains__, items))


def needed_paths(state: State) -> dict[str, str]:
    """What stays however old it is, and why."""
    needed = {weights_file(sha256): "pinned" for sha256 in state.holdings.pinned}
    if state.previous_sha256:
        needed[weights_file(state.previous_sha256)] = "the previous weights, for rollback"
    needed[weights_file(state.installed.sha256)] = "the installed weights"
    if working := state.learning.working:
        needed[state_file(working.round)] = "the working state"
        needed[round_folder(working.round)] = "holds the working state"
    if state.awaiting_approval:
        needed[state.awaiting_approval.folder] = "its candidate waits for approval"
    if owed := state.data.unacknowledged:
        needed[round_folder(owed.round)] = "its priority case is not acknowledged yet"
    trained = snapshot_path(state.data.trained_generation_sha256)
    return needed | {trained: "the data that the installed weights were trained on"}


def prunable(state: State, unsafe: Container[str] = ()) -> tuple[str, ...]:
    """What may go, given the paths that a look at the disk found unsafe to delete."""
    held, keep = state.holdings, state.policy.keep_rounds
    # An unsafe folder does not count as one of those kept.
    old_folders = _without(held.rounds, unsafe)[:-keep] + _without(held.fits, unsafe)[:-keep]
    # Each change of the data brings at least a copy and a listing.
    old_snapshots = held.snapshots[: -(held.snapshots_in_use + 2 * keep)]
    old = _without(held.states + held.weights + old_snapshots, unsafe) + old_folders
    return _without(old, needed_paths(state))

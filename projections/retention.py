"""What the run keeps on disk, and what may be pruned. Age comes from the log, never from files."""

from collections.abc import Container

from ..ledger import events as ev
from .state import Holdings, State

STATE_FILE = "state.safetensors"
SNAPSHOTS = "snapshots"
KINDS_HELD = ("rounds", "fits", "states", "weights", "snapshots")


def round_folder(index: int) -> str:
    return f"rounds/round-{index:08}"


def state_file(index: int) -> str:
    return f"{round_folder(index)}/{STATE_FILE}"


def weights_file(sha256: str) -> str:
    return f"weights/{sha256}.safetensors"


def snapshot_path(sha256: str) -> str:
    return f"{SNAPSHOTS}/{sha256}"


def attempt_folder(reservation: ev.RoundReserved | ev.FitReserved) -> str:
    if isinstance(reservation, ev.RoundReserved):
        return round_folder(reservation.round)
    return f"fits/fit-{reservation.fit:08}"


def evolve_holdings(state: State, event: ev.Event) -> Holdings:
    held = state.holdings
    match event:
        case ev.WeightsAdopted():
            return with_weights(held, event.weights.sha256, pin=True)
        case ev.WeightsPinned(pinned=True):
            return with_weights(held, event.sha256, pin=True)
        case ev.WeightsPinned():
            return held.but(pinned=_without(held.pinned, {event.sha256}))
        case ev.WorkerStarted() | ev.DataChanged():
            return with_snapshot(held, event)
        case ev.InstallIntended():
            return with_weights(held, event.weights.sha256)
        case ev.Ending():
            return _after_attempt(held, state.open_attempt.reservation, event)
        case ev.FolderReleased():
            return held.but(
                failed_rounds=tuple(index for index in held.failed_rounds if index != event.round),
                rounds=tuple(sorted((*held.rounds, round_folder(event.round)))),
            )
        case ev.PruneIntended():
            return held.but(pruning=event.paths)
        case ev.Pruned():
            gone = set(held.pruning) - set(event.spared)
            lists = {name: _without(getattr(held, name), gone) for name in KINDS_HELD}
            return held.but(pruning=(), **lists)
        case _:
            return held


def with_snapshot(held: Holdings, snapshot: ev.Snapshot) -> Holdings:
    exported = [snapshot.export.sha256] if snapshot.export else []
    in_use = tuple(
        dict.fromkeys(map(snapshot_path, [*snapshot.files, *exported, snapshot.generation_sha256]))
    )
    return held.but(snapshots=_without(held.snapshots, in_use) + in_use, snapshots_in_use=len(in_use))


def with_weights(held: Holdings, sha256: str, *, pin: bool = False) -> Holdings:
    path = weights_file(sha256)
    pinned = (*_without(held.pinned, {sha256}), sha256) if pin else held.pinned
    return held.but(weights=(*_without(held.weights, {path}), path), pinned=pinned)


def _after_attempt(held: Holdings, reservation: ev.Reservation, ending: ev.Ending) -> Holdings:
    if isinstance(reservation, ev.RollbackReserved | ev.ApprovalReserved):
        return held
    folder = attempt_folder(reservation)
    if isinstance(reservation, ev.FitReserved):
        return held if isinstance(ending, ev.Failed) else held.but(fits=(*held.fits, folder))
    if isinstance(ending, ev.Failed):
        return held.but(failed_rounds=(*held.failed_rounds, reservation.round))
    states = (*held.states, state_file(ending.working.round)) if ending.working else held.states
    return held.but(rounds=(*held.rounds, folder), states=states)


def _without(items: tuple[str, ...], unwanted: Container[str]) -> tuple[str, ...]:
    return tuple(item for item in items if item not in unwanted)


def prunable(state: State, unsafe: Container[str] = ()) -> tuple[str, ...]:
    """What may go, given the paths that a look at the disk found unsafe to delete."""
    held, working, keep = state.holdings, state.learning.working, state.policy.keep_rounds
    needed = {
        weights_file(sha) for sha in (state.installed.sha256, state.previous_sha256, *held.pinned) if sha
    }
    if working:
        needed |= {state_file(working.round), round_folder(working.round)}
    if state.awaiting_approval:
        needed.add(state.awaiting_approval.folder)
    if state.data.unacknowledged:
        needed.add(round_folder(state.data.unacknowledged.round))
    needed.add(snapshot_path(state.data.trained_generation_sha256))
    # An unsafe folder does not count as one of those kept.
    old_folders = _without(held.rounds, unsafe)[:-keep] + _without(held.fits, unsafe)[:-keep]
    # Each change of the data brings at least a copy and a listing.
    old_snapshots = held.snapshots[: -(held.snapshots_in_use + 2 * keep)]
    return _without(_without(held.states + held.weights + old_snapshots, unsafe) + old_folders, needed)

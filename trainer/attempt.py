"""Carries a reserved round or fit to its end, wherever it trains: job, gates, install."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ..ledger import events as ev
from ..ledger.policy import ANY_GPU
from ..ledger.values import Weights
from ..projections.retention import attempt_folder, snapshot_path, state_file
from ..projections.state import State
from .files import disk, folders, inputs, vault
from .files.install import ParentChanged, ending_fields, install, staged_path
from .gates import Hold, Reject, gates_of, judge, made_progress
from .placement import OnProgress, Placement, Trainable
from .plans import checkpoint_seconds
from .preparation import Prepared
from .run import Run
from .worker import messages as msg
from .worker.client import Interrupted, Watch


def run_attempt(
    run: Run,
    reservation: Trainable,
    prepared: Prepared,
    placement: Placement,
    watch: Watch,
    on_progress: OnProgress = lambda progress: None,
) -> State:
    """Needs the run's turn. If this raises, the attempt stays open and is settled like any other."""
    with placement.hosting(run.state(), reservation) as perform:
        state = run.append(reservation, prepared.started)

        def train() -> msg.Result:
            folders.claim(state, run.root / attempt_folder(reservation))
            return perform(_job(run, state, reservation, prepared.dataset), watch, on_progress)

        return _end(run, state, reservation, train)


def rejoin_attempt(run: Run, state: State, placement: Placement, watch: Watch) -> State:
    """Needs the run's turn. The attempt stays open, with no job left, where it is for `settle` to close."""
    reservation = state.open_attempt.reservation
    if state.phase != "working" or not isinstance(reservation, Trainable):
        return state

    def cancel() -> None:
        watch()
        raise Interrupted("pause", 'recovery = "manual"')

    with placement.rejoining(state, watch) as rejoin:
        if rejoin is None:
            return run.state()
        if state.policy.recovery == "manual":
            with suppress(Interrupted):
                rejoin(cancel)
            return run.state()
        disk.remove(staged_path(run, state))  # with no intent logged, it is no witness
        return _end(run, state, reservation, lambda: rejoin(watch))


def _end(run: Run, state: State, reservation: Trainable, train: Callable[[], msg.Result | None]) -> State:
    folder, device = run.root / attempt_folder(reservation), _device_of(reservation)
    try:
        match result := train():
            case None:
                return run.state()
            case msg.Trained() if not _is_device(result.trial.device, device):
                return _fail(run, "wrong_device", f"training ran on {result.trial.device}, not on {device}")
            case msg.Trained():
                return _conclude(run, state, result, folder / folders.CANDIDATE_FILE)
            case msg.LeaseTaken():
                detail = "another process took the device's lease first"
                return run.append(
                    ev.Deferred(**ending_fields(run, state), reason="lease_lost", detail=detail)
                )
            case msg.Failure():
                return _fail(run, result.reason, result.detail)
            case _:
                return _fail(run, "crashed", f"the worker answered {result.kind}")
    except Interrupted as stop:
        working = folders.saved_working_state(run, state)
        return run.append(
            ev.Preempted(**ending_fields(run, state), reason=stop.reason, detail=stop.detail, working=working)
        )
    except FileExistsError:
        return _fail(run, "folder_exists", f"{folder} was already there, and has been left as it is")
    except ParentChanged as error:
        return _fail(run, "parent_changed", str(error))
    except vault.ChangedWhileCopying as error:
        if run.state().phase == "installing":
            raise
        return _fail(run, "bad_candidate", str(error))
    except OSError as error:
        if run.state().phase == "installing":
            raise
        disk.remove(folder.with_name(".claiming"))
        return _fail(run, "disk_full" if error.errno in disk.NO_ROOM else "crashed", str(error))


def _fail(run: Run, reason: ev.FailureReason, detail: str) -> State:
    return run.append(ev.Failed(**ending_fields(run, run.state()), reason=reason, detail=detail))


def _is_device(used: str, asked: str) -> bool:
    any_gpu = asked == ANY_GPU and all(name.startswith("GPU-") for name in used.split(" and "))
    return any_gpu or used == asked


def _device_of(reservation: Trainable) -> str:
    return reservation.reading.device if isinstance(reservation, ev.RoundReserved) else reservation.device


def _job(run: Run, state: State, reservation: Trainable, dataset: msg.Dataset) -> msg.Train:
    policy, working = state.policy, state.learning.working
    is_round, resume = isinstance(reservation, ev.RoundReserved), None
    if working and reservation.experiment.plan == "carry":
        resume = inputs.source(run.root / state_file(working.round), working.sha256)
    return msg.Train(
        dataset=dataset,
        weights=run.model_path(state),
        generation_sha256=state.data.generation_sha256,
        proposed_parent_sha256=reservation.proposed_parent_sha256,
        resume=resume,
        folder=run.root / attempt_folder(reservation),
        cache=run.score_cache,
        experiment=reservation.experiment,
        gates=gates_of(state),
        device=_device_of(reservation),
        lease=None,
        trained_listing=run.root / snapshot_path(state.data.trained_generation_sha256),
        checkpoint_seconds=checkpoint_seconds(state),
        gpu_memory_gb=policy.gpu_memory_gb if is_round else None,
        low_priority=policy.low_priority and is_round,
        budgets=msg.Budgets.of(policy),
    )


def _conclude(run: Run, state: State, result: msg.Trained, candidate: Path) -> State:
    trial = result.trial
    disk.sync_tree(candidate)
    disk.sync(candidate.parent)
    parent = trial.actual_parent_sha256
    if parent != state.installed.sha256 and parent == disk.sha256_if_present(run.model_path(state)):
        state = vault.adopt(run, state, Weights(sha256=parent, scores=trial.before))
    working = folders.saved_working_state(run, state)
    verdict = judge(gates_of(state), trial)
    evidence: dict[str, object] = {
        "trial": trial,
        "working": working,
        "progress": made_progress(state, trial),
    }
    if verdict is None and state.policy.approval:
        behind = ", behind an earlier candidate" if state.awaiting_approval else ""
        verdict = Hold("awaiting_approval", f"it passed the gates, and waits for `elver approve RUN`{behind}")
        evidence["heldout"] = result.heldout
    if verdict:
        ending = ev.Rejected if isinstance(verdict, Reject) else ev.Held
        return run.append(ending.model_validate({**ending_fields(run, state), **asdict(verdict), **evidence}))
    if parent != state.installed.sha256:
        raise ParentChanged(f"{run.model_path(state)} was replaced twice meanwhile")
    weights = Weights(sha256=trial.candidate_sha256, scores=trial.after, heldout=result.heldout)
    intent = ev.InstallIntended(parent_sha256=parent, weights=weights, trial=trial, working=working)
    return install(run, state, candidate, intent)

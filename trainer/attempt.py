"""Carries a reserved round or fit to its end: worker, gates, install."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from ..ledger import events as ev
from ..ledger.values import Weights
from ..projections.retention import attempt_folder, state_file
from ..projections.state import State
from . import disk, folders, inputs, vault
from .devices.lease import held_by_caller, lease_path
from .gates import Hold, Reject, gates_of, judge, made_progress
from .install import ParentChanged, ending_fields, install
from .plans import checkpoint_seconds
from .preparation import Prepared
from .run import Run
from .worker import messages as msg
from .worker.client import Interrupted, Watch, Worker, unwatched


def run_attempt(
    run: Run,
    reservation: ev.RoundReserved | ev.FitReserved,
    prepared: Prepared,
    worker: Worker,
    watch: Watch,
    on_progress: Callable[[msg.Progress], None] = lambda progress: None,
    on_failure: Watch = unwatched,
) -> State:
    """Needs the run's turn. If this raises, the attempt stays open and is settled like any other."""
    state = run.append(reservation, prepared.started)
    folder = run.root / attempt_folder(reservation)
    try:
        folders.claim(state, folder)
        result = worker.run(_job(run, state, reservation, prepared.dataset), watch, on_progress)
        match result:
            case msg.Trained() if result.trial.device != _device_of(reservation):
                detail = f"training ran on {result.trial.device}, not on {_device_of(reservation)}"
                return _fail(run, "wrong_device", detail)
            case msg.Trained():
                return _conclude(run, state, result, folder / folders.CANDIDATE_FILE)
            case msg.LeaseTaken():
                detail = "another process took the device's lease first"
                return run.append(
                    ev.Deferred(**ending_fields(run, state), reason="lease_lost", detail=detail)
                )
            case msg.Failure():
                if result.reason in ("out_of_memory", "crashed", "wrong_device"):
                    on_failure()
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


def _device_of(reservation: ev.RoundReserved | ev.FitReserved) -> str:
    return reservation.reading.device if isinstance(reservation, ev.RoundReserved) else reservation.device


def _job(
    run: Run, state: State, reservation: ev.RoundReserved | ev.FitReserved, dataset: msg.Dataset
) -> msg.Train:
    policy, working = state.policy, state.learning.working
    device, is_round = _device_of(reservation), isinstance(reservation, ev.RoundReserved)
    lease, resume = lease_path(run.lease_dir(state), device), None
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
        device=device,
        lease=None if not is_round and held_by_caller(lease) else lease,
        checkpoint_seconds=checkpoint_seconds(state),
        gpu_memory_gb=policy.gpu_memory_gb if is_round else None,
        low_priority=policy.low_priority and is_round,
        budgets=msg.Budgets.of(policy),
    )


def _conclude(run: Run, state: State, result: msg.Trained, candidate: Path) -> State:
    trial = result.trial
    disk.sync(candidate)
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

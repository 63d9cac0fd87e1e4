"""Checks the machine and a run, and answers "why is it not training?"."""

from collections.abc import Callable, Iterator

from ...ledger.errors import Refusal
from ...ledger.names import CPU
from ...projections.state import State
from ...projections.status import cooldown_detail
from ...recipes.finding import COMMAND
from ..files import inputs, storage
from ..finding import Finding
from ..run import Run
from ..slurm.checks import examine_cluster
from .device_checks import examine_devices
from .machine_checks import examine_machine, examine_torch


def examine_run(run: Run) -> list[Finding]:
    state = run.state()
    on_slurm, needs_torch = state.policy.placement == "slurm", state.policy.recipe != COMMAND
    if on_slurm:
        findings = [examine_torch(needs_gpu=False)] if needs_torch else []
    else:
        findings = examine_machine(
            run.lease_dir(state), needs_gpu=state.policy.devices != [CPU], needs_torch=needs_torch
        )
    checks: dict[str, Callable[[Run, State], str]] = {"config": _config, "data": _data, "disk": _disk}
    for topic, check in checks.items():
        try:
            findings.append(Finding(topic, "ok", check(run, state)))
        except Refusal as refusal:
            findings.append(Finding(topic, "problem", str(refusal)))
    # First, since it takes a while and the run moves on.
    devices = list(examine_cluster(run, state)) if on_slurm else examine_devices(run)
    return [*findings, *_controller(run), *devices]


def why_not_training(findings: list[Finding]) -> Finding | None:
    return next(
        (found for verdict in ("problem", "waiting") for found in findings if found.verdict == verdict), None
    )


def _config(run: Run, state: State) -> str:
    run.require_logged_config(state)
    return f"{run.config_path} is the logged one"


def _data(run: Run, state: State) -> str:
    hashes = inputs.Hashes()
    inputs.require_pins(run.root, state.policy, state.pins, hashes)
    inputs.train_hashes(run.root, state.policy, hashes)
    run.data.status(state.policy)
    hashes.of_weights(run.model_path(state))
    return "the training files and the weights are there, and the dev sets are the pinned ones"


def _disk(run: Run, state: State) -> str:
    run.require_writable()
    found = storage.measure(run.root, run.model_path(state))
    storage.refuse_small_cap(state.policy.keep_rounds, state.policy.max_run_gb, found.model_bytes)
    if lack := storage.shortage(state, found):
        raise Refusal(lack[1])
    used, free = found.run_bytes / storage.GB, min(found.free_bytes.values()) / storage.GB
    return f"the run holds {used:.2f} GB, and {free:.1f} GB are free"


def _controller(run: Run) -> Iterator[Finding]:
    status, state = run.status(), run.state()
    pause, resume = state.pace.pause, f"elver resume {run.root}"
    if status.needs_operator and pause and pause.cause == "rollback" and state.phase != "uncertain":
        # The operator's own doing, and no fault.
        detail = "the run is paused after a rollback, so that no round replaces the restored weights"
        yield Finding("run", "waiting", detail, resume)
    elif status.needs_operator:
        yield Finding("run", "problem", f"{status.state}: {status.detail}")
    elif state.on_plateau and state.pace.cooldown_until > run.clock.now() and not run.markers(state):
        advice = "the model has learned what this data teaches; add training data, and rounds start again"
        yield Finding("run", "waiting", cooldown_detail(state), advice)
    elif status.state == "paused" or run.markers(state):
        yield Finding("run", "waiting", f"{status.state}: {status.detail}")
    elif status.controller_alive and state.observation and state.observation.condition == "idle":
        yield Finding("run", "waiting", status.detail)
    elif status.controller_alive and status.state != "waiting_for_gpu":
        verdict = "ok" if status.state == "round_active" else "waiting"
        yield Finding("run", verdict, f"{status.state}: {status.detail}")
    if status.controller_alive:
        yield Finding("controller", "ok", "running")
    else:
        yield Finding("controller", "waiting", "no controller is running", f"elver run {run.root}")

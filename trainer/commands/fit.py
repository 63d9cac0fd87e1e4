"""Foreground training, with the lease, gates, install and log of a round."""

from functools import partial

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ..attempt import run_attempt
from ..devices.probe import Probe
from ..files import inputs, prune, storage
from ..fit_queue import once_device_is_free
from ..placement import LocalPlacement, OnProgress
from ..plans import plan_fit
from ..preparation import adopt_live_weights, adopt_recipe, log_new_data, prepare
from ..run import Run, operator
from ..settle import settled_turn
from ..slurm.placement import SlurmPlacement
from ..worker.client import Watch, Worker, unwatched


def fit(
    run: Run,
    epochs: int | None = None,
    on_progress: OnProgress = lambda progress: None,
    watch: Watch = unwatched,
) -> ev.Terminal:
    return once_device_is_free(run, partial(_fit, run, epochs, watch), on_progress, watch)


def _fit(run: Run, epochs: int | None, watch: Watch, on_progress: OnProgress) -> ev.Terminal:
    with settled_turn(run, watch) as state, Worker(run.worker_lock) as worker:
        hashes = inputs.Hashes()
        run.require_logged_config(state)
        inputs.require_pins(run.root, state.policy, state.pins, hashes)
        run.require_model(state)
        on_slurm = state.policy.placement == "slurm"
        placement = (
            SlurmPlacement(run, worker) if on_slurm else LocalPlacement(run, Probe(worker, run.clock), worker)
        )
        if lack := storage.shortage(state, placement.storage(state)):
            raise Refusal(lack[1])
        state = adopt_live_weights(run, adopt_recipe(run, state, worker, watch), worker, watch)
        prepared = prepare(run, state, worker, hashes, watch)
        state = log_new_data(run, state, prepared)
        reservation = ev.FitReserved(
            fit=state.pace.next_fit,
            proposed_parent_sha256=state.installed.sha256,
            config_sha256=state.config_sha256,
            experiment=plan_fit(state, epochs, prepared.batches),
            device=placement.fit_device(state),
            user=operator(),
        )
        log = run.history.log
        start = log.head()
        prune.retain(run, run_attempt(run, reservation, prepared, placement, watch, on_progress))
        return [record.event for record in log.records(start) if isinstance(record.event, ev.Terminal)].pop()

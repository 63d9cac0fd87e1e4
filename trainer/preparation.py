"""Jobs that need no device: reading a snapshot of the data, and scoring weights."""

from dataclasses import dataclass
from pathlib import Path

from ..ledger import events as ev
from ..ledger.errors import Refusal
from ..ledger.values import Weights
from ..projections.state import State
from . import disk, inputs, vault
from .run import Run
from .worker import messages as msg
from .worker.client import Watch, Worker, unwatched


class UnusableLiveWeights(Refusal):
    pass


@dataclass(frozen=True)
class Prepared:
    """A snapshot that a worker has read without complaint."""

    dataset: msg.Dataset
    started: ev.WorkerStarted
    batches: int


def prepare(
    run: Run,
    state: State,
    worker: Worker,
    hashes: inputs.Hashes,
    watch: Watch = unwatched,
    weights: Path | None = None,
) -> Prepared:
    store = run.root / inputs.SNAPSHOTS
    known = set(store.iterdir()) if store.is_dir() else set[Path]()
    generation, dataset = inputs.export(run.root, state.policy, state.pins, hashes)
    job = msg.Prepare(
        dataset=dataset, weights=weights or run.model_path(state), budgets=msg.Budgets.of(state.policy)
    )
    try:
        ready = worker.expect(msg.Ready, job, watch)
    except Refusal:
        for snapshot in {source.path for source in dataset.train} - known:
            disk.remove(snapshot)
        raise
    started = ev.WorkerStarted(
        generation_sha256=generation,
        files=tuple(source.sha256 for source in dataset.train),
        examples=ready.examples,
        left_out=ready.left_out,
        too_long=ready.too_long,
    )
    return Prepared(dataset, started, ready.batches)


def log_new_data(run: Run, state: State, prepared: Prepared) -> State:
    started = prepared.started
    if started.generation_sha256 == state.generation_sha256:
        return state
    return run.append(ev.DataChanged(generation_sha256=started.generation_sha256, files=started.files))


def score_weights(run: Run, state: State, worker: Worker, weights: Path, watch: Watch = unwatched) -> Weights:
    """Score on the CPU, which needs no lease and disturbs no GPU."""
    policy = state.policy
    job = msg.Score(
        dataset=inputs.scored_sets(run.root, policy, state.pins),
        weights=weights,
        cache=run.score_cache,
        budgets=msg.Budgets.of(policy),
    )
    return worker.expect(msg.Scored, job, watch).weights


def adopt_live_weights(run: Run, state: State, worker: Worker, watch: Watch = unwatched) -> State:
    """Score and record the live weights, if they are not the ones that the log knows."""
    model = run.model_path(state)
    if disk.sha256_if_present(model) in (None, state.installed.sha256):
        return state
    try:
        return vault.adopt(run, state, score_weights(run, state, worker, model, watch))
    except Refusal as refusal:
        raise UnusableLiveWeights(
            f"the live weights were replaced and cannot be scored ({refusal}); "
            f"`elver rollback RUN --to {state.installed.sha256[:12]}` restores the last known ones"
        ) from None

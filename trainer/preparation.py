"""Jobs that need no device: reading a snapshot of the data, and scoring weights."""

from dataclasses import dataclass
from pathlib import Path

from ..ledger import events as ev
from ..ledger.errors import Refusal
from ..ledger.values import Weights
from ..projections.retention import SNAPSHOTS, weights_file
from ..projections.state import State
from .data.reindexing import refresh_index
from .files import disk, inputs, snapshots, vault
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
    made: frozenset[Path]
    """The snapshots that this process made for it."""


def prepare(
    run: Run,
    state: State,
    worker: Worker,
    hashes: inputs.Hashes,
    watch: Watch = unwatched,
    weights: Path | None = None,
    case: str | None = None,
    superseded: Prepared | None = None,
) -> Prepared:
    refresh_index(run, state, watch)
    policy, store = state.policy, run.root / SNAPSHOTS
    known = set(store.iterdir()) if store.is_dir() else set[Path]()
    taken = snapshots.take(run.root, store, policy, run.data, hashes, case, state.data.export)
    scored = inputs.scored_sets(run.root, policy, state.pins, state.recipe.sources)
    dataset = scored.with_training(store, taken.train, taken.export, policy.witnesses)
    job = msg.Prepare(
        dataset=dataset,
        weights=weights or run.model_path(state),
        budgets=msg.Budgets.of(policy),
        listings=store,
    )
    try:
        ready = worker.expect(msg.Ready, job, watch)
    except Refusal:
        # An export goes even if it is known: it may be damaged, and can be made again.
        exports = {store / taken.export.sha256} if taken.export else set[Path]()
        for snapshot in {source.path for source in taken.train} - known | exports:
            disk.remove(snapshot)
        raise
    disk.sync(store / ready.generation_sha256)
    disk.sync(store)
    files = tuple(source.sha256 for source in taken.train)
    started = ev.WorkerStarted(
        files=files,
        export=taken.export,
        hint_sha256=inputs.hint_of(policy, state.pins, files, taken.source_generation, case),
        **ready.model_dump(exclude={"kind", "batches"}),
    )
    exported = [taken.export.sha256] if taken.export else []
    used = {store / sha256 for sha256 in (*files, *exported, ready.generation_sha256)}
    earlier = superseded.made if superseded else frozenset[Path]()
    # A change that leaves the supervision alone is logged only by a round, and retention goes by the log.
    for snapshot in earlier - used - {run.root / path for path in state.holdings.snapshots}:
        disk.remove(snapshot)
    return Prepared(dataset, started, ready.batches, frozenset(used - known | used & earlier))


def log_new_data(run: Run, state: State, prepared: Prepared) -> State:
    started = prepared.started
    if started.generation_sha256 == state.data.generation_sha256:
        return state
    return run.append(ev.DataChanged(**{name: getattr(started, name) for name in ev.Snapshot.model_fields}))


def score_with_recipe(
    run: Run, state: State, worker: Worker, weights: Path, watch: Watch = unwatched
) -> msg.Scored:
    """Score on the CPU, which needs no lease and disturbs no GPU."""
    policy = state.policy
    job = msg.Score(
        dataset=inputs.scored_sets(run.root, policy, state.pins, state.recipe.sources),
        weights=weights,
        cache=run.score_cache,
        budgets=msg.Budgets.of(policy),
    )
    return worker.expect(msg.Scored, job, watch)


def score_weights(run: Run, state: State, worker: Worker, weights: Path, watch: Watch = unwatched) -> Weights:
    return score_with_recipe(run, state, worker, weights, watch).weights


def try_recipe(run: Run, state: State, worker: Worker, watch: Watch = unwatched) -> msg.Scored:
    """What the recipe declares now, and how it scores the installed weights."""
    kept = run.root / weights_file(state.installed.sha256)
    vault.keep(run.root, run.model_path(state), state.installed.sha256)
    sources = inputs.recipe_sources(run.root, state.policy, state.recipe.sources, inputs.Hashes())
    scored = score_with_recipe(run, state.but(recipe=state.recipe.but(sources=sources)), worker, kept, watch)
    old, new = state.recipe.metric, scored.recipe.metric
    if (old.name, old.higher_is_better) != (new.name, new.higher_is_better):
        raise Refusal(
            f"the recipe's metric or its direction has changed ({old.name} before, {new.name} now), so the "
            "floor and the history would mean nothing; undo that, or start a new run from the weights"
        )
    return scored


def adopt_recipe(run: Run, state: State, worker: Worker, watch: Watch = unwatched) -> State:
    """Log an edit of the recipe's source, if there was one."""
    if (
        inputs.recipe_sources(run.root, state.policy, state.recipe.sources, inputs.Hashes())
        == state.recipe.sources
    ):
        return state
    scored = try_recipe(run, state, worker, watch)
    return run.append(ev.RecipeChanged(recipe=scored.recipe, weights=scored.weights))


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

"""Adopts an edited `elver.toml` as a logged event with a new identity."""

from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.events import Reconfigured
from ...ledger.policy import Policy
from ...ledger.values import Pins
from ...projections.retention import weights_file
from ...projections.state import State
from ..config import read_config
from ..devices.choice import choose_device
from ..files import disk, inputs, storage, vault
from ..gates import risen_floor
from ..preparation import prepare, try_recipe
from ..run import Run, operator
from ..settle import settled_turn
from ..worker.client import Worker
from .model_place import require_fit_for, require_fit_place


def reconfigure(
    run: Run,
    worker: Worker,
    *,
    new_dev: bool = False,
    lower_floor: bool = False,
) -> dict[str, tuple[object, object]]:
    """Returns each changed setting, with its old and new value."""
    with settled_turn(run) as state:
        config, hashes = read_config(run.config_path), inputs.Hashes()
        policy, metric = config.policy, state.recipe.metric
        pins = inputs.current_pins(run.root, policy, hashes)
        if (config.sha256, policy, pins) == (state.config_sha256, state.policy, state.pins):
            run.write_identity(state)
            return {}
        if pins != state.pins and not new_dev:
            raise Refusal("a dev or held-out set changed, so scores will not compare; confirm with --new-dev")
        lowered = not metric.reaches(state.policy.floor, policy.floor) or (
            _same_first_dev(state, pins)
            and not policy.floor_rises
            and not metric.reaches(state.floor, policy.floor)
        )
        if lowered and not lower_floor:
            raise Refusal(
                f"this lowers the floor, now {state.floor:.{metric.decimals}f}, to {policy.floor:g}; "
                "confirm with --lower-floor"
            )

        kept, proposed = run.root / weights_file(state.installed.sha256), state.but(policy=policy, pins=pins)
        if disk.sha256_if_present(kept) != state.installed.sha256:
            vault.keep(run.root, run.model_path(state), state.installed.sha256)
        _check_fits(run, state, proposed, kept)
        weights, recipe = state.installed, None
        sources = inputs.recipe_sources(run.root, policy, state.recipe.sources, hashes)
        same_recipe = (policy.recipe, policy.options, sources) == (
            state.policy.recipe,
            state.policy.options,
            state.recipe.sources,
        )
        if lowered or pins != state.pins or not same_recipe:
            scored = try_recipe(run, proposed, worker)
            weights, recipe = scored.weights, None if same_recipe else scored.recipe
            proposed = proposed.but(recipe=scored.recipe)
        if (policy.train, policy.data, pins) != (state.policy.train, state.policy.data, state.pins):
            prepare(run, proposed.but(data=state.data.but(export=None)), worker, hashes, weights=kept)
        if run.model_path(proposed) != run.model_path(state) and not run.model_path(proposed).exists():
            vault.place(kept, run.model_path(proposed), weights.sha256)
        after = run.append(
            Reconfigured(
                config=config.settings,
                config_sha256=config.sha256,
                policy=policy,
                pins=pins,
                weights=weights,
                floor=_new_floor(
                    state, policy, weights.scores[0], keep_risen=_same_first_dev(state, pins) and not lowered
                ),
                user=operator(),
                recipe=recipe,
            )
        )
        run.write_identity(after)
        old, new = _facts(state), _facts(after)
        return {key: (old[key], new[key]) for key in new if old[key] != new[key]}


def _same_first_dev(state: State, pins: Pins) -> bool:
    return pins.dev[0] == state.pins.dev[0]


def _check_fits(run: Run, state: State, proposed: State, kept: Path) -> None:
    policy, pace = proposed.policy, state.pace
    storage.refuse_small_cap(policy.keep_rounds, policy.max_run_gb, disk.size(kept))
    if policy.seed + pace.next_round <= pace.last_seed:
        least = pace.last_seed - pace.next_round + 1
        raise Refusal(f"seed = {policy.seed} could repeat an earlier round's; it must be at least {least}")
    for device in set(policy.devices) - set(state.policy.devices):
        if policy.placement == "local":
            choose_device(device)
    model = run.model_path(proposed)
    require_fit_place(run.root, policy)
    if model != run.model_path(state):
        require_fit_for(kept, model)
    if model != run.model_path(state) and disk.sha256_if_present(model) not in (None, state.installed.sha256):
        raise Refusal(
            f"{model} holds other weights than the installed ones; move them away, or name another place"
        )


def _new_floor(state: State, policy: Policy, score: float, *, keep_risen: bool) -> float:
    if not policy.floor_rises:
        return policy.floor
    metric = state.recipe.metric
    floor = risen_floor(metric, policy.floor, score)
    return state.floor if keep_risen and metric.reaches(floor, state.floor) else floor


def _facts(state: State) -> dict[str, object]:
    derived = {
        "identity": state.config_sha256[:12],
        "dev hashes": [sha256[:12] for sha256 in state.pins.dev],
        "held-out hash": state.pins.heldout and state.pins.heldout[:12],
        "floor in force": state.floor,
        "dev scores": state.installed.scores,
    }
    return {**state.policy.model_dump(), **derived}

"""The experiment that each round or fit runs. Pure."""

from math import ceil

from ..ledger.values import MAX_SEED, Experiment
from ..projections.state import State

RESTART_RATE = 3e-5
FIT_STEPS = 2000

# At the default fraction a round stops after three passes over the data, however fast the device.
CARRY_SAMPLES = 20
# Trained weights lose ground under noisy steps before they gain, so the first round takes calm ones.
OPENING_RATE_SHARE = 1 / 2
OPENING_BATCH_SCALE = 2
# It need only prove a gain, which takes work and not time, so a fast device ends it early.
OPENING_SAMPLES = 5
OPENING_STEPS = 80
STALE_ROUNDS_PER_HALVING = 2
LOWEST_RATE_SHARE = 1 / 16
FIRST_SLICE_SHARE = 1 / 2
SHORTEST_SLICE_SHARE = 1 / 16
WARY_ROUNDS = 5


def next_seed(state: State) -> int:
    return state.policy.seed + state.pace.next_round


def plan_round(state: State, batches: int) -> Experiment:
    policy = state.policy
    restart = Experiment(
        plan="restart",
        seed=next_seed(state),
        fraction=policy.fraction,
        epochs=1,
        rate=RESTART_RATE,
        seconds=policy.slice_seconds,
    )
    if policy.plan == "restart":
        return restart
    samples, scale = CARRY_SAMPLES, state.recipe.carry_batch_scale
    if not state.learning.scored_rounds:
        scale = max(scale, OPENING_BATCH_SCALE)
        for_steps = ceil(OPENING_STEPS * scale / (batches * policy.fraction))
        samples = min(max(for_steps, OPENING_SAMPLES), CARRY_SAMPLES)
    return restart.but(
        plan="carry",
        epochs=samples,
        rate=_carry_rate(state),
        seconds=_carry_seconds(state),
        batch_scale=scale,
    )


def _carry_rate(state: State) -> float:
    """The rate follows the evidence: up if the gentle opening proved a gain, down when scores stall."""
    learning, last, full = state.learning, state.learning.last_experiment, state.recipe.rate
    opening = full * OPENING_RATE_SHARE
    if last is None:
        return opening
    match learning.last_outcome:
        case "installed" if learning.scored_rounds == 1 and last.rate == opening:
            return full
        case "held" | "rejected" if (
            learning.stale_rounds and learning.stale_rounds % STALE_ROUNDS_PER_HALVING == 0
        ):
            return max(last.rate / 2, full * LOWEST_RATE_SHARE)
        case "diverged":
            return max(last.rate / 4, full * LOWEST_RATE_SHARE)
        case _:
            return last.rate


def _carry_seconds(state: State) -> float:
    """A short slice first, when gains come fast, and after a preemption, so that some round finishes."""
    longest, last = state.policy.slice_seconds, state.learning.last_experiment
    if last is None or last.seconds is None:
        return longest * FIRST_SLICE_SHARE
    if state.learning.last_outcome == "preempted":
        return max(last.seconds / 2, longest * SHORTEST_SLICE_SHARE)
    return min(last.seconds * 2, longest)


def plan_fit(state: State, epochs: int | None, batches: int) -> Experiment:
    # Half the range away from the rounds' seeds, so the two never meet.
    seed = (state.policy.seed + 2**62 + state.pace.next_fit) % (MAX_SEED + 1)
    # Small data needs more passes to make up its steps.
    usual, scale = state.recipe.fit_epochs, state.recipe.carry_batch_scale
    epochs = epochs or min(max(usual, FIT_STEPS * scale // batches), 4 * usual)
    return Experiment(
        plan="fit",
        seed=seed,
        fraction=1,
        epochs=epochs,
        rate=state.recipe.rate,
        seconds=None,
        batch_scale=scale,
    )


def checkpoint_seconds(state: State) -> float:
    """Saving costs time and wears the disk, so it is frequent only where preemptions are."""
    last = state.pace.last_preempted_round
    return 1 if last is not None and state.pace.next_round - last <= WARY_ROUNDS else 60

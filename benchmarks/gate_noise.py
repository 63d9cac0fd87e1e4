"""How often each gate installs a candidate that is no better than its parent.

Every model here is generated, and has the same true quality: each word is right with a chance that
depends on its sentence alone. Only the luck of the draw on the dev set differs between models.
"""

import statistics

import numpy as np

from elver.ledger.values import Effort, Metric, Trial
from elver.recipes.counts import paired_noise, score
from elver.trainer.gates import Gates, judge, risen_floor

SEEDS, ROUNDS, SENTENCES = 20, 200, 2000
LAS = Metric(name="LAS", higher_is_better=True, tolerance=0.5)
NO_EFFORT = Effort(steps=0, examples=0, units=0, loss=0, step_seconds=0, leased_seconds=0)


def installs(seed: int, *, need_gain: bool, floor_rises: bool, rounds: int = ROUNDS) -> int:
    random = np.random.default_rng(seed)
    words = random.geometric(1 / 12.5, SENTENCES)
    ease = random.beta(8.5, 1.5, SENTENCES)
    usual = random.binomial(words, ease)

    def draw() -> np.ndarray:
        # Successive checkpoints agree on most sentences, and err on the rest in runs of words.
        redrawn = random.binomial(words, random.beta(20 * ease, 20 * (1 - ease) + 1e-9))
        return np.stack([words, np.where(random.random(SENTENCES) < 0.3, redrawn, usual)], 1).astype(float)

    parent, count = draw(), 0
    floor = LAS.floor_under(score(parent, 100))
    for _ in range(rounds):
        candidate = draw()
        trial = Trial(
            generation_sha256="0" * 64,
            actual_parent_sha256="0" * 64,
            candidate_sha256="1" * 64,
            resumed_state_sha256=None,
            device="cpu",
            before=(score(parent, 100),),
            after=(score(candidate, 100),),
            noise=(paired_noise(parent, candidate, 100),),
            effort=NO_EFFORT,
        )
        if judge(Gates(metric=LAS, floor=floor, carrying=need_gain), trial) is None:
            parent, count = candidate, count + 1
            floor = risen_floor(LAS, floor, trial.after[0]) if floor_rises else floor
    return count


def main() -> None:
    gates = {"carry": (True, True), "reference (restart, fixed floor)": (False, False)}
    for name, (need_gain, floor_rises) in gates.items():
        counts = [installs(seed, need_gain=need_gain, floor_rises=floor_rises) for seed in range(SEEDS)]
        print(
            f"{name}: median {statistics.median(counts):g} installs in {ROUNDS} rounds, "
            f"{min(counts)} to {max(counts)}"
        )


if __name__ == "__main__":
    main()

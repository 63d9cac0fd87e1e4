"""What each gate saw in a past round. The verdict is the logged one, and is never reached again."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ...ledger.values import ROUNDING, Trial, Value
from ..gates import Gates, gains_needed

GateName = Literal["first_dev_loss", "later_dev_loss", "below_floor", "unproven"]
Verdict = Literal["passed", "stopped", "not_reached", "not_needed"]


class GateNumbers(Value):
    gate: GateName
    """Named as the reason of a round that it stops."""
    dev_set: str
    before: float
    after: float
    noise: float
    gain: float
    """Positive is better, whichever way the metric runs."""
    limit: float
    """The floor for `below_floor`; otherwise the least gain."""
    verdict: Verdict


def gate_numbers(
    gates: Gates, trial: Trial, dev_sets: Sequence[str], reason: str | None
) -> list[GateNumbers]:
    """In the order in which the gates are asked. `reason` is the round's."""
    numbers: list[GateNumbers] = []
    stopped = False
    for gate, number, limit in _limits(gates, trial):
        gain = gates.metric.gain(trial.before[number], trial.after[number])
        verdict: Verdict
        if gate == reason and (gate != "later_dev_loss" or gain < -ROUNDING):
            verdict, stopped = "stopped", True
        elif stopped:
            verdict = "not_reached"
        elif gate == "unproven" and (gates.priority or trial.extension or gain <= limit + ROUNDING):
            verdict = "not_needed"  # a proven gain on one dev set is enough
        else:
            verdict = "passed"
        numbers.append(
            GateNumbers(
                gate=gate,
                dev_set=dev_sets[number],
                before=trial.before[number],
                after=trial.after[number],
                noise=trial.noise[number],
                gain=gain,
                limit=limit,
                verdict=verdict,
            )
        )
    return numbers


def _limits(gates: Gates, trial: Trial) -> Iterator[tuple[GateName, int, float]]:
    yield "first_dev_loss", 0, -gates.metric.tolerance or 0.0
    for number in range(1, len(trial.after)):
        yield "later_dev_loss", number, 0.0
    yield "below_floor", 0, gates.floor
    if gates.carrying:
        for number, needed in enumerate(gains_needed(trial)):
            yield "unproven", number, needed

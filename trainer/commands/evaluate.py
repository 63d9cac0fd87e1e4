"""Scores the installed model on a file. Only a torch recipe makes it load torch."""

from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.names import CPU
from ...recipes.finding import COMMAND
from ..run import Run
from ..worker.command import evaluation


def chosen_device(run: Run, on_gpu: bool) -> str:
    device = run.state().policy.devices[0] if on_gpu else CPU
    if on_gpu and device == CPU:
        raise Refusal("this run has no GPU; leave out --gpu")
    return device


def evaluate(run: Run, path: Path, *, on_gpu: bool = False) -> dict[str, object]:
    device = chosen_device(run, on_gpu)
    if run.state().policy.recipe == COMMAND:
        return evaluation.evaluate(run, path, device)
    from .predict import score_file

    return score_file(run, path, device)

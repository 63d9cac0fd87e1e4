"""Tries a recipe end to end on the CPU, in a run that is then thrown away."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.names import CPU
from ...recipes import user_code
from ...recipes.finding import COMMAND, find_recipe
from ..config import Settings, read_config
from ..files.inputs import command_folder
from ..run import Run
from ..worker.examples import read_file
from .init import init
from .serve import controller_for, serve

# The trial starts at once, however busy or full the machine is.
_TRIAL_SETTINGS = {
    "slice_seconds": 2,
    "max_utilization": 100,
    "idle_seconds": 0,
    "min_free_gb": 0,
    "keep_rounds": 1,
}


@dataclass(frozen=True)
class Subject:
    recipe: str
    options: Settings
    train: Sequence[Path]
    dev: Sequence[Path]
    start_from: Path | None = None

    @classmethod
    def of_run(cls, run: Run) -> "Subject":
        """As its config file stands, so that an edit can be tried before it is adopted."""
        root, policy = run.root, read_config(run.config_path).policy
        train, dev = ([root / name for name in names] for names in (policy.train, policy.dev))
        if not train:
            raise Refusal("this run has no training files; give --recipe, --train and --dev instead")
        recipe = user_code.located(policy.recipe, root)
        folder = command_folder(root, policy)
        options = dict(policy.options) | ({"directory": str(folder)} if folder else {})
        return cls(recipe, options, train, dev, run.require_model(run.state()))


def check(subject: Subject) -> Iterator[str]:
    """A line for each part that works. The first fault is raised."""
    if subject.recipe != COMMAND:
        yield from _parts(subject)
    with tempfile.TemporaryDirectory(prefix="elver-check-") as scratch:
        root = Path(scratch, "run")
        created = init(
            root,
            subject.train,
            subject.dev,
            recipe=subject.recipe,
            options=subject.options,
            start_from=subject.start_from,
            device=CPU,
            overrides=_TRIAL_SETTINGS | {"lease_dir": str(root / "leases")},
        )
        yield f"init: {created.amount}, and {created.left_out:,} left out as leaks"
        with Run(root) as run, controller_for(run) as controller:
            try:
                serve(controller, rounds=1)
            except Refusal:
                if not run.history.rounds():
                    raise
            (trial,) = run.history.rounds()
        if trial.score_before is None or trial.score_after is None:
            raise Refusal(f"a trial round {trial.outcome}: {trial.detail}")
        metric = created.state.recipe.metric
        yield (
            f"round: {trial.steps:,} steps in a worker, saved and reloaded; "
            f"dev {metric.name} {trial.score_before:.4g} -> {trial.score_after:.4g}"
        )


def _parts(subject: Subject) -> Iterator[str]:
    recipe = find_recipe(subject.recipe, subject.options)
    direction = "higher" if recipe.higher_is_better else "lower"
    yield f"load: {recipe.metric}, where {direction} is better, with a tolerance of {recipe.tolerance:g}"
    examples, again = (
        [example for path in subject.train for example in read_file(recipe, path)] for _ in range(2)
    )
    yield f"read: {len(examples):,} examples"

    from ...recipes.diagnosis import diagnose  # loads torch, so a wrong path is refused first

    with user_code.explained():
        yield from diagnose(recipe, examples, again)

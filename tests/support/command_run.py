"""Runs of the command recipe. All their files are inside their folder, so a copy of one is a run too."""

import shutil
import subprocess
import sys
from pathlib import Path

from elver.trainer.commands.init import init
from elver.trainer.worker import jobs
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Worker
from support.real import QUICK
from support.world import ScriptedClock, World

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "command"
LEVELS = Path(__file__).with_name("levels.sh")
METRIC = {"metric": "accuracy", "higher_is_better": True, "tolerance": 0.5}


def _init(root, suffix, options, settings, **arguments):
    train, dev, heldout = (root / f"{split}.{suffix}" for split in ("train", "dev", "heldout"))
    init(
        root,
        [train],
        [dev],
        heldout=heldout,
        recipe="command",
        device="cpu",
        options=METRIC | {"directory": str(root)} | options,
        overrides=QUICK | {"lease_dir": str(root / "leases")} | settings,
        **arguments,
    )
    return root


def init_command_run(root, **settings):
    """The example trainer, with train.tsv, dev.tsv and heldout.tsv."""
    root.mkdir(parents=True)
    shutil.copy(EXAMPLE / "train.py", root)
    subprocess.run([sys.executable, "-I", EXAMPLE / "make_data.py"], cwd=root, check=True)
    options = {"command": [sys.executable, "-I", "-S", "train.py"], "rate": 0.2, "fit_epochs": 2}
    return _init(root, "tsv", options, settings)


def init_levels_run(root, *, options=None, model=None, start_from=None, **settings):
    """The trainer in levels.sh, which scores 10 at first."""
    root.mkdir(parents=True, exist_ok=True)
    shutil.copy(LEVELS, root)
    for split in ("train", "dev", "heldout"):
        (root / f"{split}.txt").write_text(f"{split}\n")
    options = {"command": ["sh", "levels.sh"], "scale": 100} | (options or {})
    return _init(root, "txt", options, settings, model=model, start_from=start_from)


def make_trouble(root, script):
    (root / "trouble.sh").write_text(script)


def write_levels(folder, level):
    (folder / "part").mkdir(parents=True, exist_ok=True)
    for name in ("level", "part/level"):
        (folder / name).write_text(f"{level}\n")
    return folder


def level_of(folder):
    """Fails on a mixture of two checkpoints."""
    (level,) = {(folder / name).read_text() for name in ("level", "part/level")}
    return int(level)


class DirectWorker:
    """Does the real jobs, and starts the real command, from this process and without a lease."""

    expect = Worker.expect

    def run(self, job, watch, on_progress=lambda progress: None):
        if isinstance(job, msg.Prepare):
            return jobs.outcome(lambda: jobs.prepare(job))
        job = job.but(lease=None) if isinstance(job, msg.Train) else job
        return jobs.outcome(lambda: jobs.perform(job, on_progress))


class CommandWorld(World):
    """The real controller and jobs, with a scripted clock and probe."""

    def __init__(self, root):
        # Ahead of `init`, which used the real clock.
        super().__init__(root, ScriptedClock((root / "elver.toml").stat().st_mtime + 1000))
        self.worker = DirectWorker()

    def round(self, trouble=None):
        if trouble is not None:
            make_trouble(self.root, trouble)
        index = self.state.pace.next_round
        self.wait_out_cooldown()
        result = self.controller.step()
        rounds = self.run.history.rounds(index)
        assert rounds, result
        return rounds[-1]

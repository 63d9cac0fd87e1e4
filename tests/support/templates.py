"""Prepared scripted runs that are cheap to copy, most of them already at the retention limit."""

import json
import os
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from support import faulty_disk
from support.world import LINES, ScriptedClock, World, create_scripted_run

# Two slips of 0.4 are within the tolerance, and the first already goes under this.
FLOOR = 80.2
LATER_UNIX = ScriptedClock().now() + 1000


class Template(NamedTuple):
    plan: str
    keep_rounds: int = 1
    rounds: int = 2
    dev_sets: int = 1
    floor_rises: bool = False
    recovery: str = "auto"

    @property
    def settings(self):
        return {name: getattr(self, name) for name in ("plan", "keep_rounds", "floor_rises", "recovery")}

    def copy_to(self, root):
        """Returns a model of the files for `FaultyDisk`."""
        tree, log = _build(self)
        faulty_disk.store(tree, root)
        for name, data in log.items():
            (root / name).write_bytes(data)
        return faulty_disk.clone(tree)


TEMPLATES = tuple(
    template
    for plan in ("carry", "restart")
    for template in (
        Template(plan, rounds=0),
        Template(plan, rounds=1),
        Template(plan, rounds=1, dev_sets=2, floor_rises=True),
        Template(plan),
        Template(plan, keep_rounds=2, dev_sets=2),
        Template(plan, rounds=1, recovery="manual"),
    )
)


@contextmanager
def scratch_folder():
    """In memory where the machine allows it, since these runs sync thousands of times."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="elver-test-", dir=memory) as folder:
        yield Path(folder).resolve()


def config_text(settings):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())


@cache
def _build(template):
    with scratch_folder() as folder:
        world, scores = World(folder / "run", ScriptedClock()), (80.0,) * template.dev_sets
        create_scripted_run(world.root, world.clock, scores, floor=FLOOR, recipe=LINES, **template.settings)
        world.start().play(*(tuple(s + (n + 1) / 4 for s in scores) for n in range(template.rounds)))
        (world.root / "elver.toml").write_text(config_text(world.events("run_created")[0].config))
        world.close()
        log = {name: (world.root / name).read_bytes() for name in ("ledger.db", "ledger.head")}
        return faulty_disk.load(world.root), log

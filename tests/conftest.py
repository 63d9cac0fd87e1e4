import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from support.real import init_tiny_run
from support.world import ScriptedClock, World, create_scripted_run

# Tests run side by side, and thread pools that compete for the same cores crawl.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def make_world(tmp_path):
    """Starts a controller on a scripted run; takes `scores`, `metric` and config settings."""
    worlds = []

    def make(**options):
        world = World(tmp_path / f"run{len(worlds)}", ScriptedClock())
        create_scripted_run(world.root, world.clock, **options)
        worlds.append(world)
        return world.start()

    yield make
    for world in worlds:
        world.close()


@pytest.fixture(scope="session")
def tiny_template(tmp_path_factory):
    return init_tiny_run(tmp_path_factory.mktemp("template") / "run")


@pytest.fixture
def tiny_run(tiny_template, tmp_path):
    """The folder of a freshly created run of the real parser."""
    return shutil.copytree(tiny_template, tmp_path / "run")

import shutil
from contextlib import ExitStack

import pytest

from support.gpus import StubGpus, compile_stub
from support.sharing import probed_world


@pytest.fixture(scope="session")
def stub_library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the NVML stub needs a C compiler")
    return compile_stub(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def gpus(stub_library, tmp_path, monkeypatch):
    stub = StubGpus(stub_library, tmp_path / "gpus")
    for name, value in stub.environment.items():
        monkeypatch.setenv(name, value)
    return stub


@pytest.fixture
def leases(tmp_path):
    (tmp_path / "leases").mkdir()
    return tmp_path / "leases"


@pytest.fixture
def probed(gpus, leases, tmp_path):
    """Starts scripted runs with the real probe. They share the stub GPUs and `leases`."""
    with ExitStack() as stack:

        def start(name="run", **settings):
            defaults = {"lease_dir": str(leases), "idle_seconds": 0}
            return stack.enter_context(probed_world(tmp_path / name, **defaults | settings))

        yield start

import signal

import pytest

from support.cluster import running_cluster

STUCK_SECONDS = 240


@pytest.fixture(scope="session")
def session_cluster():
    # So that a `kill` unwinds the fixtures too.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with running_cluster() as cluster:
        yield cluster
    signal.signal(signal.SIGTERM, before)


@pytest.fixture
def cluster(session_cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(session_cluster.config))
    # A controller waits for a queued job for ever.
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"stuck, with {session_cluster.jobs()}"))
    signal.alarm(STUCK_SECONDS)
    yield session_cluster
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)
    session_cluster.drain()

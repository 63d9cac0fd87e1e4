"""Makes the soak's histories cheaper: remembers pure results, and skips what no history can affect.

The state machine and the kills run without any of this.
"""

from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import PurePath
from unittest.mock import patch

from elver.projections import tables
from elver.projections.history import History
from elver.trainer import config, heartbeat, run
from elver.trainer.files import prune
from elver.trainer.reading import vitals
from support.faulty_disk import read

_remember = lru_cache(4096)
_parse_config = _remember(lambda path, text: config.read_config(path))


def _read_config(path):
    return _parse_config(path, read(path))


def _state(history, read_state=History.state):
    # One process at a time has the run, so only its own appends change the state.
    return history._cached[0] if history._cached else read_state(history)


@contextmanager
def shortcuts():
    remembered = [
        (History, "state", _state),
        (run, "read_config", _read_config),
        (prune, "read_config", _read_config),
        (PurePath, "__truediv__", _remember(PurePath.__truediv__)),
        (PurePath, "with_name", _remember(PurePath.with_name)),
        (PurePath, "parent", property(_remember(PurePath.parent.fget))),
    ]
    # No history mounts a volume, reads `status.json`, drops a table, or makes the live file a link.
    skipped = [
        (vitals, "refuse_network_volume", lambda folder: None),
        (run.Run, "write_status", lambda *_: None),
        (heartbeat.Heartbeat, "beat", lambda *_, **__: None),
        (tables, "are_in_place", lambda *_: True),
        (run.Run, "model_path", lambda self, state: self.root / state.policy.model),
    ]
    with ExitStack() as stack:
        for replacement in remembered + skipped:
            stack.enter_context(patch.object(*replacement))
        yield

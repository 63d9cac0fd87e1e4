"""A run folder: where things are, and its open history."""

import getpass
import json
import os
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from ..ledger.errors import Refusal
from ..ledger.events import Event
from ..ledger.log import Log
from ..projections.history import History
from ..projections.state import State
from ..projections.status import Status, status_of
from . import disk, locks
from .clock import Clock
from .config import read_config
from .storage import refuse_network_volume

MARKERS = ("PAUSE", "STOP")


class Run:
    def __init__(
        self,
        root: Path,
        clock: Clock | None = None,
        *,
        create: bool = False,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_wait` is called every second that a command waits for its turn."""
        self._on_wait = on_wait
        self.root = root.resolve()
        self.clock = clock or Clock()
        self.config_path = self.root / "elver.toml"
        self.controller_lock = self.root / "controller.lock"
        self.worker_lock = self.root / "worker.lock"
        self.score_cache = self.root / "scores.cache"
        if not create and not (self.root / "ledger.db").is_file():
            raise Refusal(f"{root} is not a run folder: it has no ledger.db. `elver init` makes one")
        refuse_network_volume(self.root)
        self.history = History(Log(self.root / "ledger.db", create=create), self.clock.now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.history.log.close()

    def state(self) -> State:
        return self.history.state()

    def append(self, *events: Event) -> State:
        return self.history.append(*events)

    def model_path(self, state: State) -> Path:
        # Resolved, so that an install replaces the file behind a link and not the link.
        return (self.root / state.policy.model).resolve()

    def lease_dir(self, state: State) -> Path:
        return self.root / state.policy.lease_dir

    def markers(self, state: State) -> dict[str, str]:
        paths = (folder / name for folder in (self.lease_dir(state), self.root) for name in MARKERS)
        return {path.name: str(path) for path in paths if os.path.lexists(path)}

    def require_writable(self) -> None:
        if not os.access(self.root, os.W_OK):
            raise Refusal(f"{self.root} is read-only; the run can be read but not changed")

    def require_logged_config(self, state: State) -> None:
        if read_config(self.config_path).sha256 != state.config_sha256:
            raise Refusal(
                f"{self.config_path} has changed; adopt it with `elver reconfigure`, or undo the edit"
            )

    @contextmanager
    def turn(self, watch: Callable[[], None] = lambda: None) -> Generator[None]:
        """The right to open or close an attempt. Whoever gets it and finds one open knows its owner died."""
        self.require_writable()
        while True:
            with locks.holding(self.root / "turn.lock", 1) as mine:
                if mine:
                    yield
                    return
            self._on_wait()
            watch()

    def status(self) -> Status:
        state = self.state()
        return status_of(
            state, self.markers(state), self._last_heartbeat(state), locks.is_held(self.controller_lock)
        )

    def _last_heartbeat(self, state: State) -> int:
        try:
            return int(json.loads((self.root / "status.json").read_bytes())["heartbeat_unix"])
        except (OSError, ValueError, KeyError, TypeError):
            return int(state.at)

    def write_status(self, status: Status | None = None) -> None:
        """Not synced, and skipped on a full disk: it is derived, and is written again soon."""
        partial = self.root / f".status.{os.getpid()}.{time.monotonic_ns()}"
        with suppress(OSError):
            try:
                partial.write_text((status or self.status()).model_dump_json() + "\n")
                partial.replace(self.root / "status.json")
            finally:
                partial.unlink(missing_ok=True)

    def write_identity(self, state: State) -> None:
        identity = {
            "kind": "mova_eel",
            "run_id": state.run_id,
            "config_sha256": state.config_sha256,
            "lease_dir": state.policy.lease_dir,
            "devices": state.policy.devices,
        }
        path, data = self.root / "identity.json", json.dumps(identity).encode() + b"\n"
        if not path.exists() or path.read_bytes() != data:
            disk.put(path, data)


def operator() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"

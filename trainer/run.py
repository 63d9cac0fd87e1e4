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
from ..ledger.events import ClockJumped, Event
from ..projections.history import History
from ..projections.standing import standing_of
from ..projections.state import State
from ..projections.status import Presence, Status, status_of
from .clock import Clock
from .config import read_config
from .data.interface import TrainingData
from .files import disk, locks
from .own_data import WatchedSource
from .reading import vitals

CLOCK_JUMP_SECONDS = 1


class ReadOnly(Refusal):
    pass


class Moved(Refusal):
    pass


class Run:
    def __init__(
        self,
        root: Path,
        clock: Clock | None = None,
        *,
        create: bool = False,
        on_wait: Callable[[], None] = lambda: None,
        data: TrainingData | None = None,
    ) -> None:
        """`on_wait` is called every second that a command waits for its turn.

        `data` takes the place of the data source that the config names.
        """
        self._on_wait = on_wait
        self.root = root.resolve()
        self.clock = clock or Clock()
        self.data = WatchedSource(self.root, data)
        self.config_path = self.root / "elver.toml"
        self.controller_lock = self.root / vitals.CONTROLLER_LOCK
        self.turn_lock = self.root / "turn.lock"
        self.worker_lock = self.root / "worker.lock"
        self.score_cache = self.root / "scores.cache"
        self.history = History(vitals.open_log(root, create=create), self.clock.now)
        self._ledger_path = os.fsencode(self.history.log.path)
        self._ledger_file = os.stat(self._ledger_path)
        self._clock_offset = self._latest_offset = self.clock.now() - self.clock.elapsed()
        self._clock_seen_at_seq: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.history.log.close()

    def state(self) -> State:
        state = self.history.state()
        self._clock_seen_at_seq = self._clock_seen_at_seq or state.seq
        return state

    def append(self, *events: Event) -> State:
        self.require_in_place()
        # A jump is logged before anything that is timed by the new clock, or that would be moved too.
        state = self.history.append(*events, preface=self._unlogged_jump)
        self._clock_offset, self._clock_seen_at_seq = self._latest_offset, state.seq
        return state

    def follow_clock(self) -> None:
        """Log a jump of the wall clock once, whichever process meets it first, so that waits move with it."""
        state = self.state()
        if self._unlogged_jump(state):
            state = self.history.append(preface=self._unlogged_jump)
        self._clock_offset, self._clock_seen_at_seq = self._latest_offset, state.seq

    def _unlogged_jump(self, state: State) -> tuple[ClockJumped, ...]:
        log, now = self.history.log, self.clock.now()
        self._latest_offset = now - self.clock.elapsed()
        jump = self._latest_offset - self._clock_offset
        if abs(jump) <= CLOCK_JUMP_SECONDS or any(
            isinstance(record.event, ClockJumped)
            for record in log.records(log.head_at(self._clock_seen_at_seq or state.seq))
        ):
            # Of a jump that nobody watched, only one back past the last event can be told from time passing.
            jump = min(0, now - state.at)
        return (ClockJumped(seconds=jump),) if abs(jump) > CLOCK_JUMP_SECONDS else ()

    def model_path(self, state: State) -> Path:
        # Resolved, so that an install replaces the file behind a link and not the link.
        return (self.root / state.policy.model).resolve()

    def require_model(self, state: State) -> Path:
        if not (model := self.model_path(state)).exists():
            raise Refusal(f"{model} is missing; `elver rollback RUN` restores it")
        return model

    def lease_dir(self, state: State) -> Path:
        return self.root / state.policy.lease_dir

    def markers(self, state: State) -> dict[str, str]:
        return vitals.markers(self.root, state.policy.lease_dir)

    def require_writable(self) -> None:
        self.require_in_place()
        if not self.is_writable():
            raise ReadOnly(
                f"{self.root} is read-only for {operator()}; the run can be read but not changed. "
                "Check its mount and its permissions"
            )

    def is_writable(self) -> bool:
        return os.access(self.root, os.W_OK) and os.access(self.history.log.path, os.W_OK)

    def require_in_place(self) -> None:
        """The open log follows a folder that is moved, but every path would lead elsewhere."""
        try:
            if os.path.samestat(os.stat(self._ledger_path), self._ledger_file):
                return
        except (FileNotFoundError, NotADirectoryError):
            pass
        raise Moved(f"{self.root} was moved, replaced or removed while in use; start again where it is now")

    def require_logged_config(self, state: State) -> None:
        if read_config(self.config_path).sha256 != state.config_sha256:
            raise Refusal(
                f"{self.config_path} has changed; adopt it with `elver reconfigure RUN`, or undo the edit"
            )

    @contextmanager
    def turn(self, watch: Callable[[], None] = lambda: None) -> Generator[None]:
        """The right to open or close an attempt. Whoever gets it and finds one open knows its owner died.

        `watch` is called while the turn is awaited, and then while the data source is.
        """
        self.require_writable()
        while True:
            with locks.holding(self.turn_lock, 1) as mine:
                if mine:
                    with self.data.watched_by(watch):
                        yield
                    return
            self._on_wait()
            watch()

    def status(self) -> Status:
        standing = standing_of(self.state())
        return status_of(standing, vitals.presence(self.root, standing))

    def status_at(self, state: State, heartbeat_unix: int, controller_alive: bool) -> Status:
        trouble = vitals.write_trouble(self.root) if controller_alive else None
        presence = Presence(self.markers(state), heartbeat_unix, controller_alive, trouble)
        return status_of(standing_of(state), presence)

    def write_status(self, status: Status | None = None) -> None:
        """Not synced, and skipped where it fails: it is derived, and is written again soon."""
        path = self.root / vitals.STATUS_FILE
        partial = self.root / f".status.{os.getpid()}.{time.monotonic_ns()}"
        with suppress(OSError, Moved):
            self.require_in_place()
            data = json.dumps((status or self.status())._asdict()).encode() + b"\n"
            try:
                partial.write_bytes(data)
                partial.replace(path)
            except OSError:
                # A full disk still has the old file's block. Padded, since a reader could see a truncation.
                with path.open("r+b", buffering=0) as file:
                    file.write(data.ljust(path.stat().st_size))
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

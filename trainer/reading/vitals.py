"""A run's status and health, read without loading pydantic or folding the log."""

import json
import os
from contextlib import closing, suppress
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.log import Log
from ...projections.standing import Standing, standing_of, stored_standing
from ...projections.status import Health, Presence, Status, health_of, status_of
from ..clock import Clock
from ..files import disk, locks
from ..files.storage import refuse_network_volume

LEDGER_FILE, STATUS_FILE, CONTROLLER_LOCK = "ledger.db", "status.json", "controller.lock"
MARKERS = ("PAUSE", "STOP")
# With less than this free, an append can fail.
LOG_ROOM_BYTES = 2**16


def read_status(folder: Path) -> Status:
    return status_of(*_look_at(folder))


def read_health(folder: Path, clock: Clock | None = None) -> Health:
    return health_of(*_look_at(folder), (clock or Clock()).now())


def _look_at(folder: Path) -> tuple[Standing, Presence]:
    with closing(open_log(folder)) as log, log.reading():
        standing = stored_standing(log) or _derived_standing(log)
    return standing, presence(log.path.parent, standing)


def open_log(folder: Path, *, create: bool = False) -> Log:
    root = folder.resolve()
    if not create and not (root / LEDGER_FILE).is_file():
        raise Refusal(f"{folder} is not a run folder: it has no {LEDGER_FILE}. `elver init` makes one")
    refuse_network_volume(root)
    return Log(root / LEDGER_FILE, create=create)


def _derived_standing(log: Log) -> Standing:
    from ...projections.history import History

    return standing_of(History(log, Clock().now).state())


def presence(root: Path, standing: Standing) -> Presence:
    alive = _has_controller(root)
    trouble = write_trouble(root) if alive else None
    return Presence(markers(root, standing.lease_dir), _last_heartbeat(root, standing), alive, trouble)


def markers(root: Path, lease_dir: str) -> dict[str, str]:
    paths = (folder / name for folder in (root / lease_dir, root) for name in MARKERS)
    return {path.name: str(path) for path in paths if os.path.lexists(path)}


def _has_controller(root: Path) -> bool:
    if not (root / CONTROLLER_LOCK).exists():
        return False
    # Shared, so that readers never take each other for a controller.
    with locks.holding(root / CONTROLLER_LOCK, shared=True) as free:
        return not free


def write_trouble(root: Path) -> str | None:
    with suppress(OSError):
        if os.statvfs(root).f_flag & os.ST_RDONLY:
            return f"the volume of {root} is read-only; the run goes on once it can be written"
        if disk.free_bytes(root) < LOG_ROOM_BYTES:
            return f"the volume of {root} is full; the run goes on once there is room"
    return None


def _last_heartbeat(root: Path, standing: Standing) -> int:
    try:
        return int(json.loads((root / STATUS_FILE).read_bytes())["heartbeat_unix"])
    except (OSError, ValueError, KeyError, TypeError, OverflowError):
        return int(standing.at)

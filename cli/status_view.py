"""How status and health read. Whatever this module imports, `elver status` waits for."""

import time
from pathlib import Path

from ..projections.status import SILENCE_LIMIT_SECONDS, Status, clock_time
from ..trainer.reading.vitals import read_health, read_status
from .output import figure, print_json, print_table, say, short

# 1 and 2 mean what they do for every command; 3 is what `systemctl status` gives for a stopped service.
EXIT_STATUS = {"healthy": 0, "not_running": 3, "held_up": 4, "stalled": 5}


def show_status(folder: Path, as_json: bool) -> int:
    status = read_status(folder)
    print_json(status._asdict()) if as_json else print_status(status)
    return 0


def show_health(folder: Path, as_json: bool) -> int:
    health = read_health(folder)
    print_json(health._asdict()) if as_json else say(f"{health.verdict}: {health.detail}")
    return EXIT_STATUS[health.verdict]


def print_status(status: Status) -> None:
    print_table(status_rows(status, time.time()).items())


def status_rows(status: Status, now: float) -> dict[str, str]:
    places = status.metric_decimals
    scores = f"dev {status.metric} " + ", ".join(figure(score, places) for score in status.dev_scores)
    if status.heldout_score is not None:
        scores += f"; held-out {figure(status.heldout_score, places)}"
    return {
        "state": f"{status.state}: {status.detail}",
        "controller": _liveness(status, now),
        "installed": f"{short(status.installed_sha256)}, {scores}",
        "floor": figure(status.floor, places),
        "rounds": f"next is {status.next_round}; reject streak {status.reject_streak}",
        "plan": f"{status.plan} on {', '.join(status.devices)}",
        "config": short(status.config_sha256),
    }


def _liveness(status: Status, now: float) -> str:
    if not status.controller_alive:
        return "not running"
    if now - status.heartbeat_unix >= SILENCE_LIMIT_SECONDS:
        return f"running, but its last heartbeat was at {clock_time(status.heartbeat_unix)}"
    return "running"

"""`elver status --prometheus`: the run in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from ..projections.status import StateName
from ..trainer.commands.monitor import Tally, overview, tallies
from ..trainer.files.storage import GB
from ..trainer.run import Run
from .options import ENDINGS
from .output import plain

Sample = tuple[Mapping[str, object], float]


def print_metrics(run: Run) -> None:
    registry = CollectorRegistry()
    registry.register(RunCollector(run))
    print(generate_latest(registry).decode(), end="")


class RunCollector(Collector):
    def __init__(self, run: Run) -> None:
        self._run = run

    def collect(self) -> Iterator[Metric]:
        for name, meaning, samples in _families(self._run):
            kind = "counter" if name.endswith("_total") else "gauge"
            family = Metric(f"elver_{name.removesuffix('_total')}", meaning, kind)
            for labels, value in samples:
                texts = {key: plain(text) for key, text in {"run": self._run.root, **labels}.items()}
                family.add_sample(f"elver_{name}", texts, float(value))
            yield family


def _one(value: float) -> list[Sample]:
    return [({}, value)]


def _families(run: Run) -> list[tuple[str, str, list[Sample]]]:
    _, state, status, health, storage = overview(run)
    policy, metric = state.policy, {"metric": status.metric}
    # A series that exists from the start shows its first increase.
    ended = {name: Tally(name, 0, 0) for name in ENDINGS} | {tally.outcome: tally for tally in tallies(run)}
    facts = {name: getattr(status, name) for name in ("kind", "plan", "config_sha256", "installed_sha256")}
    dev_sets = enumerate(zip(policy.dev, status.dev_scores, strict=True), 1)
    return [
        ("info", "Always 1; its labels identify the config and the live weights.", [(facts, 1)]),
        ("healthy", "1 if `elver health` exits with 0.", _one(health.verdict == "healthy")),
        ("controller_alive", "1 if a controller holds the run.", _one(status.controller_alive)),
        ("heartbeat_timestamp_seconds", "When a controller last wrote.", _one(status.heartbeat_unix)),
        (
            "state",
            "1 for the last known state.",
            [({"state": name}, name == status.state) for name in get_args(StateName)],
        ),
        ("needs_operator", "1 if the run waits for resume or resolve.", _one(status.needs_operator)),
        (
            "awaiting_approval",
            "1 if a candidate waits for approval.",
            _one(status.awaiting_approval_sha256 is not None),
        ),
        (
            "dev_score",
            "The live weights' score on each dev set.",
            [(metric | {"set": number, "file": file}, score) for number, (file, score) in dev_sets],
        ),
        (
            "heldout_score",
            "The live weights' score on the held-out set.",
            [] if status.heldout_score is None else [(metric, status.heldout_score)],
        ),
        ("floor", "The worst score on the first dev set that may be installed.", [(metric, status.floor)]),
        ("next_round", "The next round's index.", _one(status.next_round)),
        ("reject_streak", "Rejections in a row.", _one(status.reject_streak)),
        ("cooldown_end_timestamp_seconds", "When the rest ends.", _one(status.cooldown_until_unix)),
        (
            "rounds_total",
            "Rounds that have ended.",
            [({"outcome": name}, tally.rounds) for name, tally in ended.items()],
        ),
        (
            "round_seconds_total",
            "Wall-clock time of the rounds that have ended.",
            [({"outcome": name}, tally.seconds) for name, tally in ended.items()],
        ),
        ("events_total", "Events in the log.", _one(status.seq)),
        ("run_bytes", "The size of the run folder.", _one(storage.run_bytes)),
        ("run_limit_bytes", "No round starts while the run is larger.", _one(policy.max_run_gb * GB)),
        ("free_bytes", "Free space on the fullest volume written.", _one(min(storage.free_bytes.values()))),
        ("free_limit_bytes", "No round starts with less free space.", _one(policy.min_free_gb * GB)),
    ]

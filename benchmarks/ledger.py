"""The log beside `eventsourcing`, bare SQLite and MLflow: replay, appends, whole rounds, start, readers.

The workload is `generated_log.py`: whole rounds with their observations, trials, installs and prunes.
Everyone stores the same payloads on the same volume, with SQLite's `synchronous = FULL`, and takes turns,
so that a slow spell of the machine falls on all. Elver also chains, validates and checks each event and
keeps its projections, through `Run.append` as the controller does; the peers are asked for none of that.

MLflow pins many packages, so it runs in an environment of its own:

    python -m venv .venv-mlflow && .venv-mlflow/bin/pip install mlflow-skinny sqlalchemy alembic pandas
    python benchmarks/ledger.py --mlflow-python .venv-mlflow/bin/python
"""

import argparse
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import Counter, defaultdict
from contextlib import closing
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from eventsourcing.application import Application, project_aggregate
from eventsourcing.domain import Aggregate, AggregateEvent
from generated_log import Story, generate_run, prepare_folder, transactions

from elver.ledger.chain import GENESIS
from elver.ledger.events import Ending, InstallIntended, RoundReserved
from elver.ledger.records import event_types, row_hash
from elver.projections.replay import Settled, replay
from elver.trainer.controller import Controller
from elver.trainer.run import Run

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support.readers import readers  # noqa: E402
from support.world import ScriptedClock  # noqa: E402

TURNS = 10
PAGE_EVENTS = 1000
FULL = 2


class Training(Aggregate):
    """The least that a peer's state could be: the last event of each kind."""

    def __init__(self):
        self.latest = {}


class Remembered(AggregateEvent):
    def apply(self, aggregate):
        aggregate.latest[type(self)] = self


def peer_event_type(kind, model):
    """`eventsourcing` finds an event's class by its name in this module."""
    fields = {name: object for name in model.model_fields if name != "kind"}
    globals()[kind] = type(Remembered)(
        kind, (Remembered,), {"__annotations__": fields, "__module__": __name__}
    )
    return globals()[kind]


PEER_EVENTS = {kind: peer_event_type(kind, model) for kind, model in event_types().items()}


def peer_in(path):
    application = Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)})
    with application.recorder.datastore.transaction(commit=False) as cursor:
        cursor.execute("SELECT * FROM pragma_synchronous, pragma_journal_mode")
        assert tuple(cursor.fetchone()) == (FULL, "wal")
    training = Training()
    application.save(training)
    return application, training


def payload_of(event):
    return event.model_dump(mode="json", exclude={"kind"})


def seconds_for(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def peak_kb(work, *arguments):
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1000


def in_turns(items):
    size = -(-len(items) // TURNS)
    return [items[start : start + size] for start in range(0, len(items), size)]


def show_rates(unit, rates):
    """`rates` holds a figure for each turn; Elver's come first."""
    ours = next(iter(rates.values()))
    for name, found in rates.items():
        ratios = [mine / theirs for mine, theirs in zip(ours, found, strict=True)]
        spread = f"{statistics.median(ratios):.2f} x (turns {min(ratios):.2f} to {max(ratios):.2f})"
        print(
            f"  {name:34}{statistics.median(found):10,.0f} {unit}/s"
            + f"   Elver is {spread}" * (found is not ours)
        )


def compare_replays(folder, root):
    application, training = peer_in(folder / "replay.db")
    with Run(root) as run:
        log, kinds, payload_bytes = run.history.log, Counter(), 0
        for seq, kind, payload in log.connection.execute("SELECT seq, kind, payload FROM events"):
            kinds[kind], payload_bytes = kinds[kind] + 1, payload_bytes + len(payload)
            training.trigger_event(PEER_EVENTS[kind], **json.loads(payload))
            if seq % PAGE_EVENTS == 0:
                application.save(training)
        application.save(training)
        events = kinds.total()

        def ours():
            assert replay(log) == Settled(run.state())

        def at_once():
            assert application.repository.get(training.id).version == training.version

        def in_pages():
            found = None
            while not found or found.version < training.version:
                page = application.events.get(training.id, gt=found and found.version, limit=PAGE_EVENTS)
                found = project_aggregate(found, page)

        mix = ", ".join(f"{kind} {count / events:.1%}" for kind, count in kinds.most_common(11))
        print(f"Replay of {events:,} events of {payload_bytes / events:.0f} bytes on average: {mix}")
        ways = {
            "Elver, verified": ours,
            "eventsourcing, repository.get": at_once,
            "eventsourcing, in pages": in_pages,
        }
        rates = defaultdict(list)
        for _ in range(TURNS // 2):
            for name, work in ways.items():
                rates[name].append(events / seconds_for(work))
        show_rates("events", rates)
        # It grows until pydantic's cache of 16,384 strings is full.
        peaks = (
            f"{peak_kb(replay, log, at):,.0f} kB at {at:,}" for at in (events // 20, events // 4, events)
        )
        print(f"  Elver's peak memory, by events replayed: {', '.join(peaks)}")
    application.close()


class Recording:
    """A new run, and the transactions that its controller would make."""

    def __init__(self, root, events=None, rounds=None):
        self.clock = ScriptedClock()
        story = Story(prepare_folder(root), self.clock.now(), rounds or events // 8, seed=1)
        told = list(transactions(story, events, rounds))
        self.run, self.transactions = Run(root, self.clock, create=True), told[2:]
        assert self.run.history.log.connection.execute("PRAGMA synchronous").fetchone()[0] == FULL
        self.append(told[:2])

    def append(self, transactions):
        for transaction in transactions:
            self.clock.sleep(transaction[0][0] - self.clock.now())
            self.run.append(*(event for _, event in transaction))

    def by_round(self):
        """Each from its reservation to the next, so with its prune and the wait that follows."""
        rounds = [[]]
        for transaction in self.transactions:
            rounds += [[]] * (transaction[0][1].kind == "round_reserved")
            rounds[-1].append(transaction)
        self.append(rounds[0])
        return rounds[1:]


def compare_appends(folder, events):
    recording, (application, training) = Recording(folder / "appends", events), peer_in(folder / "appends.db")
    bare, head = sqlite3.connect(folder / "bare.db", isolation_level=None), [GENESIS.hash]
    bare.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
           CREATE TABLE events (seq INTEGER PRIMARY KEY, at, kind, payload, hash)"""
    )

    def peer(payloads):
        for kind, payload in payloads:
            training.trigger_event(PEER_EVENTS[kind], **payload)
            application.save(training)

    def limit(payloads):
        for kind, payload in payloads:
            at, text = time.time(), json.dumps(payload)
            head[0] = row_hash(head[0], 0, at, kind, 1, text)
            bare.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (at, kind, text, head[0]))

    singles, rates = (
        [[timed] for transaction in recording.transactions for timed in transaction],
        defaultdict(list),
    )
    for turn in in_turns(singles):
        payloads = [(event.kind, payload_of(event)) for ((_, event),) in turn]
        rates["Elver, with projections"].append(len(turn) / seconds_for(recording.append, turn))
        rates["eventsourcing"].append(len(turn) / seconds_for(peer, payloads))
        rates["bare SQLite with SHA-256"].append(len(turn) / seconds_for(limit, payloads))
    print(f"Durable appends: {len(singles):,} events, each in a transaction of its own")
    show_rates("events", rates)
    assert recording.run.history.audit()[1] == []
    for store in (recording.run.history.log, application, bare):
        store.close()


def is_the_rounds_own(transaction):
    first = transaction[0][1]
    return isinstance(first, RoundReserved | InstallIntended | Ending)


def compare_rounds(folder, count, python):
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_LOGGING_LEVEL": "WARNING"}
    command, pipes = (
        [python, "-P", HERE / "ledger_mlflow.py", folder],
        dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
    )
    scopes = {
        "from reservation to ending": is_the_rounds_own,
        "with the prune and the observations up to the next": lambda transaction: True,
    }
    with subprocess.Popen(command, **pipes, text=True, env=environment) as mlflow:
        if not (release := mlflow.stdout.readline().strip()):
            sys.exit(f"MLflow did not start under {python}; see --help")
        for scope, counts in scopes.items():
            recording, rates, counted = Recording(folder / scope, rounds=count), defaultdict(list), 0
            for turn in in_turns(recording.by_round()):
                timed = [(made, seconds_for(recording.append, [made])) for told in turn for made in told]
                seconds = [taken for made, taken in timed if counts(made)]
                rates["Elver"].append(len(turn) / sum(seconds))
                theirs = [
                    [(event.kind, payload_of(event)) for made in filter(counts, told) for _, event in made]
                    for told in turn
                ]
                print(json.dumps(theirs), file=mlflow.stdin, flush=True)
                rates[f"MLflow {release}"].append(len(turn) / float(mlflow.stdout.readline()))
                counted += len(seconds)
            recording.run.history.log.close()
            print(f"{count:,} whole rounds, {scope}: {counted / count:.1f} transactions each")
            show_rates("rounds", rates)


def time_starts(*roots):
    def start(root):
        with Run(root) as run:
            Controller(run, None, None).start()

    print("The controller's start: open the log, verify its newest 1,000 to 2,000 events, append")
    for root in roots:
        seconds = statistics.median(seconds_for(start, root) for _ in range(TURNS))
        with Run(root) as run:
            print(f"  {run.state().seq:>12,} events {seconds * 1000:8.1f} ms")


def watch_readers(folder, events):
    recording = Recording(folder / "read", events)
    log, pending = recording.run.history.log, iter(recording.transactions)
    # With no patience, any wait for a reader is an error.
    log.connection.execute("PRAGMA busy_timeout = 0")

    def phase(name, count, pause):
        seconds = []
        for transaction in islice(pending, count):
            # As the controller does in each step.
            waited = seconds_for(log.checkpoint)
            time.sleep(pause)
            seconds.append(waited + seconds_for(recording.append, [transaction]))
            time.sleep(pause)
        times = f"median {statistics.median(seconds) * 1000:5.2f} ms, longest {max(seconds) * 1000:6.1f} ms"
        print(f"  {name:34}{len(seconds):6,} appends, {times}; WAL then {log.wal_bytes() / 1e6:5.1f} MB")

    print("Appends among readers, where any wait for one is an error; times include waits for a core")
    share = len(recording.transactions) // 10
    with readers(recording.run.root) as others, closing(log):
        phase("alone", 2 * share, 0)
        busy, slow = others.start("busy", 8), others.start("slow")
        phase("eight readers and a slow query", 7 * share, 0)
        others.finish(slow)
        phase("the slow query over, 0.2 s apart", min(share, 25), 0.1)
        print(
            f"  no append failed or waited; the readers made {others.finish(busy):,} queries, all consistent"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--events", type=int, default=100_000, help="the long log's length; the rest scales with it"
    )
    parser.add_argument("--mlflow-python", default=sys.executable, help="a Python that has MLflow")
    parser.add_argument("--folder", type=Path, help="on the volume to measure; by default the temporary one")
    parts = ("replay", "appends", "rounds", "start", "readers")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    events, wanted = arguments.events, set(arguments.only)
    print(
        f"eventsourcing {version('eventsourcing')}, SQLite {sqlite3.sqlite_version}, {os.cpu_count()} cores"
    )
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name)
        if wanted & {"replay", "start"}:
            # A start verifies back to a multiple of 1,000, so the two lengths differ by such a multiple.
            small, large = (generate_run(folder / str(size), events=size) for size in (2000, events))
        if "replay" in wanted:
            compare_replays(folder, large)
        if "appends" in wanted:
            compare_appends(folder, events // 20)
        if "rounds" in wanted:
            compare_rounds(folder, max(TURNS, events // 500), arguments.mlflow_python)
        if "start" in wanted:
            time_starts(small, large)
        if "readers" in wanted:
            watch_readers(folder, events // 50)


if __name__ == "__main__":
    main()

"""A run folder with a long generated history, for benchmarks and tests. Nothing in it was trained.

The events are those that the controller writes, in its order, and the real fold accepts them. There are
two GPUs, two dev sets and a held-out set. New data arrives now and then; scores rise after it and level off.

    python benchmarks/generated_log.py FOLDER --rounds 1000
"""

import argparse
import hashlib
import random
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from elver.ledger import events as ev
from elver.ledger.chain import GENESIS, Head
from elver.ledger.records import Record, encode
from elver.ledger.values import Case, Effort, Metric, Reading, RecipeFacts, Trial, Weights, WorkingState
from elver.projections.fold import advance
from elver.projections.retention import prunable
from elver.trainer.config import check_settings, render
from elver.trainer.files import inputs, vault
from elver.trainer.plans import plan_round
from elver.trainer.run import Run

DEVICES = ["GPU-5f3b8a52-7c1e-4d0a-9b64-0e2d7a91c3f8", "GPU-c81d44e7-02ab-4f39-a5d0-6b7e19f0d254"]
METRIC = Metric(name="LAS", higher_is_better=True, tolerance=0.5)
SETTINGS = {
    "train": ["train.txt"],
    "dev": ["dev.txt", "other-dev.txt"],
    "heldout": "heldout.txt",
    "device": DEVICES,
    "floor": 69.5,
    "floor_rises": True,
    "lease_dir": "leases",
    "min_free_gb": 0,
    # No back-off on a plateau: the history is that of a run which takes every chance.
    "patience": 10**9,
}
BLOCKERS = ("python (ana)", "jupyter (ben)", "vllm (serve)", "python (chen)")
EVENTS_PER_ROUND = 7.7
SECONDS_PER_ROUND = 130
TOP_SCORE = 93
FIRST_WEIGHTS = b"generated weights, at the start"

Timed = tuple[float, ev.Event]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Story:
    """Decides what happens next from the state so far, which its caller keeps up to date."""

    def __init__(self, created: ev.RunCreated, start: float, rounds: int, seed: int) -> None:
        self.random, self.now, self.state = random.Random(seed), start, None
        self.created, self.live = created, FIRST_WEIGHTS
        self.rounds_per_generation = max(20, rounds // 12)
        self.snapshot = {name: getattr(created, name) for name in ev.Snapshot.model_fields}
        self.examples, self.ceiling = 12_000, 80.0

    def after(self, seconds: float, event: ev.Event) -> Timed:
        self.now += seconds * self.random.uniform(0.8, 1.2)
        return self.now, event

    def digest(self) -> str:
        return self.random.randbytes(32).hex()

    def opening(self) -> Iterator[list[Timed]]:
        yield [self.after(0, self.created)]
        yield [self.after(5, ev.ControllerStarted(pid=4242, host="generated"))]

    def round(self, index: int) -> Iterator[list[Timed]]:
        """Each list is what the controller appends in one transaction."""
        chance, device = self.random.random, self.random.choice(DEVICES)
        if index and index % self.rounds_per_generation == 0:
            yield [self.after(1, self.new_data())]
        if index % 97 == 30:
            yield [self.after(1, ev.PriorityChanged(case=Case(id=f"case-{index}", reviewed=True)))]
        self.now = max(self.now, self.state.pace.cooldown_until)
        if chance() < 0.3:
            blocker, seconds = self.random.choice(BLOCKERS), self.random.randint(20, 550)
            busy = ev.Observed(condition="busy", cause=blocker, detail=f"{device} is in use by {blocker}")
            yield [self.after(1, busy)]
            yield [self.after(seconds, ev.ObservedAgain(count=seconds))]
        detail = f"{device} is idle; a round starts once it has been for 10 s"
        yield [self.after(1, ev.Observed(condition="idle", cause=device, detail=detail))]
        yield [self.after(10, ev.ObservedAgain(count=self.random.randint(9, 11)))]
        started = ev.WorkerStarted(**self.snapshot, examples=self.examples, left_out=160, too_long=3)
        yield [self.after(0.01, self.reservation(index, device)), self.after(0.001, started)]
        yield from self.ending(index, device)
        if receipt := self.state.data.unacknowledged:
            yield [self.after(0.05, ev.Acknowledged(receipt=receipt))]
        if self.state.pace.pause:
            yield [self.after(900, ev.Resumed(user="operator"))]
            yield [self.after(20, ev.FolderReleased(round=index, user="operator", note="seen to"))]
        if paths := prunable(self.state):
            yield [self.after(0.01, ev.PruneIntended(paths=paths))]
            yield [self.after(0.03, ev.Pruned())]

    def new_data(self) -> ev.DataChanged:
        self.snapshot = {
            "generation_sha256": self.digest(),
            "files": (self.digest(),),
            "hint_sha256": self.digest(),
        }
        self.examples += self.random.randint(200, 3000)
        self.ceiling += (TOP_SCORE - self.ceiling) / 6
        return ev.DataChanged(**self.snapshot)

    def reservation(self, index: int, device: str) -> ev.RoundReserved:
        state = self.state
        return ev.RoundReserved(
            round=index,
            proposed_parent_sha256=state.installed.sha256,
            config_sha256=state.config_sha256,
            experiment=plan_round(state, batches=200),
            state_sha256=state.learning.working and state.learning.working.sha256,
            reading=Reading(
                device=device,
                verdict="idle",
                detail=f"{device} is idle",
                utilization=0,
                used_bytes=4 * 2**20,
                idle_seconds=10 + self.random.random(),
            ),
            case=state.data.case,
        )

    def ending(self, index: int, device: str) -> Iterator[list[Timed]]:
        luck, seconds = self.random.random(), self.random.uniform(21, 25)
        if luck < 0.13:
            seconds *= self.random.random()
            yield [self.after(seconds, self.early_ending(luck, round=index, wall_seconds=seconds))]
            return
        data = f"generated weights of round {index}".encode()
        trial, working = (
            self.trial(_sha256(data), device, seconds),
            WorkingState(round=index, sha256=self.digest()),
        )
        fields = {"round": index, "wall_seconds": seconds, "trial": trial, "working": working}
        gain = trial.after[0] - trial.before[0]
        if gain < -METRIC.tolerance:
            detail = f"dev LAS fell by {-gain:.2f}, and may lose at most 0.5"
            yield [
                self.after(
                    seconds, ev.Rejected(**fields, reason="first_dev_loss", detail=detail, progress=False)
                )
            ]
        elif gain <= 0:
            detail = f"a change of {gain:+.2f} is not yet a measurable gain"
            yield [self.after(seconds, ev.Held(**fields, reason="unproven", detail=detail, progress=False))]
        else:
            self.live, heldout = data, trial.after[0] + self.random.gauss(0.6, 0.1)
            weights = Weights(sha256=trial.candidate_sha256, scores=trial.after, heldout=heldout)
            parent, floor = trial.actual_parent_sha256, METRIC.floor_under(trial.after[0])
            yield [
                self.after(
                    seconds,
                    ev.InstallIntended(parent_sha256=parent, weights=weights, trial=trial, working=working),
                )
            ]
            yield [
                self.after(0.05, ev.Installed(**fields, weights=weights)),
                self.after(0.001, ev.FloorMoved(floor=floor)),
            ]

    def early_ending(self, luck: float, **fields) -> ev.Event:
        if luck < 0.09:
            return ev.Preempted(
                **fields, reason="busy", detail=f"{self.random.choice(BLOCKERS)} took the device"
            )
        if luck < 0.12:
            return ev.Deferred(
                **fields, reason="lease_lost", detail="another process took the device's lease first"
            )
        if luck < 0.125 and not self.state.pace.abandoned_streak:
            detail = "no install was intended, and the live file is the parent"
            return ev.Abandoned(**fields, reason="controller_lost", detail=detail)
        return ev.Failed(**fields, reason="out_of_memory", detail="CUDA out of memory")

    def trial(self, candidate: str, device: str, seconds: float) -> Trial:
        state, luck = self.state, self.random.random()
        before = state.installed.scores
        if luck < 0.15:
            gain = (
                (self.ceiling - before[0]) * self.random.random() * min(0.5, 40 / self.rounds_per_generation)
            )
        else:
            gain = -self.random.uniform(0.51, 1.2) if luck < 0.35 else -self.random.uniform(0, 0.3)
        steps = self.random.randint(400, 600)
        return Trial(
            generation_sha256=state.data.generation_sha256,
            actual_parent_sha256=state.installed.sha256,
            candidate_sha256=candidate,
            resumed_state_sha256=state.learning.working and state.learning.working.sha256,
            device=device,
            before=before,
            after=(before[0] + gain, before[1] + gain * self.random.random()),
            noise=(self.random.uniform(0.08, 0.12), self.random.uniform(0.1, 0.2)),
            effort=Effort(
                steps=steps,
                examples=steps * 61,
                units=steps * 1000,
                loss=self.random.uniform(0.3, 0.9),
                step_seconds=seconds - 3,
                leased_seconds=seconds - 0.2,
            ),
        )


def prepare_folder(root: Path) -> ev.RunCreated:
    """Write a new run's files, apart from its log, and return the event that the log begins with."""
    config, hashes = check_settings(SETTINGS), inputs.Hashes()
    policy, model = config.policy, root / config.policy.model
    model.parent.mkdir(parents=True)
    model.write_bytes(FIRST_WEIGHTS)
    for name in (*policy.train, *policy.dev, policy.heldout):
        (root / name).write_text(f"generated: {name}\n")
    (root / "elver.toml").write_text(render(config))
    return ev.RunCreated(
        run_id="generated",
        config=config.settings,
        config_sha256=config.sha256,
        policy=policy,
        recipe=RecipeFacts(metric=METRIC, rate=3e-3, fit_epochs=1),
        pins=inputs.current_pins(root, policy, hashes),
        generation_sha256=_sha256(b"generated listing"),
        files=tuple(inputs.train_hashes(root, policy, hashes)),
        hint_sha256=_sha256(b"generated hint"),
        weights=Weights(sha256=_sha256(FIRST_WEIGHTS), scores=(70.0, 61.0), heldout=70.5),
        floor=policy.floor,
    )


def transactions(story: Story, events: int | None, rounds: int | None) -> Iterator[list[Timed]]:
    """The story, told until it has this many events or rounds."""
    seq = 0
    for index in count(-1):
        if index == rounds or (events is not None and seq >= events):
            return
        for transaction in story.opening() if index < 0 else story.round(index):
            for at, event in transaction:
                seq += 1
                story.state = advance(story.state, Record(seq, at, event, ""))
            yield transaction


def _rows(told: Iterator[list[Timed]]) -> Iterator[tuple]:
    head = GENESIS
    for transaction in told:
        for at, event in transaction:
            row = encode(head, at, event)
            head = Head(row[0], row[-1])
            yield row


def generate_run(root: Path, *, events: int | None = None, rounds: int | None = None, seed: int = 0) -> Path:
    """Stops at the end of the round that reaches `events` or `rounds`, at some time before the present."""
    if (events is None) == (rounds is None):
        raise ValueError("give either events or rounds")
    length = int(events / EVENTS_PER_ROUND) if rounds is None else rounds
    # The margin covers chance, so that no event lies in the future.
    start = time.time() - SECONDS_PER_ROUND * length - 1000 * length**0.5 - 3600
    story = Story(prepare_folder(root), start, length, seed)
    with Run(root, create=True) as run:
        log = run.history.log
        with log.writing():
            rows = _rows(transactions(story, events, rounds))
            log.connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
        state = run.history.rebuild()
        run.model_path(state).write_bytes(story.live)
        vault.keep(run.root, run.model_path(state), state.installed.sha256)
        run.write_identity(state)
        run.write_status()
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    size = parser.add_mutually_exclusive_group(required=True)
    size.add_argument("--events", type=int)
    size.add_argument("--rounds", type=int)
    arguments = parser.parse_args()
    generate_run(arguments.folder, events=arguments.events, rounds=arguments.rounds)

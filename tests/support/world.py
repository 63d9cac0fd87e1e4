"""The real controller, log and files, with a scripted clock, probe and worker. Nothing here loads torch.

Scripted weights are JSON that states its own scores.
"""

import hashlib
import json
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

from elver.ledger.events import RunCreated
from elver.ledger.values import Effort, Metric, Reading, RecipeFacts, Trial, Weights
from elver.projections.retention import STATE_FILE
from elver.recipes.parser.reader import TreeReader
from elver.recipes.recipe import Recipe
from elver.trainer.config import check_settings, render
from elver.trainer.controller import Controller
from elver.trainer.decide import Train
from elver.trainer.files import disk, inputs, vault
from elver.trainer.files.folders import CANDIDATE_FILE
from elver.trainer.run import Run
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Worker
from elver.trainer.worker.examples import summary_of, training_examples

LAS = Metric(name="LAS", higher_is_better=True, tolerance=0.5)
EFFORT = Effort(steps=1, examples=1, units=1, loss=1, step_seconds=1, leased_seconds=1)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def weights_bytes(*scores, salt=""):
    return json.dumps({"scores": scores, "salt": salt}).encode()


def scored(data):
    return Weights(sha256=sha256(data), scores=json.loads(data)["scores"])


class Lines(Recipe):
    """Scripted data has an example on each line: an input, and perhaps `=` and a label."""

    metric, higher_is_better, tolerance = LAS.name, True, LAS.tolerance

    def read(self, path):
        return path.read_text().splitlines()

    def input_key(self, example):
        return example.partition("=")[0]


# As a config's `recipe`, it lets the data commands read scripted data.
LINES = "support.world:Lines"


def select(dataset):
    trees = dataset.dev[0].origin.suffix == ".conllu"
    return training_examples(TreeReader() if trees else Lines(), dataset)


class ScriptedClock:
    def __init__(self, unix=1_700_000_000.0):
        self.unix, self.uptime = unix, 1000.0

    def now(self):
        return self.unix

    def elapsed(self):
        return self.uptime

    def sleep(self, seconds):
        self.unix += seconds
        self.uptime += seconds


class ScriptedProbe:
    def __init__(self):
        self.verdict, self.reads = "idle", 0

    def read(self, policy, lease_dir):
        self.reads += 1
        device, verdict = policy.devices[0], self.verdict
        return Reading(
            device=device, verdict=verdict, cause=verdict, detail=f"{device} is {verdict}", idle_seconds=1e6
        )

    def withdraw(self):
        pass

    @contextmanager
    def guarding(self, admitted, policy, lease_dir):
        yield SimpleNamespace(check=lambda: None, check_failure=lambda: None)


@dataclass
class ScriptedWorker:
    """Each training job takes the next entry of `script`, or else gains a point on every dev set.

    An entry is the candidate's score or scores, a reply to give, an exception to raise, or a function
    of the job that returns one of these.
    """

    script: deque = field(default_factory=deque)
    noise: float = 0.1
    metric: Metric = LAS
    batches: int = 1
    jobs: list = field(default_factory=list)

    def expect(self, kind, job, watch):
        return Worker.expect(self, kind, job, watch)

    def run(self, job, watch, on_progress=None):
        self.jobs.append(job)
        if isinstance(job, msg.Prepare):
            selection = select(job.dataset)
            disk.put_unsynced(job.listings / selection.generation_sha256, selection.listing())
            return summary_of(selection, batches=self.batches)
        if isinstance(job, msg.Score):
            try:
                recipe = RecipeFacts(
                    metric=self.metric, rate=3e-3, fit_epochs=1, sources=job.dataset.recipe.sources
                )
                return msg.Scored(weights=scored(job.weights.read_bytes()), recipe=recipe)
            except (OSError, ValueError):
                return msg.Failure(reason="bad_input", detail=f"{job.weights}: not weights")
        parent = scored(job.weights.read_bytes())
        entry = self.script.popleft() if self.script else tuple(score + 1 for score in parent.scores)
        entry = entry(job) if callable(entry) else entry
        watch()
        if isinstance(entry, BaseException):
            raise entry
        return entry if isinstance(entry, msg.Result) else self._train(job, parent, entry)

    def _train(self, job, parent, scores):
        data = weights_bytes(*(scores if isinstance(scores, tuple) else [scores]), salt=job.folder.name)
        if job.experiment.plan == "carry":
            disk.put_unsynced(job.folder / STATE_FILE, b"state " + data)
        disk.put_unsynced(job.folder / CANDIDATE_FILE, data)
        trial = Trial(
            generation_sha256=job.generation_sha256,
            actual_parent_sha256=parent.sha256,
            candidate_sha256=sha256(data),
            resumed_state_sha256=job.resume and job.resume.sha256,
            device=job.device,
            before=parent.scores,
            after=scored(data).scores,
            noise=(self.noise,) * len(parent.scores),
            effort=EFFORT,
        )
        return msg.Trained(trial=trial, heldout=None)

    @property
    def trainings(self):
        return [job for job in self.jobs if isinstance(job, msg.Train)]


def create_scripted_run(root, clock, scores=(80.0,), metric=LAS, files=None, **settings):
    """What `elver init` leaves, with one dev set for each of `scores`. `files` maps names to their texts."""
    dev = [f"dev{number}.txt" for number in range(len(scores))]
    defaults = {
        "train": ["train.txt"],
        "dev": dev,
        "device": "cpu",
        "floor": 0,
        "lease_dir": "leases",
        "min_free_gb": 0,
    }
    config = check_settings(defaults | settings)
    policy, data, hashes = config.policy, weights_bytes(*scores), inputs.Hashes()
    model = root / policy.model
    model.parent.mkdir(parents=True)
    for name, text in (files or {name: name for name in ("train.txt", *dev)}).items():
        (root / name).write_text(text)
    model.write_bytes(data)
    (root / "elver.toml").write_text(render(config))
    vault.keep(root, model, sha256(data))
    pins = inputs.current_pins(root, policy, hashes)
    files = inputs.train_hashes(root, policy, hashes)
    train = tuple(inputs.source(root / name, sha) for name, sha in zip(policy.train, files, strict=True))
    selection = select(inputs.scored_sets(root, policy, pins, {}).but(train=train))
    (root / "snapshots").mkdir()
    (root / "snapshots" / selection.generation_sha256).write_bytes(selection.listing())
    with Run(root, clock, create=True) as run:
        created = RunCreated(
            run_id="scripted",
            config=config.settings,
            config_sha256=config.sha256,
            policy=policy,
            recipe=RecipeFacts(metric=metric, rate=3e-3, fit_epochs=1),
            pins=pins,
            generation_sha256=selection.generation_sha256,
            hint_sha256=inputs.hint_of(policy, pins, files, "", None),
            weights=scored(data),
            floor=policy.floor,
        )
        run.write_identity(run.append(created))


class World:
    def __init__(self, root, clock):
        self.root, self.clock = root, clock
        self.probe, self.worker, self.notes = ScriptedProbe(), ScriptedWorker(), []
        self.run = self.controller = self.data = None

    def start(self):
        """A new controller, as after a crash: the old one gets no chance to say goodbye."""
        self.close()
        self.run = Run(self.root, self.clock, data=self.data)
        self.worker.metric = self.run.state().recipe.metric
        self.controller = Controller(self.run, self.probe, self.worker, on_note=self.notes.append)
        self.controller.start()
        return self

    def close(self):
        if self.run:
            self.run.history.log.close()

    @property
    def state(self):
        return self.run.state()

    @property
    def model(self):
        return self.run.model_path(self.state)

    def events(self, *kinds):
        found = (record.event for record in self.run.history.log.records())
        return [event for event in found if not kinds or event.kind in kinds]

    def wait_out_cooldown(self):
        self.clock.sleep(max(0, self.state.pace.cooldown_until - self.clock.now()) + 0.001)

    def play(self, *entries):
        """Run one round for each script entry, and return their summaries."""
        first = self.state.pace.next_round
        for entry in entries:
            self.worker.script.append(entry)
            self.wait_out_cooldown()
            result = self.controller.step()
            assert isinstance(result, Train), result
        return self.run.history.rounds(first)

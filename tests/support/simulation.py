"""The real controller and commands in a world that goes wrong, watched by the oracle.

Each method named in `RULES` is one thing that can happen. Hypothesis and the soak both draw from that table.
"""

import os
import shutil
import sqlite3
import tomllib
from collections import Counter
from contextlib import contextmanager, suppress
from random import Random

from elver.ledger.errors import CorruptLog, Refusal
from elver.trainer.commands import markers, pin, resolve, rollback
from elver.trainer.commands.reconfigure import reconfigure
from elver.trainer.controller import Controller
from elver.trainer.data import adding, cases, database, retracting
from elver.trainer.files import disk, locks
from elver.trainer.run import Run
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Interrupted
from support.faulty_disk import LOSSES, Crash, FaultyDisk, read
from support.oracle import LIVE, Oracle, folder_of, generation_of
from support.templates import LATER_UNIX, config_text
from support.world import ScriptedClock, ScriptedProbe, ScriptedWorker, scored, sha256, weights_bytes

DAY = 86_400
# Longer than any cooldown that a short history earns, and far shorter than the clock's jumps.
REST_SECONDS = 4000

CHANGES = {"gain": (1, 1), "noise": (0.01, 0), "slip": (-0.4, 0), "loss": (-0.6, 0), "later_loss": (1, -0.1)}
FAILURES = ("diverged", "out_of_memory", "disk_full")
OUTCOMES = ("gain",) * 10 + (*CHANGES, *FAILURES, "slip", "lease_lost", "preempted")
FAULTS = ("crash", "crash", *LOSSES, "some", "files_full", "all_full", "replace", "jump", "pause", None)
# A round that installs and prunes has about this many durable operations.
_ROUND, _COMMAND = range(48), range(14)

RULES = {
    "round": (12, {"outcome": OUTCOMES, "fault": FAULTS, "at": _ROUND}),
    "look": (3, {"obstacle": ("busy", "unknown", "no_room"), "fault": FAULTS, "at": range(8)}),
    "lose_power": (3, {"loss": LOSSES}),
    "jump": (1, {"seconds": (-DAY, DAY, -3, 3)}),
    "pause": (1, {"how": ("PAUSE", "STOP", "1m"), "fault": FAULTS, "at": range(4)}),
    "resume": (2, {"fault": FAULTS, "at": range(4)}),
    "rollback": (2, {"to": (None, None, "0", "1"), "fault": FAULTS, "at": _COMMAND}),
    "pin": (1, {"name": (None, "0", "1"), "pinned": (True, True, False), "fault": FAULTS, "at": range(4)}),
    "resolve": (1, {"choice": range(2), "fault": FAULTS, "at": _COMMAND}),
    "annotate": (2, {"how": ("new", "new", "correct", "retract"), "fault": FAULTS, "at": _COMMAND}),
    "urge": (1, {"reviewed": (True, True, False), "fault": FAULTS, "at": _COMMAND}),
    "meddle": (2, {"how": ("better", "worse", "revert", "garbage", "delete", "unstage")}),
    "plant": (2, {"what": ("foreign", "next", "unmarked", "link", "inner_link", "named"), "age": range(2)}),
}


class Simulation:
    """Without a `template`, it takes up the run that is at `root` on the real disk."""

    def __init__(self, root, template=None, seed=0):
        self.root, self.random, self.counts = root, Random(seed), Counter()
        self.clock, self.probe, self.worker = ScriptedClock(LATER_UNIX), ScriptedProbe(), ScriptedWorker()
        self._run = self._controller = self._fault = None
        self._marked = self._paused_for_a_time = self._config_edited = False
        self._patched = []
        # Each input's label. A run that is taken up has an unknown past.
        self.annotations = {} if template else None
        tree = template and template.copy_to(root)
        self.disk, self.oracle = FaultyDisk(root, tree, self._before), Oracle(root)
        self.oracle.read_log()
        self.inherited = self.oracle.outcomes.copy()
        if template:
            for owner, name, value in [*self.disk.patches(), (database, "writing", self._store_commit())]:
                self._patched.append((owner, name, getattr(owner, name)))
                setattr(owner, name, value)

    def _store_commit(self):
        """Like the log's, a commit of the annotation store always lasts."""
        writing = database.writing

        @contextmanager
        def committing(connection):
            with writing(connection):
                yield
                if self.disk.dead:
                    raise Crash
                self._before("commit")
                if self.disk.log_full:
                    raise sqlite3.OperationalError("database or disk is full")

        return committing

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for patch in self._patched:
            setattr(*patch)
        self._die()
        self.oracle.close()

    @property
    def run(self):
        self._run = self._run or Run(self.root, self.clock)
        return self._run

    def _die(self):
        if self._run:
            self._run.history.log.close()
        self._run = self._controller = None

    def _before(self, operation, *arguments):
        self.counts["operations"] += 1
        if self._fault and self._fault[1] == self.counts["operations"]:
            self._strike(self._fault[0])
        if operation == "rename" and str(arguments[1]).endswith(LIVE):
            self.oracle.before_install(arguments[0])
        elif operation in ("rename", "remove"):
            self.oracle.before_removal(arguments[0])

    def _strike(self, fault):
        if fault in ("files_full", "all_full"):
            self.counts["full disks"] += 1
            self.oracle.excuses.add("disk_full")
            self.disk.files_full, self.disk.log_full = True, fault == "all_full"
        elif fault == "replace":
            with locks.holding((self.root / LIVE).with_name(".elver-model.lock")) as mine:
                if mine:
                    self.meddle("better")
        elif fault == "jump":
            # A jump back inside the last commit before a crash is never seen, and stretches a timed pause.
            self._marked = self._marked or self._paused_for_a_time
            self.jump(self.random.choice((-DAY, DAY)))
        elif fault == "pause":
            self._marked = True
            self._put("PAUSE", b"")
        else:
            self.disk.dead = True
            raise Crash

    @contextmanager
    def _acting(self, fault, at, refusals=(Refusal,)):
        """`fault` strikes just before durable operation number `at`, if there are that many."""
        self._fault = fault and (fault, self.counts["operations"] + at + 1)
        try:
            yield
        except Crash:
            self.counts["crashes"] += 1
            self._die()
        except CorruptLog:
            raise
        except refusals as refusal:
            assert "nothing was recorded" not in str(refusal)
        except (OSError, sqlite3.OperationalError):
            if not self.disk.files_full:
                raise
        self._fault, self.disk.dead, self.disk.files_full, self.disk.log_full = None, False, False, False
        self.oracle.check()
        if fault in LOSSES:
            self.lose_power(fault)

    def _step(self, fault=None, at=0):
        self.clock.sleep(REST_SECONDS)
        marked = any(os.path.lexists(f"{self.root}/{name}") for name in ("PAUSE", "STOP"))
        self.oracle.may_start = self.probe.verdict == "idle" and self.disk.free_bytes and not marked
        with self._acting(fault, at, refusals=(Refusal,) if self._config_edited else ()):
            if not self._controller:
                controller = Controller(self.run, self.probe, self.worker)
                controller.start()
                self._controller = controller
            return self._controller.step()

    def round(self, outcome="gain", fault=None, at=0):
        self.worker.script.append(lambda job: self._result(outcome, job))
        result = self._step(fault, at)
        self.worker.script.clear()
        return result

    def _result(self, outcome, job):
        if outcome in FAILURES:
            self.oracle.excuses.add(outcome)
            return msg.Failure(reason=outcome, detail="scripted")
        if outcome == "lease_lost":
            return msg.LeaseTaken()
        if outcome == "preempted":
            if job.experiment.plan == "carry":
                disk.put_unsynced(job.folder / "state.safetensors", b"half way")
            return Interrupted("busy", "scripted")
        parent = scored(read(job.weights)).scores
        if outcome == "leap":
            return tuple(max(score, self.oracle.floor) + 1 for score in parent)
        return tuple(score + change for score, change in zip(parent, CHANGES[outcome], strict=False))

    def look(self, obstacle="busy", fault=None, at=0):
        """A step that can settle and prune, but must start no round."""
        room = self.disk.free_bytes
        if obstacle == "no_room":
            self.disk.free_bytes = 0
        else:
            self.probe.verdict = obstacle
        result = self._step(fault, at)
        self.probe.verdict, self.disk.free_bytes = "idle", room
        return result

    def lose_power(self, loss):
        self.counts["power losses"] += 1
        self._die()
        self.disk.lose_power(loss, self.random)
        self.oracle.check_files()

    def jump(self, seconds):
        self.clock.unix += seconds

    def pause(self, how, fault=None, at=0):
        self._marked = self._marked or how != "1m"
        self._paused_for_a_time = self._paused_for_a_time or how == "1m"
        with self._acting(fault, at):
            (markers.pause_for if how == "1m" else markers.set_marker)(self.run, how)

    def resume(self, fault=None, at=0):
        with self._acting(fault, at):
            markers.resume(self.run)

    def rollback(self, to=None, fault=None, at=0):
        with self._acting(fault, at):
            rollback.rollback(self.run, self.worker, to)

    def pin(self, name, pinned, fault=None, at=0):
        with self._acting(fault, at):
            pin.pin(self.run, name, pinned=pinned)

    def resolve(self, choice=0, fault=None, at=0):
        index = None if self.oracle.uncertain else min(self.oracle.failed, default=None)
        if self.oracle.uncertain and "meddling" in self.oracle.excuses:
            self.oracle.accept_live_file()
        with self._acting(fault, at):
            choices = list(resolve.examine(self.run, index).choices)
            resolve.resolve(self.run, index, choices[choice % len(choices)])

    def annotate(self, how="new", fault=None, at=0):
        """Its last durable operation is the commit, so a command that did not return has changed nothing."""
        labels = {} if self.annotations is None else self.annotations
        number = self.random.randrange(10**9)
        names = [f"a{number}", f"b{number}"] if how == "new" or not labels else list(labels)[:1]
        paths = [self._incoming(f"{name}={number}", place) for place, name in enumerate(names)]
        with self._acting(fault, at):
            if how == "retract" and labels:
                retracting.retract(self.run, like=paths)
                del labels[names[0]]
            else:
                adding.add(self.run, paths)
                labels.update(dict.fromkeys(names, number))

    def urge(self, reviewed=True, fault=None, at=0):
        with self._acting(fault, at):
            case = cases.admit(self.run, "unreviewed text")
            if reviewed:
                self._review(case)

    def _review(self, case):
        cases.attach(self.run, case, self._incoming(f"{case}=reviewed"))
        if self.annotations is not None:
            self.annotations[case] = "reviewed"

    def _incoming(self, line, place=0):
        path = self.root.with_name(f"{self.root.name}-incoming-{place}.txt")
        path.write_text(line)
        return path

    def _check_trained_on_all_data(self):
        names = self.oracle.policy["train"]
        lines = [read(self.root / name).decode() for name in names]
        lines += [f"{name}={label}" for name, label in self.annotations.items()]
        assert self.oracle.generation == generation_of(lines), "the round trained on other data"

    def _put(self, relative, data):
        path = self.root / relative
        path.unlink(missing_ok=True)
        if data is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        self.disk.notice(path)

    def meddle(self, how):
        """Someone else changes the model's folder."""
        oracle = self.oracle
        oracle.read_log()
        oracle.excuses |= {"meddling", "parent_changed"}
        if how == "unstage":
            for staged in self.root.glob("model/.*.staged"):
                self._put(staged.relative_to(self.root), None)
            return
        if how == "revert":
            data = read(self.root / f"weights/{oracle.installed}.safetensors")
        elif how in ("better", "worse"):
            scores = (score + (2 if how == "better" else -5) for score in oracle.scores)
            data = weights_bytes(*scores, salt=self.random.random())
        else:
            data = b"not weights" if how == "garbage" else None
        self._put(LIVE, data)
        oracle.accept_live_file()

    def plant(self, what, age):
        """Put something where retention might take it by mistake."""
        oracle = self.oracle
        index = {"foreign": 900 + age, "next": len(oracle.seeds)}.get(what, len(oracle.seeds) - 1 - age)
        name = folder_of(index)
        folder, treasure = self.root / name, f"{name}/{what}.txt"
        if folder.is_symlink() or folder.is_dir() == (what in ("foreign", "next")):
            return
        self._put(treasure, b"precious")
        oracle.treasures[treasure] = sha256(b"precious")
        if what in ("foreign", "next"):
            oracle.excuses.add("folder_exists")
        elif what == "unmarked":
            self._put(f"{name}/owner.json", None)
        elif what == "link":
            folder.symlink_to(shutil.move(folder, self.root / f"moved-{index}"))
        elif what == "inner_link":
            with suppress(FileExistsError):
                (folder / "link").symlink_to(self.root / "train.txt")
        else:
            settings = tomllib.loads(self.run.config_path.read_text())
            settings["train"] = sorted({*settings["train"], treasure})
            self._put("elver.toml", config_text(settings).encode())
            self._config_edited = True
        self.disk.notice(folder)

    def make_progress(self, *, install=True):
        """Faults have stopped. An operator does only what the oracle can justify, and a round installs.

        Without `install` it is enough, and quicker, that only a busy device stands in a round's way.
        """
        oracle, results = self.oracle, []
        for _ in range(6):
            if oracle.uncertain:
                self.resolve(self.random.randrange(2))
            if self._config_edited:
                with self._acting(None, 0):
                    reconfigure(self.run, self.worker)
                    self._config_edited = False
            if oracle.outside and oracle.sha256(LIVE) in (None, sha256(b"not weights")):
                self.rollback()
            if oracle.pause or self._marked:
                self.resume()
            for (case,) in oracle.stored("SELECT id FROM cases WHERE state = 'awaiting_review'"):
                self._review(case)
            rounds = len(oracle.seeds)
            results.append(self.round("leap") if install else self.look("busy"))
            if getattr(results[-1], "condition", None) == "busy":
                break
            if len(oracle.seeds) > rounds and oracle.candidates.get(rounds) == oracle.installed:
                if self.annotations is not None:
                    self._check_trained_on_all_data()
                break
        else:
            raise AssertionError(f"there is no progress, although faults have stopped: {results}")
        oracle.check_files()
        oracle.check_replay(self.run.history.log)


def random_rules(random, count):
    for name in random.choices(list(RULES), [weight for weight, _ in RULES.values()], k=count):
        yield name, {key: random.choice(options) for key, options in RULES[name][1].items()}

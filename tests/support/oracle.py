"""What must be true of a run, worked out from its raw rows and files alone.

It shares no code with what it judges: the two imports fetch the states that `check_replay` compares.
Scores are higher-is-better.
"""

import hashlib
import json
import os
import re
import sqlite3
from array import array
from collections import Counter
from contextlib import closing

from elver.projections.fold import fold
from elver.projections.history import History

RESERVATIONS = {"round_reserved", "rollback_reserved"}
SAFE_ENDINGS = {"installed", "rejected", "deferred", "below_threshold", "held", "preempted", "abandoned"}
ENDINGS = SAFE_ENDINGS | {"failed", "rolled_back"}
LIVE = "model/model.safetensors"
EPSILON = 1e-6


def folder_of(index):
    return f"rounds/round-{index:08}"


def generation_of(lines):
    digests = (hashlib.sha256(json.dumps(line).encode()).digest()[:8] for line in lines)
    fingerprints = sorted(int.from_bytes(digest, "little", signed=True) for digest in digests)
    return hashlib.sha256(array("q", fingerprints).tobytes()).hexdigest()


class Oracle:
    def __init__(self, root):
        self.root = str(root)
        self._database = sqlite3.connect(f"{root}/ledger.db", isolation_level=None)
        self.seq, self.outcomes = 0, Counter()
        self.open = self.intent = self.pruning = self.pause = self.previous = self.working = None
        self.uncertain, self.displaced = False, None
        self.seeds, self.safe, self.failed, self.candidates = [], [], set(), {}
        self.lost_streak = self.diverged_streak = self.full_streak = 0
        self.case = self.owed = self.generation = None
        self.trained_cases, self.snapshots = {}, set()
        # What the world knows, and the log cannot show.
        self.may_start = True
        self.excuses = set()
        self.outside = ()
        self.treasures = {}

    def close(self):
        self._database.close()

    @property
    def phase(self):
        if self.pruning or not self.open:
            return "pruning" if self.pruning else "settled"
        return self.open.removesuffix("_reserved") + (" install" if self.intent else "")

    def sha256(self, path):
        try:
            with open(f"{self.root}/{path}", "rb", buffering=0) as file:
                return hashlib.sha256(file.read()).hexdigest()
        except FileNotFoundError:
            return None

    def read_log(self):
        rows = self._database.execute("SELECT seq, kind, payload FROM events WHERE seq > ?", (self.seq,))
        for seq, kind, payload in rows.fetchall():
            assert seq == self.seq + 1
            self.seq = seq
            if kind in RESERVATIONS:
                assert not (self.open or self.pruning), f"{kind} while something is open"
                self.open = kind
            if kind in ("run_created", "data_changed", "worker_started"):
                self.snapshots.update(re.findall("[0-9a-f]{64}", payload))
            judge = getattr(self, f"_on_{kind}", None)
            if judge or kind in ENDINGS:
                event = json.loads(payload)
                if judge:
                    judge(event)
                if kind in ENDINGS:
                    self._end(kind, event)

    def _on_run_created(self, event):
        self.policy, self.floor = event["policy"], event["floor"]
        self.tolerance = event["recipe"]["metric"]["tolerance"]
        self.installed, self.scores = event["weights"]["sha256"], event["weights"]["scores"]
        self.pinned = {self.installed}

    def _on_reconfigured(self, event):
        self.policy = event["policy"]
        if self.policy["floor_rises"]:
            self.floor = max(self.floor, self.scores[0] - self.tolerance)

    def _on_round_reserved(self, event):
        assert self.may_start and event["reading"]["verdict"] == "idle", "a round began when none may"
        assert not self.pause, f"a round began in a pause for {self.pause}"
        assert event["round"] == len(self.seeds), "an index was repeated or skipped"
        assert event["experiment"]["seed"] not in self.seeds, "a seed was repeated"
        self.seeds.append(event["experiment"]["seed"])
        self.case = event.get("case")
        assert not self.owed, "a round began before the last case was acknowledged"
        assert not self.case or self.case["id"] not in self.trained_cases, "a case is trained again"

    def _on_worker_started(self, event):
        assert not self.case or self.case["reviewed"], "training began while a case awaits review"
        self.generation = event["generation_sha256"]

    def _on_acknowledged(self, event):
        assert event["receipt"]["case"] == self.owed, "acknowledged a case that no round ended"
        self.owed = None

    def _on_acknowledgement_failed(self, event):
        assert "disk_full" in self.excuses, f"an acknowledgement failed without a cause: {event}"
        self.pause = "acknowledgement"

    def _on_install_intended(self, event):
        assert self.open and not self.intent
        self.intent, after = event, event["weights"]["scores"]
        if self.open == "rollback_reserved":
            restoring = event["weights"]["sha256"] in (self.installed, self.displaced)
            assert restoring or after[0] >= self.policy["floor"] - EPSILON, "rolled back below the floor"
            return
        assert event["parent_sha256"] == event["trial"]["actual_parent_sha256"] == self.installed
        gains = [new - old for old, new in zip(self.scores, after, strict=True)]
        assert gains[0] >= -self.tolerance - EPSILON, "installed beyond the tolerance"
        assert all(gain >= -EPSILON for gain in gains[1:]), "installed at a loss on a later dev set"
        assert after[0] >= self.floor - EPSILON, "installed below the floor"
        must_gain = self.policy["plan"] == "carry" and not self.case
        assert not must_gain or max(gains) > event["trial"]["noise"][0], "installed without a proven gain"

    def _on_installed(self, event):
        assert self.intent and self.intent["weights"] == event["weights"], "installed without an intent"
        self._now_live(event["weights"])

    def _on_rolled_back(self, event):
        if event["weights"]["scores"][0] < self.floor - EPSILON:
            self.floor = self.policy["floor"]
        self._on_installed(event)
        self.working, self.pause = None, "rollback"

    def _on_weights_adopted(self, event):
        assert event["weights"]["sha256"] in self.outside, "adopted weights that nobody brought"
        self._now_live(event["weights"])
        self.displaced = self.previous
        self.pinned.add(self.installed)
        self.working = None

    def _now_live(self, weights):
        if weights["sha256"] != self.installed:
            self.previous = self.installed
        self.installed, self.scores, self.displaced = weights["sha256"], weights["scores"], None
        if self.policy["floor_rises"]:
            self.floor = max(self.floor, self.scores[0] - self.tolerance)

    def _on_failed(self, event):
        assert event["reason"] in self.excuses, f"failed without a cause: {event}"

    def _on_found_uncertain(self, event):
        assert self.policy["recovery"] == "manual" or "meddling" in self.excuses, f"needs a human: {event}"
        self.uncertain = True

    def _on_resolved(self, event):
        self.uncertain = False

    def _on_resumed(self, event):
        assert event["user"] or not self.pause, f"the controller lifted a pause for {self.pause}"
        assert not self.uncertain
        if event["user"]:
            self.pause, self.lost_streak, self.diverged_streak, self.full_streak = None, 0, 0, 0

    def _on_weights_pinned(self, event):
        (self.pinned.add if event["pinned"] else self.pinned.discard)(event["sha256"])

    def _on_folder_released(self, event):
        self.failed.remove(event["round"])
        self.safe = sorted([*self.safe, event["round"]])

    def _on_prune_intended(self, event):
        assert not (self.open or self.pruning)
        self.pruning = event["paths"]

    def _on_pruned(self, event):
        assert self.pruning
        self.pruning = None

    def _end(self, kind, event):
        assert self.open and not self.uncertain, f"{kind} has nothing to end"
        index, reason = event["round"], event.get("reason")
        assert index == (len(self.seeds) - 1 if self.open == "round_reserved" else None)
        self.open = self.intent = None
        if index is None:
            return
        self.outcomes[kind] += 1
        (self.safe.append if kind in SAFE_ENDINGS else self.failed.add)(index)
        self.working = event["working"] or self.working
        self.lost_streak = self.lost_streak + 1 if reason == "controller_lost" else 0
        if "trial" in event:
            self.candidates[index], self.diverged_streak = event["trial"]["candidate_sha256"], 0
            self.full_streak = 0
            if self.case:
                self.owed = self.case["id"]
                self.trained_cases[self.owed] = (index, kind)
        self.full_streak += reason == "disk_full"
        if reason == "diverged" and self.policy["plan"] == "carry":
            self.working, self.diverged_streak = None, self.diverged_streak + 1
        elif kind == "failed" and reason != "disk_full":
            self.pause = reason
        if 3 in (self.lost_streak, self.diverged_streak, self.full_streak):
            self.pause = f"three times {reason}"

    def _kept_files(self):
        """Each file that must be there, with its hash."""
        kept = {
            f"weights/{sha}.safetensors": sha for sha in {self.installed, self.previous, *self.pinned} if sha
        }
        for index in self.safe[-self.policy["keep_rounds"] :]:
            if index in self.candidates:
                kept[f"{folder_of(index)}/candidate.safetensors"] = self.candidates[index]
        if self.working:
            kept[f"{folder_of(self.working['round'])}/state.safetensors"] = self.working["sha256"]
        return kept | self.treasures

    def before_removal(self, path):
        """The product is about to delete `path`, or to rename it away."""
        relative = str(path)[len(self.root) + 1 :]
        if relative.rpartition("/")[2].startswith((".", "incoming")) or relative in ("PAUSE", "STOP"):
            return
        if not os.path.lexists(path):
            return
        self.read_log()
        if relative.startswith("snapshots/") and relative.removeprefix("snapshots/") not in self.snapshots:
            return  # no event names it
        assert relative in (self.pruning or ()), f"{relative} goes without a logged intent"
        assert not os.path.islink(path), f"{relative} is a link"
        folders = map(folder_of, {*self.failed, *self.safe[-self.policy["keep_rounds"] :]})
        assert relative not in folders, f"{relative} is protected"
        assert not any(f"{kept}/".startswith(f"{relative}/") for kept in self._kept_files()), relative

    def before_install(self, source):
        """The product is about to rename `source` onto the live file."""
        self.read_log()
        live, intent = self.sha256(LIVE), self.intent
        assert intent, "the live file is replaced without a logged intent"
        assert live == intent["parent_sha256"], "the live file is not the parent"
        assert self.sha256(str(source)[len(self.root) + 1 :]) == intent["weights"]["sha256"]
        assert not live or self.sha256(f"weights/{live}.safetensors") == live, "the only copy is overwritten"
        self.outside = ()

    def accept_live_file(self):
        """Someone outside Elver answers for the live file as it is now."""
        self.read_log()
        self.outside = (*self.outside, self.sha256(LIVE))

    def check(self):
        self.read_log()
        allowed = {self.installed, *self.outside}
        if self.intent:
            allowed |= {self.intent["parent_sha256"], self.intent["weights"]["sha256"]}
        assert self.sha256(LIVE) in allowed, "the live weights are not ones that the log installed"

    def check_files(self):
        self.check()
        for path, sha256 in self._kept_files().items():
            assert self.sha256(path) == sha256, f"{path} is lost or damaged"
        self.check_store()

    def stored(self, query):
        """Rows of the annotation store."""
        if not os.path.exists(path := f"{self.root}/annotations.db"):
            return []
        with closing(sqlite3.connect(path)) as database:
            return database.execute(query).fetchall()

    def check_store(self):
        for (name,) in self.stored("SELECT stored FROM files WHERE number > 0"):
            assert self.sha256(f"annotations/{name}") == name[:64], (
                f"the added file {name} is lost or damaged"
            )
        ended = self.stored("SELECT id, round, outcome FROM cases WHERE outcome IS NOT NULL")
        ended = {case: (index, outcome) for case, index, outcome in ended}
        owed = {self.owed: self.trained_cases[self.owed]} if self.owed else {}
        assert ended | owed == self.trained_cases, "the store and the log disagree on how cases ended"

    def check_replay(self, log):
        history = History(log, now=None)
        stored = history.state()
        assert history.is_current() and stored == fold(log.records()), (
            "the stored state differs from a replay"
        )
        assert (stored.seq, stored.installed.sha256) == (self.seq, self.installed)
        assert abs(stored.floor - self.floor) < EPSILON
        rows = self._database.execute('SELECT seed, outcome FROM rounds ORDER BY "index"').fetchall()
        assert [seed for seed, _ in rows] == self.seeds
        assert Counter(outcome for _, outcome in rows) == self.outcomes, "a round has no ending"

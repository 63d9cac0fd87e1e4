"""What `speed.py` times things on. Each part is made when it is first needed, outside any timing.

A word in capitals in a row, such as RUN, stands for the attribute of that name here.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import speed_treebanks as treebanks
import tomlkit
from generated_log import generate_run
from speed_timing import elver

# A round starts at once, and its candidate waits for `approve`.
SETTINGS = {"max_utilization": 100, "idle_seconds": 0, "min_free_gb": 0, "approval": "true"}
LONG_SENTENCES_WORDS = 20_000


@dataclass
class Place:
    scratch: Path
    keep: Path

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """It gets its name only once it is whole, so that an interrupted one is never used."""
        if not (path := self.keep / name).exists():
            make(unfinished := self.vacant(self.keep / "unfinished") / name)
            unfinished.rename(path)
        return path

    def vacant(self, folder: Path) -> Path:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder


@dataclass
class Input:
    place: Place
    name: str

    @property
    def label(self) -> str:
        return self.name

    @cached_property
    def folder(self) -> Path:
        return self.place.scratch / f"{type(self).__name__} {self.name}".replace(" ", "-")

    @property
    def target(self) -> Path:
        return self.place.vacant(self.place.scratch / "targets") / "target"

    @property
    def leases(self) -> Path:
        return self.place.scratch / "leases"

    @property
    def settings(self) -> list[str]:
        settings = SETTINGS | {"lease_dir": self.leases}
        return ["--device=cpu", *(f"--set={key}={value}" for key, value in settings.items())]


def status_of(run: Path) -> dict:
    return json.loads(elver("status", run, "--json"))


def _put_json(path: Path, document: dict) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def _receipt(index: int) -> dict:
    names = ("trainer_generation", "actual_parent_weights_sha256", "candidate_weights_sha256")
    experiment = {"seed": 42 + index, "gp_sample": 0.15, "epochs": 1, "lr": 3e-5}
    hashes = {name: f"{3 * index + number:064x}" for number, name in enumerate(names)}
    return {"round": index, "outcome": "rejected", "experiment": experiment, "wall_seconds": 20.0, **hashes}


def _old_run(root: Path, indices: range) -> Path:
    _put_json(root / "eel/identity.json", {"owner": "peta-eel-v1", "config_sha256": "e" * 64})
    for index in indices:
        _put_json(root / f"eel/receipts/{index:08}.json", _receipt(index))
    return root


@dataclass
class Log(Input):
    """A run with a generated history, and no real weights."""

    events: int

    @cached_property
    def run(self) -> Path:
        kept = self.place.kept(f"log-{self.events}", lambda root: generate_run(root, events=self.events))
        # A start brings the stored projections up to date, if another version of Elver made them.
        (kept / "STOP").touch()
        elver("run", kept)
        (kept / "STOP").unlink()
        shutil.copytree(kept, self.folder)  # rows change the run
        os.sync()
        return self.folder

    @cached_property
    def _status(self) -> dict:
        return status_of(self.run)

    @property
    def label(self) -> str:
        return f"{self._status['next_round']:,} rounds"

    @property
    def index(self) -> int:
        return self._status["next_round"] // 2

    @property
    def last_hour(self) -> str:
        return f"@{self.unix:.0f}"

    @property
    def unix(self) -> float:
        return self._status["cooldown_until_unix"] - 3600

    @property
    def page(self) -> Path:
        return self.place.scratch / "report.html"

    def mark_stop(self) -> None:
        (self.run / "STOP").touch()

    def pin(self) -> None:
        elver("pin", self.run)

    def edit_config(self) -> None:
        settings = tomlkit.parse((path := self.run / "elver.toml").read_text())
        settings["cooldown_seconds"] = settings.get("cooldown_seconds", 5) + 1
        path.write_text(tomlkit.dumps(settings))

    def leave_a_round_uncertain(self) -> None:
        root = _old_run(self.target, range(0))
        (root / f"eel/rounds/round-{status_of(self.run)['next_round']:08}").mkdir(parents=True)
        elver("import", root, self.run)


@dataclass
class OldRun(Input):
    """Generated files of Mova Eel's, and a new run to import them into."""

    rounds: int

    @property
    def label(self) -> str:
        return f"{self.rounds:,} old rounds"

    @property
    def old_run(self) -> Path:
        return self.place.kept(f"old-run-{self.rounds}", lambda root: _old_run(root, range(self.rounds)))

    @property
    def run(self) -> Path:
        return generate_run(self.target, rounds=0)


@dataclass
class Receipt(Input):
    unknown_fields: int

    @cached_property
    def file(self) -> Path:
        unknown = {f"field_{number}": number for number in range(self.unknown_fields)}
        return _put_json(self.folder / "receipt.json", _receipt(1709) | unknown)

    @property
    def label(self) -> str:
        return f"{self.file.stat().st_size:,} bytes"


@dataclass
class Text(Input):
    """A CoNLL-U file, and a run that has trained weights."""

    make_file: Callable[[], Path]
    make_run: Callable[[], Path]

    @cached_property
    def file(self) -> Path:
        return self.make_file()

    @cached_property
    def words(self) -> int:
        return treebanks.count_words(self.file)

    @property
    def label(self) -> str:
        return f"{self.name}, {self.words:,} words"

    @property
    def run(self) -> Path:
        return self.make_run()


@dataclass
class Treebank(Input):
    """A run that starts from untrained weights, so that a little training passes the gates."""

    text: Text
    dev: Path
    unseen: Path
    # A first round takes half a slice.
    plan_setting: str = "slice_seconds=4"

    @property
    def settings(self) -> list[str]:
        return [*super().settings, f"--set={self.plan_setting}"]

    @property
    def label(self) -> str:
        return self.text.label

    @property
    def train(self) -> Path:
        return self.text.file

    @property
    def run(self) -> Path:
        if not self.folder.exists():
            elver("init", self.folder, "--train", self.train, "--dev", self.dev, *self.settings)
        return self.folder

    @cached_property
    def _unseen(self) -> Iterator[treebanks.Words]:
        return (words for words in treebanks.read(self.unseen) if len(words) > 5)

    @cached_property
    def _trained_on(self) -> Iterator[treebanks.Words]:
        return (words for words in treebanks.read(self.train) if len(words) > 5)

    @property
    def ten_new(self) -> Path:
        return treebanks.write(self.place.scratch / "new.conllu", islice(self._unseen, 10))

    @property
    def ten_known(self) -> Path:
        return treebanks.write(self.place.scratch / "known.conllu", islice(self._trained_on, 10))

    @property
    def case(self) -> str:
        return json.loads(elver("priority", "add", self.run, "generated", "--json"))["id"]

    def train_a_candidate(self) -> None:
        if not status_of(self.run)["awaiting_approval_sha256"]:
            elver("run", self.run, "--rounds", 1)

    def install_a_candidate(self) -> None:
        if len(json.loads(elver("weights", self.run, "--json"))) < 2:
            self.train_a_candidate()
            elver("approve", self.run)


@dataclass
class Export(Input):
    """An `encoder-parser` on the default encoder, which is downloaded. Its heads are untrained."""

    treebank: Path

    @property
    def exported(self) -> Path:
        return self.place.kept("exported-parser", self._export)

    def _export(self, target: Path) -> None:
        train, dev = (
            treebanks.write(self.place.scratch / f"few-{split}.conllu", islice(treebanks.read(path), 100))
            for split in ("train", "dev")
            for path in [treebanks.split_of(self.treebank, split)]
        )
        elver("init", self.folder, "--recipe=encoder-parser", "--train", train, "--dev", dev, *self.settings)
        elver("export", self.folder, target)


class Inputs:
    def __init__(self, place: Place, ewt: Path, vtb: Path, weights: Path, events: int, times: int) -> None:
        self._place, self._weights = place, weights
        self._train, self._dev, self._test = (
            treebanks.split_of(ewt, name) for name in ("train", "dev", "test")
        )
        vtb_train, vtb_dev, vtb_test = (treebanks.split_of(vtb, name) for name in ("train", "dev", "test"))

        self.nothing = Input(place, "")
        self.logs = Log(place, "short", 1000), Log(place, "long", events)
        self.old_runs = OldRun(place, "short", 100), OldRun(place, "long", events // 50)
        self.longest_old_run = OldRun(place, "longest", events // 10)
        self.receipts = Receipt(place, "small", 0), Receipt(place, "large", 40_000)
        self.export = Export(place, "MiniLM", ewt)

        self.ewt_test = self._text("EWT test", lambda: self._test)
        self.vtb_test = self._text("VTB test", lambda: vtb_test)
        self.ewt_train = self._text("EWT", lambda: self._train)
        self.multiplied = self._text(f"{times} x EWT", lambda: self._multiplied(times))
        self.long_sentences, self.longest_sentences = map(self._sentences_of, (299, 4000))

        self.vtb = Treebank(place, "vtb", self._text("VTB", lambda: vtb_train), vtb_dev, vtb_test)
        self.ewt, self.large = (
            Treebank(place, text.name, text, self._dev, self._test)
            for text in (self.ewt_train, self.multiplied)
        )
        # An epoch of these is too few steps to prove a gain, and under `restart` a fit need not.
        self.long = Treebank(place, "long", self.long_sentences, self._dev, self._test, "plan=restart")

    def _text(self, name: str, make_file: Callable[[], Path]) -> Text:
        return Text(self._place, name, make_file, lambda: self._trained_run)

    def _multiplied(self, times: int) -> Path:
        name = f"{self._train.stem}-{self._train.stat().st_size}-x{times}.conllu"
        return self._place.kept(
            name, lambda path: treebanks.write(path, treebanks.multiplied(self._train, times))
        )

    def _sentences_of(self, length: int) -> Text:
        def make() -> Path:
            words = min(LONG_SENTENCES_WORDS, treebanks.count_words(self._test))
            sentences = islice(treebanks.joined(self._test, length), max(1, words // length))
            return treebanks.write(self._place.scratch / f"joined-{length}.conllu", sentences)

        return self._text(f"Sentences of {length:,}", make)

    @cached_property
    def _trained_run(self) -> Path:
        run, files = self._place.scratch / "trained", ("--train", self._test, "--dev", self._dev)
        elver("init", run, *files, "--start-from", self._weights, *self.nothing.settings)
        return run

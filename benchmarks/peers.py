"""The parser's speed beside Stanza's and UDPipe 1's, on the same two cores and the same treebank.

    python -m venv peers && peers/bin/pip install stanza ufal.udpipe
    python benchmarks/peers.py EWT --weights FILE --peer-python peers/bin/python [--keep FOLDER]

The peers are trained here, briefly, at their default sizes, so their accuracy is not measured. They are
given gold tags, while Elver also tags. Parsing is from a CoNLL-U file to a CoNLL-U file. Its steady rate
leaves out the time that the same command takes for one sentence, which is that of starting and loading.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import speed_treebanks as treebanks
from speed_timing import ELVER, Failed, elver, machine, table_line, timed
from speed_treebanks import DEPREL, FORM, HEAD

STANZA, UDPIPE = (Path(__file__).resolve().with_name(f"peers_{name}.py") for name in ("stanza", "udpipe"))
STARTS = 3


class Parsing(NamedTuple):
    name: str
    start_seconds: float
    seconds: float
    peak_bytes: int


def unparsed(treebank: Path, words: int) -> Iterator[treebanks.Words]:
    """The first `words` of test, dev and train, without their trees."""
    splits = (treebanks.read(treebanks.split_of(treebank, name)) for name in ("test", "dev", "train"))
    for sentence in chain.from_iterable(splits):
        yield [[*word[:HEAD], "_", "_", "_", "_"] for word in sentence]
        if (words := words - len(sentence)) <= 0:
            return


class Comparison:
    def __init__(self, given: argparse.Namespace, scratch: Path) -> None:
        self.given, self.scratch, self.output = given, scratch, scratch / "output"
        self.train, self.dev = (treebanks.split_of(given.ewt, name) for name in ("train", "dev"))
        keep = given.keep or scratch
        keep.mkdir(parents=True, exist_ok=True)
        self.stanza_model, self.udpipe_model = keep / "stanza.pt", keep / "udpipe.model"
        self.file = treebanks.write(scratch / "input.conllu", unparsed(given.ewt, given.words))
        self.one_sentence = treebanks.write(scratch / "sentence.conllu", unparsed(given.ewt, 1))

    def new_run(self, name: str, *options: object) -> Path:
        settings = f"--set=lease_dir={self.scratch / 'leases'}", "--set=min_free_gb=0", "--device=cpu"
        elver("init", self.scratch / name, "--train", self.train, "--dev", self.dev, *settings, *options)
        return self.scratch / name

    def train_stanza(self) -> tuple[dict, int]:
        command = [self.given.peer_python, STANZA, "train", self.stanza_model, self.train, self.given.steps]
        peak_bytes = timed(command, self.output).peak_bytes
        return json.loads(self.output.read_text()), peak_bytes

    def print_training(self) -> None:
        run = self.new_run("fitted")
        fit = timed([ELVER, "fit", run, "--epochs", self.given.epochs])
        query = (
            "SELECT json_extract(payload, '$.trial.effort') AS effort FROM events WHERE kind = 'installed'"
        )
        effort = json.loads(json.loads(elver("sql", run, query, "--json"))[0]["effort"])
        words = effort["units"] - effort["examples"]  # each sentence has a unit for its root
        stanza, stanza_bytes = self.train_stanza()
        rows = [
            ("Stanza's parser, its optimizer steps alone", stanza["words"], stanza["seconds"], stanza_bytes),
            ("`elver fit`, its steps and their batches", words, effort["step_seconds"], fit.peak_bytes),
            ("`elver fit`, the whole process", words, fit.seconds, fit.peak_bytes),
        ]
        print(table_line("Training", "Words", "Seconds", "Words/s", "Times Stanza's", "MB"))
        print("|---|--:|--:|--:|--:|--:|")
        for name, words, seconds, peak_bytes in rows:
            ratio = words / seconds / (stanza["words"] / stanza["seconds"])
            figures = f"{words:,}", f"{seconds:.1f}", f"{words / seconds:,.0f}", f"{ratio:.1f}"
            print(table_line(name, *figures, f"{peak_bytes / 1e6:,.0f}"))
        print(flush=True)

    def time_parsing(self, name: str, command: Sequence[object]) -> Parsing:
        start = statistics.median(timed([*command, self.one_sentence]).seconds for _ in range(STARTS))
        whole = timed([*command, self.file], self.output)
        for given, parsed in zip(treebanks.read(self.file), treebanks.read(self.output), strict=True):
            is_parsed = all(word[HEAD].isdigit() and word[DEPREL] != "_" for word in parsed)
            if not is_parsed or [word[FORM] for word in given] != [word[FORM] for word in parsed]:
                raise Failed(f"{name} did not parse {' '.join(word[FORM] for word in given)!r}")
        return Parsing(name, start, *whole)

    def parsings(self) -> Iterator[Parsing]:
        python, report = self.given.peer_python, self.scratch / "decoding-seconds"
        if not self.udpipe_model.exists():
            timed([python, UDPIPE, "train", self.udpipe_model, self.train])
        run = self.new_run("trained", "--start-from", self.given.weights)
        yield self.time_parsing("`elver parse`, which also tags", [ELVER, "parse", run])
        for name, tagger, parser in (
            ("UDPipe's parser", "none", ""),
            ("UDPipe's parser, greedy instead of its beam of 5", "none", "beam_search=1"),
            ("UDPipe's tagger and parser", "", ""),
        ):
            yield self.time_parsing(name, [python, UDPIPE, "parse", self.udpipe_model, tagger, parser])
        if self.given.only == "udpipe":
            return
        if not self.stanza_model.exists():
            self.train_stanza()
        stanza = self.time_parsing("Stanza's parser", [python, STANZA, "parse", self.stanza_model, report])
        yield stanza
        # A barely trained model's scores are slow to decode. A trained one's time lies between these two.
        seconds = stanza.seconds - float(report.read_text())
        yield stanza._replace(name="Stanza's parser, less all its tree decoding", seconds=seconds)

    def print_parsing(self) -> None:
        words = treebanks.count_words(self.file)
        whole, steady = (
            ("Whole process", "Words/s", "Elver's lead"),
            ("Start", "Steady words/s", "Elver's lead"),
        )
        print(table_line(f"Parsing {words:,} words", *whole, *steady, "MB"))
        print("|---|--:|--:|--:|--:|--:|--:|--:|")
        own = None
        for found in self.parsings():
            own = own or found
            own_steady, steady_seconds = (each.seconds - each.start_seconds for each in (own, found))
            whole = (
                f"{found.seconds:.1f} s",
                f"{words / found.seconds:,.0f}",
                f"{found.seconds / own.seconds:.2f}",
            )
            steady = f"{words / steady_seconds:,.0f}", f"{steady_seconds / own_steady:.2f}"
            start, megabytes = f"{found.start_seconds:.2f} s", f"{found.peak_bytes / 1e6:,.0f}"
            print(table_line(found.name, *whole, start, *steady, megabytes), flush=True)
        print()

    def print_conditions(self) -> None:
        names = ("stanza", "ufal.udpipe", "torch")
        script = f"from importlib.metadata import version; print(*map(version, {names}))"
        timed([self.given.peer_python, "-c", script], self.output)
        versions = ", ".join(map(" ".join, zip(names, self.output.read_text().split(), strict=True)))
        print(f"On {machine()}; {versions}. Memory is the peak of the largest process.")
        print("The peers' models were trained only briefly: their accuracy is not measured.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ewt", type=Path, help="the treebank's folder")
    parser.add_argument("--weights", type=Path, required=True, help="Elver's parser, trained on it")
    parser.add_argument(
        "--peer-python", type=Path, required=True, help="a Python with stanza and ufal.udpipe"
    )
    parser.add_argument("--keep", type=Path, help="a folder in which the peers' models stay for next time")
    parser.add_argument(
        "--only", choices=("training", "parsing", "udpipe"), help="udpipe: parsing, without Stanza"
    )
    parser.add_argument("--words", type=int, default=120_000, help="the size of the file to parse")
    parser.add_argument("--epochs", type=int, default=2, help="of Elver's fit")
    parser.add_argument("--steps", type=int, default=4, help="Stanza's timed steps, of 5,000 words each")
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory(prefix="elver-peers-") as scratch:
        comparison = Comparison(given, Path(scratch))
        try:
            if given.only in (None, "training"):
                comparison.print_training()
            if given.only != "training":
                comparison.print_parsing()
        except Failed as error:
            sys.exit(str(error))
        comparison.print_conditions()


if __name__ == "__main__":
    main()

"""Times every command, and every Python call that the docs name, on a small and a large input.

    python benchmarks/speed.py EWT VTB --weights FILE [--keep FOLDER] [--only PATTERN]

It prints one Markdown table. A command is timed as a whole process, and a call after its imports. Whatever
takes under a second is a median, for which the two inputs take turns so that noise meets both. Memory is the
peak of the largest process. The logs, Mova Eel's files, the multiplied treebank and the long sentences are
generated. It fails if a row does, or if a command or a call has neither a row nor a reason for having none.
"""

import argparse
import json
import re
import shlex
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from speed_call import SLOW_SECONDS
from speed_inputs import Input, Inputs, Place
from speed_rows import MANY, SKIPPED, Row, all_rows
from speed_timing import ELVER, Failed, Timing, machine, table_line, timed

HERE = Path(__file__).resolve().parent
PLACEHOLDER = re.compile(r"\b[A-Z][A-Z_]+\b")


def time_command(row: Row, given: Input) -> Timing:
    row.before(given)
    command: list[object] = [ELVER]
    for word in shlex.split(row.text):
        value = getattr(given, word.lower()) if PLACEHOLDER.fullmatch(word) else word
        command += value if isinstance(value, list) else [value]
    return timed(command, verdicts=row.verdicts, endless=row.endless)


def time_call(row: Row, given: Input) -> Timing:
    names = {
        name: getattr(given, name.lower()) for name in set(PLACEHOLDER.findall(f"{row.setup} {row.text}"))
    }
    arguments = row.setup, row.text, json.dumps(names, default=str), row.repeats
    output = given.place.scratch / "seconds"
    process = timed([sys.executable, HERE / "speed_call.py", *arguments], output)
    return process._replace(seconds=float(output.read_text()))


def cells_of(row: Row, inputs: Sequence[Input]) -> Iterator[str]:
    samples: list[list[Timing]] = [[] for _ in inputs]
    notes = [""] * len(inputs)
    # A call repeats itself, since its imports may take longer than it does.
    measure, turns = (time_command, row.repeats) if row.setup is None else (time_call, 1)
    for _ in range(turns):
        for number, (given, timings) in enumerate(zip(inputs, samples, strict=True)):
            if not timings or timings[0].seconds < SLOW_SECONDS:
                timings.append(measure(row, given))
                notes[number] = row.note(given, median_seconds(timings))
    for given, timings, note in zip(inputs, samples, notes, strict=True):
        yield given.label
        yield duration(median_seconds(timings)) + f" ({note})" * bool(note)
        yield f"{max(timing.peak_bytes for timing in timings) / 1e6:,.0f}"


def median_seconds(timings: Sequence[Timing]) -> float:
    return statistics.median(timing.seconds for timing in timings)


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def commands() -> Iterator[str]:
    import typer

    from elver.cli.main import app

    for name, group in typer.main.get_command(app).commands.items():
        yield from (f"{name} {inner}".strip() for inner in getattr(group, "commands", [""]))


def public_calls() -> Iterator[str]:
    """What the docs import or name in full, and the methods of the classes that they hand out."""
    from elver.trainer.audit import Audit
    from elver.trainer.installed import Installed, LiveModel

    for page in (HERE.parent / "README.md", *(HERE.parent / "docs").glob("*.md")):
        text = page.read_text()
        for names in re.findall(r"^from elver\S* import ([\w, ]+)", text, re.MULTILINE):
            yield from map(str.strip, names.split(","))
        yield from re.findall(r"`elver(?:\.\w+)+\.([A-Z]\w+|\w+(?=\())", text)
    yield from (name for kind in (Audit, Installed, LiveModel) for name in vars(kind) if name[0] != "_")


def without_a_row(rows: Sequence[Row]) -> list[str]:
    arguments = [f"{row.text} " for row in rows if row.setup is None]
    called = {name for row in rows if row.setup for name in re.findall(r"(\w+)\(", row.text)}
    untimed = {name for name in commands() if not any(text.startswith(f"{name} ") for text in arguments)}
    return sorted((untimed | set(public_calls()) - called) - set(SKIPPED))


def print_table(rows: Sequence[Row]) -> list[str]:
    """Returns the titles of the rows that failed."""
    print(table_line("", "Small input", "Time", "MB", "Large input", "Time", "MB"))
    print("|---|---|--:|--:|---|--:|--:|")
    bare = [timed([sys.executable, "-c", "pass"]) for _ in range(MANY)]
    megabytes = f"{bare[0].peak_bytes / 1e6:.0f}"
    print(table_line("`python -c pass`", "", duration(median_seconds(bare)), megabytes, "", "", ""))
    failed = []
    for row in rows:
        try:
            cells = list(cells_of(row, row.inputs))
        except Failed as error:
            print(error, file=sys.stderr)
            failed.append(row.title)
            continue
        print(table_line(row.title, *cells, *[""] * (6 - len(cells))), flush=True)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ewt", type=Path, help="the folder of the treebank that is multiplied")
    parser.add_argument("vtb", type=Path, help="the folder of another, small treebank")
    parser.add_argument("--weights", type=Path, required=True, help="a parser that was trained on the first")
    parser.add_argument("--keep", type=Path, help="a folder in which generated inputs stay for next time")
    parser.add_argument("--only", default="", help="a regular expression for the rows' titles")
    parser.add_argument("--events", type=int, default=1_000_000, help="the long log's length")
    parser.add_argument("--times", type=int, default=10, help="the large treebank's size, in treebanks")
    given, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="elver-speed-") as scratch:
        place = Place(Path(scratch), (given.keep or Path(scratch, "kept")).resolve())
        rows = all_rows(Inputs(place, given.ewt, given.vtb, given.weights, given.events, given.times))
        failed = print_table([row for row in rows if re.search(given.only, row.title)])
    print(f"\nOn {machine()}, in {time.monotonic() - began:.0f} s.")
    print(f"The logs have 1,000 and {given.events:,} events.")
    print("Not timed: " + "; ".join(f"`{name}`, {reason}" for name, reason in SKIPPED.items()) + ".")
    problems = [f"failed: {title}" for title in failed]
    problems += [f"neither timed nor in SKIPPED: {name}" for name in without_a_row(rows)]
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()

"""Printing. Text that came from users or files is shown, and never obeyed by a terminal or a spreadsheet."""

import json
import math
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

# Control characters, line separators, overrides of the writing direction, and bytes that were not UTF-8.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
# Rows are printed in batches, so that a long listing starts at once and needs little memory.
BATCH_ROWS = 2000

Row = Sequence[object]


def plain(text: object, keep: str = "") -> str:
    if (text := str(text)).isprintable():
        return text
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else repr(found[0])[1:-1], text)


def say(text: object = "") -> None:
    print(plain(text), flush=True)


def aside(text: object) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    aside(f"elver: {text}")


def print_json(document: object) -> None:
    print(json.dumps(document))


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        yield batch


def print_table(rows: Iterable[Row]) -> None:
    widths: list[int] = []
    for batch in _batches(rows):
        columns = [list(map(plain, column)) for column in zip(*batch, strict=True)]
        needed = [max(map(len, column)) for column in columns]
        widths = list(map(max, widths, needed)) or needed
        line = "  ".join(f"%-{width}s" for width in widths)
        print("\n".join([(line % row).rstrip() for row in zip(*columns, strict=True)]), flush=True)


def print_json_rows(columns: Sequence[str], rows: Iterable[Row]) -> None:
    """One list of objects."""
    opening = "["
    for batch in _batches(rows):
        print(opening + json.dumps([dict(zip(columns, row, strict=True)) for row in batch])[1:-1], end="")
        opening = ", "
    print("[]" if opening == "[" else "]")


def print_csv(columns: Sequence[str], rows: Iterable[Row]) -> None:
    import csv

    # Quoted, or a spreadsheet that splits at semicolons would find a formula in the middle of a text.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _inert(text: str) -> str:
    text = plain(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def figure(value: float | None, places: int = 2) -> str:
    """At least `places` decimals, and below 1 at least four digits that count."""
    if value is None:
        return "-"
    if 0 < abs(value) < 1:
        if abs(value) < 1e-5:
            return f"{value:.3e}"
        places = max(places, 3 - math.floor(math.log10(abs(value))))
    return f"{value:.{places}f}"


def short(sha256: str | None) -> str:
    return sha256[:12] if sha256 else "-"


def hint(*words: object) -> str:
    """A command that can be pasted into a shell."""
    return f"`elver {shlex.join(map(str, words))}`"

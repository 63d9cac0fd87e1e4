"""Printing. Text that came from users or files is shown, and never obeyed by the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

# Control characters, line separators, overrides of the writing direction, and bytes that were not UTF-8.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object, keep: str = "") -> str:
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else repr(found[0])[1:-1], str(text))


def say(text: object = "") -> None:
    print(plain(text), flush=True)


def aside(text: object) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    aside(f"elver: {text}")


def print_json(document: object) -> None:
    print(json.dumps(document))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"

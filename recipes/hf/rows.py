"""Named columns of a table or of JSON Lines, however the file was saved. This module loads without torch."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from reprlib import repr as brief
from typing import NamedTuple, cast

from ..errors import BadData

MAX_TEXT_CHARACTERS = 100_000
MAX_LINE_CHARACTERS = 2_000_000
HEADER_WITHIN_LINES = 20
DELIMITERS = ",;\t|"

_JSON_ARRAY = re.compile(r"\[\s*(\{|$)")
_JSON_OBJECT = re.compile(r'\{"\w.*\}$')

Row = tuple[int, Sequence[object]]
"""A line's number, and its value in each column."""


class Column(NamedTuple):
    role: str
    names: tuple[str, ...]

    def place_in(self, header: Sequence[str]) -> int:
        names = [name.strip().casefold() for name in header]
        wanted = self.names[:1] if self.names[0] in names else self.names
        places = [place for place, name in enumerate(names) if name in wanted]
        if len(places) == 1:
            return places[0]
        if places:
            found = " and ".join(brief(header[place]) for place in places[:3])
            problem = f"{found} could each be the {self.role}"
        else:
            found = ", ".join(map(brief, header[:12]))
            problem = f"found no column {self.names[0]!r} among {found}"
        raise ValueError(f"{problem}; name the columns, or choose with --option {self.role}_column=NAME")


def read_rows(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    """The content decides the format, not the name."""
    lines = _lines(path)
    opening = list(islice(lines, HEADER_WITHIN_LINES))
    first = "".join(opening).lstrip()
    if _JSON_ARRAY.match(first):
        raise BadData(path, 1, "this is a JSON array; write JSON Lines, with one object on each line")
    if first.startswith("{") or any(map(_JSON_OBJECT.match, opening)):
        return _json_rows(path, chain(opening, lines), columns)
    return _table_rows(path, opening, lines, columns)


def _lines(path: Path) -> Iterator[str]:
    number = 0
    not_text = "this is not UTF-8 text; in a spreadsheet, save it as CSV UTF-8"
    try:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_LINE_CHARACTERS:
                    problem = f"the line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                    raise BadData(path, number, problem)
                if "\0" in line:
                    raise BadData(path, number, f"there is a NUL character, so {not_text}")
                # Joining files with `cat` leaves byte-order marks inside.
                yield line.removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise BadData(path, number + 1 + error.object.count(b"\n", 0, error.start), not_text) from None
    except OSError as error:
        raise BadData(path, None, f"cannot be read: {error.strerror}") from None


def _json_rows(path: Path, lines: Iterable[str], columns: Sequence[Column]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else "it is too large"
            raise BadData(path, number, f"each line must be one whole JSON object: {reason}") from None
        if not isinstance(record, dict):
            raise BadData(path, number, f"each line must be one JSON object, not {brief(record)}")
        fields = cast(dict[str, object], record)
        keys = list(fields)
        try:
            values = [fields[keys[column.place_in(keys)]] for column in columns]
        except ValueError as error:
            raise BadData(path, number, str(error)) from None
        yield number, values


def _table_rows(
    path: Path, opening: list[str], rest: Iterable[str], columns: Sequence[Column]
) -> Iterator[Row]:
    if not "".join(opening).strip():
        if any(line.strip() for line in rest):
            raise BadData(path, None, f"the header must be within the first {HEADER_WITHIN_LINES} lines")
        return
    header_line, delimiter, header = _header(path, opening, columns)
    places = [column.place_in(header) for column in columns]
    table = csv.reader(
        chain(opening[header_line:], rest), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line, width = header_line + 1, 0
    try:
        for cells in table:
            # Files that were joined repeat their header.
            if "".join(cells).strip() and cells != header:
                # Some programs end each row with a delimiter.
                width = width or max(len(cells), len(header))
                if len(cells) > width or "".join(cells[len(header) :]).strip():
                    problem = (
                        f"the row has {len(cells)} cells and the header {len(header)}; "
                        f"put quotes around a text that holds {delimiter!r}"
                    )
                    raise BadData(path, line, problem)
                if len(cells) <= max(places):
                    problem = (
                        f"the row has only {len(cells)} of the header's {len(header)} cells; "
                        f"separate them with {delimiter!r}, and put quotes around a text with line breaks"
                    )
                    raise BadData(path, line, problem)
                yield line, [cells[place] for place in places]
            line = header_line + table.line_num + 1
    except csv.Error as error:
        problem = (
            f"a cell is past the limit of {MAX_TEXT_CHARACTERS:,} characters, or its quote is not closed"
            if "field limit" in str(error)
            else 'the quotes in this row do not pair up; inside a quoted text, write " as ""'
        )
        raise BadData(path, line, problem) from None


def _header(path: Path, opening: list[str], columns: Sequence[Column]) -> tuple[int, str, list[str]]:
    """The first line that some delimiter splits into the wanted columns. Titles may stand above it."""
    failures: list[tuple[tuple[int, int, int], int, str]] = []
    for number, line in enumerate(opening, 1):
        for delimiter in DELIMITERS:
            names = next(csv.reader([line[:MAX_TEXT_CHARACTERS]], delimiter=delimiter, skipinitialspace=True))
            problems: list[str] = []
            for column in columns:
                try:
                    column.place_in(names)
                except ValueError as error:
                    problems.append(str(error))
            if not problems:
                return number, delimiter, names
            filled = sum(bool(name.strip()) for name in names)
            # The complaint is about the line that looks most like a header.
            failures.append(((len(problems), -min(filled, 2), number), number, problems[0]))
    _, number, problem = min(failures)
    raise BadData(path, number, problem)

"""Labelled texts, from CSV or JSON Lines. This module loads without torch."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from reprlib import repr as brief
from typing import NamedTuple, cast

from ..errors import BadData
from ..reader import Reader, normalised

MAX_TEXT_CHARACTERS = 100_000
MAX_LABEL_CHARACTERS = 200
MAX_LINE_CHARACTERS = 2_000_000
HEADER_WITHIN_LINES = 20
DELIMITERS = ",;\t|"
BYTES_IN_A_UNIT = 4

# The first name wins. Any other counts only where it stands alone.
TEXT_NAMES = ("text", "sentence", "utterance", "message", "query", "content", "review")
LABEL_NAMES = ("label", "category", "intent", "class", "sentiment", "topic")

_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_ARRAY = re.compile(r"\[\s*(\{|$)")
_JSON_OBJECT = re.compile(r'\{"\w.*\}$')

Row = tuple[int, Sequence[object]]
"""A line's number, and its text, label and perhaps id."""


class Text(NamedTuple):
    text: str
    label: str
    id: str | None = None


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


class TextReader(Reader[Text]):
    max_training_units: int = 4000

    def __init__(
        self, text_column: str | None = None, label_column: str | None = None, id_column: str | None = None
    ) -> None:
        given = {"text": text_column, "label": label_column, "id": id_column}
        usual = {"text": TEXT_NAMES, "label": LABEL_NAMES}
        self._columns = [
            Column(role, usual[role] if name is None else (str(name).strip().casefold(),))
            for role, name in given.items()
            if name is not None or role in usual
        ]

    def read(self, path: Path) -> Iterator[Text]:
        lines = _lines(path)
        opening = list(islice(lines, HEADER_WITHIN_LINES))
        first = "".join(opening).lstrip()
        if _JSON_ARRAY.match(first):
            raise BadData(path, 1, "this is a JSON array; write JSON Lines, with one object on each line")
        if first.startswith("{") or any(map(_JSON_OBJECT.match, opening)):
            rows = _json_rows(path, chain(opening, lines), self._columns)
        else:
            rows = _table_rows(path, opening, lines, self._columns)
        spellings: dict[str, tuple[str, int]] = {}
        for line, values in rows:
            try:
                example = _example(*values)
            except ValueError as error:
                raise BadData(path, line, str(error)) from None
            label, first_line = spellings.setdefault(example.label.casefold(), (example.label, line))
            if label != example.label:
                problem = f"the label {example.label!r} is {label!r} on line {first_line}; spell them alike"
                raise BadData(path, line, problem)
            yield example

    def supervision(self, example: Text) -> str:
        return json.dumps([unicodedata.normalize("NFC", example.text), example.label])

    def input_key(self, example: Text) -> str:
        return normalised(example.text)

    def caption(self, example: Text) -> str:
        return example.text

    def example_id(self, example: Text) -> str | None:
        return example.id

    def units(self, example: Text) -> int:
        """About the number of tokens, in any script."""
        return -(-len(example.text.encode()) // BYTES_IN_A_UNIT)


def text_fault(text: str) -> str | None:
    if len(text) > MAX_TEXT_CHARACTERS:
        return f"the text is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters; split it"
    return (
        "the text holds half of a surrogate pair, which is no character" if _SURROGATE.search(text) else None
    )


def _example(text: object, label: object, name: object = None) -> Text:
    text, label = _cell(text, "text"), unicodedata.normalize("NFC", _cell(label, "label"))
    if not (text and label):
        raise ValueError(f"the {'label' if text else 'text'} is empty; fill it in, or remove the row")
    if fault := text_fault(text):
        raise ValueError(fault)
    if len(label) > MAX_LABEL_CHARACTERS or "\n" in label or _SURROGATE.search(label):
        raise ValueError(
            f"the label {brief(label)} is not one line of at most {MAX_LABEL_CHARACTERS} characters; "
            "are the columns swapped?"
        )
    return Text(text, " ".join(label.split()), _cell(name, "id") or None)


def _cell(value: object, role: str) -> str:
    match value:
        case None:
            return ""
        case str():
            return value.strip()
        case float() if value.is_integer():
            return str(int(value))
        case int() | float() if value == value:
            return json.dumps(value)
        case _:
            raise ValueError(f"the {role} must be one string or number, not {brief(value)}")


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

"""Labelled texts: what makes one valid, and two the same. This module loads without torch."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from reprlib import repr as brief
from typing import NamedTuple

from ..errors import BadData
from ..reader import Reader, normalised
from .rows import MAX_TEXT_CHARACTERS, Column, read_rows

MAX_LABEL_CHARACTERS = 200
BYTES_IN_A_UNIT = 4

# The first name wins. Any other counts only where it stands alone.
TEXT_NAMES = ("text", "sentence", "utterance", "message", "query", "content", "review")
LABEL_NAMES = ("label", "category", "intent", "class", "sentiment", "topic")

_SURROGATE = re.compile("[\ud800-\udfff]")


class Text(NamedTuple):
    text: str
    label: str
    id: str | None = None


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
        spellings: dict[str, tuple[str, int]] = {}
        for line, values in read_rows(path, self._columns):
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

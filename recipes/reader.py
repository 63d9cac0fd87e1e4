"""The part of a recipe that reads examples and tells them apart. This module loads without torch."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from .errors import BadData, RecipeError

Example = TypeVar("Example")


@dataclass(frozen=True)
class Silver(Generic[Example]):
    """What agreement made of a teacher's file. Refusals and edits are lines for a report."""

    examples: list[Example]
    refusals: list[str]
    edits: list[str]


class Reader(Generic[Example]):
    max_training_units: int = 2**62
    """Larger examples are left out of training, and counted. They are still scored."""

    def read(self, path: Path) -> Iterable[Example]:
        """The examples in one file. Raise `BadData(path, line, problem)` for a bad one."""
        raise self._missing("read(path)")

    def read_silver(
        self, path: Path, witnesses: Mapping[str, Path], needed: Sequence[str]
    ) -> Silver[Example]:
        """A teacher's examples, as far as parses by the `needed` witnesses admit and correct them."""
        raise BadData(path, None, "silver data needs agreement, which only the parser recipes have")

    def supervision(self, example: Example) -> str:
        """All that the model could learn from the example. Data is new only where this is."""
        return json.dumps(example, default=_as_json)

    def input_key(self, example: Example) -> str:
        """Equal for the same input, whatever its label. It finds corrections, and leaks from scored sets."""
        return self.supervision(example)

    def example_id(self, example: Example) -> str | None:
        return None

    def source_key(self, example: Example) -> str | None:
        """Like `input_key`, for the raw text, where two files may have cut it up differently."""
        return None

    def caption(self, example: Example) -> str:
        """How lists show the example."""
        return self.input_key(example)

    def units(self, example: Example) -> int:
        """The example's size, in whatever makes a batch large."""
        return 1

    def _missing(self, member: str) -> RecipeError:
        return RecipeError(f"the recipe {type(self).__name__} must define {member}")


def normalised(text: str) -> str:
    """Without case, spacing or differences in how a character is composed: an `input_key` for text."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def digest(text: str) -> int:
    """64 bits, signed so that SQLite and numpy both hold it."""
    data = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return int.from_bytes(data[:8], "little", signed=True)


def _as_json(value: Any) -> object:
    import numpy as np

    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, Mapping):
        return dict(cast(Mapping[str, object], value))
    if isinstance(value, Path):
        return str(value)
    # numpy has no bfloat16.
    array = np.asarray(value.float() if str(getattr(value, "dtype", "")) == "torch.bfloat16" else value)
    if array.dtype == object:
        raise RecipeError(
            f"an example holds a {type(value).__name__}, which Elver cannot compare with another; "
            "use numbers, text, arrays, tuples or dicts, or define supervision(example)"
        )
    return [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

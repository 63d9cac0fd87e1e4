"""Turns word forms into rows of the embedding table. Forms are the parser's only input."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

SLOTS = 8
"""Features for each word. Row i stands for an unknown feature in slot i."""
ROOT_ROW = SLOTS
FIRST_KNOWN_ROW = SLOTS + 1
MAX_FEATURES = 100_000

_DIGIT = re.compile(r"\d")
_LONG_RUN = re.compile(r"(.)\1{2,}")


def features_of(form: str) -> tuple[str, ...]:
    """The word, its shape, four suffixes and two prefixes, each marked with its slot."""
    form = _DIGIT.sub("0", unicodedata.normalize("NFC", form))
    word = form.lower()
    shape = "".join("X" if letter.isupper() else "x" if letter.isalpha() else letter for letter in form)
    parts = (
        word,
        _LONG_RUN.sub(r"\1\1", shape)[:8],
        word[-1:],
        word[-2:],
        word[-3:],
        word[-4:],
        word[:2],
        word[:4],
    )
    return tuple(f"{slot}{part}" for slot, part in enumerate(parts))


def frequent_features(forms: Iterable[str]) -> list[tuple[str, int]]:
    counts: Counter[str] = Counter()
    for form, count in Counter(forms).items():
        for feature in features_of(form):
            counts[feature] += count
    # Rare features stay unknown, which is how the unknown rows get trained.
    frequent = [
        (feature, count) for feature, count in counts.items() if count >= (2 if feature[0] == "0" else 4)
    ]
    return sorted(frequent, key=lambda pair: (-pair[1], pair[0]))[:MAX_FEATURES]


class Lexicon:
    def __init__(self, features: Sequence[str]) -> None:
        self._rows = {feature: row for row, feature in enumerate(features, FIRST_KNOWN_ROW)}
        self.rows_of = lru_cache(maxsize=100_000)(self._rows_of)

    def _rows_of(self, form: str) -> tuple[int, ...]:
        return tuple(self._rows.get(feature, slot) for slot, feature in enumerate(features_of(form)))


def feature_rows(features: Sequence[str]) -> list[str]:
    """A name for each row of the embedding table."""
    return [*(f"unknown {slot}" for slot in range(SLOTS)), "root", *features]


def unknown_row(feature: str) -> str:
    """The row that stood for `feature` before it had its own."""
    return f"unknown {feature[0]}"

"""Which examples are the same one, by input or by id. This module loads without torch."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from .reader import Reader

# Longer numbers are keys, not positions in a file.
_NUMBER = r"0*[0-9]{1,6}(?![0-9])"
_COUNTED = r"(?:[a-z]|sent|sentence|id|no|row|line|doc|par|seg|item|ex|example|sample)?"
# 17, s17, doc2-s17: any file may count like this.
_COUNTER = re.compile(rf"(?:{_COUNTED}[-_.:#/ ]?{_NUMBER}[-_.:/]?){{1,3}}", re.IGNORECASE)
# dev-17, 0017.train: a name, unless two files turn out to number unrelated inputs alike.
_NUMBERED = re.compile(rf"([^0-9]*){_NUMBER}([^0-9]*)")
COLLIDING_IDS = 10
RESEMBLANCE = 2 / 3


def resemble(key: str, other: str) -> bool:
    """Whether two input keys are one text before and after an edit."""
    first, second = ({text[at : at + 3] for at in range(max(1, len(text) - 2))} for text in (key, other))
    return len(first & second) > RESEMBLANCE * len(first | second)


def is_counter(name: str) -> bool:
    """Whether any file might give this id to an example."""
    return _COUNTER.fullmatch(name) is not None


class ScoredSets:
    """The dev and held-out examples, which nothing may train on."""

    def __init__(self, reader: Reader[Any], sets: Iterable[Sequence[Any]]) -> None:
        self._reader, self._keys, self._sources = reader, set[str](), set[str]()
        self._keys_by_id: list[dict[str, str]] = []
        for examples in sets:
            keys = list(map(reader.input_key, examples))
            self._keys.update(keys)
            # A placeholder, as in `# text = _`, stands for many inputs and so names none.
            self._sources.update(_by_id(map(reader.source_key, examples), keys))
            self._keys_by_id.append(_by_id(map(reader.example_id, examples), keys))

    def leaks(self, examples: Sequence[Any], keys: Sequence[str]) -> list[bool]:
        """For each example of one file, whether it is a scored one by its input, its raw text or its id."""
        ids = list(map(self._reader.example_id, examples))
        same = {position for scored in self._keys_by_id for position in _same_by_id(ids, keys, scored)}
        sources = map(self._reader.source_key, examples)
        return [
            key in self._keys or source in self._sources or position in same
            for position, (key, source) in enumerate(zip(keys, sources, strict=True))
        ]


def _by_id(ids: Iterable[str | None], keys: Sequence[str]) -> dict[str, str]:
    """An id that stands for several inputs names none."""
    pairs = {(name, key) for name, key in zip(ids, keys, strict=True) if name}
    inputs = Counter(name for name, _ in pairs)
    return {name: key for name, key in pairs if inputs[name] == 1}


def _same_by_id(ids: Sequence[str | None], keys: Sequence[str], scored: dict[str, str]) -> list[int]:
    """The positions whose id names the same example as it does in `scored`, rather than colliding."""
    same: list[int] = []
    series: dict[tuple[str, ...], list[tuple[int, bool]]] = defaultdict(list)
    for position, name in enumerate(ids):
        if name is None or name not in scored:
            continue
        related = resemble(keys[position], scored[name])
        if is_counter(name):
            same += [position] * related
        elif numbered := _NUMBERED.fullmatch(name):
            series[numbered.groups()].append((position, related))
        else:
            same.append(position)
    for shared in series.values():
        unrelated = sum(not related for _, related in shared)
        collide = unrelated >= COLLIDING_IDS and unrelated > len(shared) / 2
        same += [position for position, related in shared if related or not collide]
    return same

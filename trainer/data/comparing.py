"""What a file would change in the store."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...recipes.leaks import COLLIDING_IDS, is_counter, resemble
from .database import GONE
from .entries import Entry


@dataclass(frozen=True)
class Comparison:
    counts: Counter[str]
    """Each example once: new, corrected, confirmed, unchanged, kept_gold, leak or too_long."""
    retyped: set[int]
    """The keys of earlier examples whose input the file corrects."""

    @property
    def is_news(self) -> bool:
        return any(self.counts[kind] for kind in ("new", "corrected", "confirmed"))


def compare(database: sqlite3.Connection, entries: Sequence[Entry], *, silver: bool) -> Comparison:
    keys = {entry.key for entry in entries}
    gold = set[int]()
    # Fingerprints by key, and by key and id: of several examples with one input, the id says which is meant.
    known = defaultdict[tuple[int, str | None], set[int]](set)
    query = f"""SELECT key, id, fingerprint, authority, excluded FROM standing
                WHERE key IN (SELECT value FROM json_each(?)) AND state NOT IN {GONE}"""
    for key, name, fingerprint, authority, excluded in database.execute(query, (json.dumps(list(keys)),)):
        if authority >= 0:
            gold.add(key)
        if not excluded:
            known[key, None].add(fingerprint)
            known[key, name].add(fingerprint)

    offered = defaultdict[int, set[int]](set)
    for entry in entries:
        offered[entry.key].add(entry.fingerprint)

    def kind_of(entry: Entry) -> str:
        if entry.excluded:
            return entry.excluded
        if silver and entry.key in gold:
            return "kept_gold"
        if not (fingerprints := known.get((entry.key, entry.id)) or known.get((entry.key, None))):
            return "new"
        # Choosing one of an input's several labellings corrects the others.
        if entry.fingerprint not in fingerprints or not fingerprints <= offered[entry.key]:
            return "corrected"
        return "unchanged" if silver or entry.key in gold else "confirmed"

    kinds = list(map(kind_of, entries))
    new_ids = {entry.id for entry, kind in zip(entries, kinds, strict=True) if entry.id and kind == "new"}
    earlier = _same_by_id(database, entries, silver) if new_ids else []
    retyped = {(name, key) for name, key in earlier if name in new_ids and key not in keys}
    counts, corrected = Counter(kinds), len({name for name, _ in retyped})
    counts.update(new=-corrected, corrected=corrected)
    return Comparison(counts, {key for _, key in retyped})


def _same_by_id(
    database: sqlite3.Connection, entries: Sequence[Entry], silver: bool
) -> list[tuple[str, int]]:
    """The id and key of each earlier example that one of `entries` is a version of."""
    inputs = {entry.id: entry.input for entry in entries if entry.id}
    query = f"""SELECT file, id, key, input FROM standing WHERE id IN (SELECT value FROM json_each(?))
                AND (authority < 0 OR NOT ?) AND state NOT IN {GONE}"""
    related, unrelated = defaultdict[int, list[tuple[str, int]]](list), Counter[int]()
    for file, name, key, text in database.execute(query, (json.dumps(list(inputs)), silver)):
        if name in inputs and (text == inputs[name] or resemble(text, inputs[name])):
            related[file].append((name, key))
        else:
            unrelated[file] += 1
    # Two files whose shared ids are mostly unrelated just number alike, and a likeness is then chance.
    return [
        (name, key)
        for file, pairs in related.items()
        if len(pairs) >= unrelated[file]
        for name, key in pairs
        # Every small file has a sentence 1, so a few counters prove nothing.
        if len(pairs) >= COLLIDING_IDS or not is_counter(name)
    ]

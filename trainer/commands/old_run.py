"""Reads the history in a run root of Mova Eel's. Nothing here writes."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from ...ledger.errors import Refusal
from ...ledger.events import RoundImported
from .receipts import COUNT, DIGEST, NUMBER, Damaged, Document, facts_of, field, is_ending, read_document

OWNER = "peta-eel-v1"
# Far past any real run, and far enough below the largest seed to leave room for a base.
MAX_ROUND = 10**15


@dataclass(frozen=True)
class Counter:
    next_round: int
    reject_streak: int | None
    yield_until_unix: float


class OldRun:
    def __init__(self, root: Path) -> None:
        """`root` holds the folder `eel`, or is that folder."""
        root = root.resolve()
        self.root = root.parent if root.name == "eel" and not (root / "eel").is_dir() else root
        self.folder = self.root / "eel"
        self.notes: list[str] = []
        """What was found damaged or foreign."""
        if not any((self.folder / name).exists() for name in ("identity.json", "counter.json", "receipts")):
            raise Refusal(
                f"{root} is not a run root of Mova Eel's: "
                "it has no eel/identity.json, eel/counter.json or eel/receipts"
            )
        identity = self._required("identity.json")
        if (owner := identity.get("owner")) not in (OWNER, None):
            raise Refusal(f"{self.folder} belongs to {str(owner)[:100]!r}, and not to Mova Eel ({OWNER!r})")
        self.config_sha256: str | None = field(identity, "config_sha256", DIGEST)

    def _required(self, name: str) -> Document:
        """A file that may be absent, but that must not be passed over if it is there."""
        try:
            return _read_plain(self.folder / name) or {}
        except Damaged as error:
            raise Refusal(f"{error}; restore it, or import a copy of the folder without it") from None

    def counter(self) -> Counter:
        found = self._required("counter.json")
        next_round, last_round = (field(found, name, COUNT) for name in ("next_round", "last_round"))
        if next_round is None and found.get("next_round") is not None:
            raise Refusal(
                f"{self.folder / 'counter.json'}: next_round is not a round's index; restore the file"
            )
        next_round = max(next_round or 0, 0 if last_round is None else last_round + 1)
        if next_round > MAX_ROUND:
            raise Refusal(f"{self.folder / 'counter.json'} counts past the limit of {MAX_ROUND:,} rounds")
        until = field(found, "yield_until_unix", NUMBER) or 0
        return Counter(next_round, field(found, "reject_streak", COUNT), until)

    def indices(self) -> list[int]:
        """Every index that a file or a folder is named after, whoever made it."""
        patterns = {
            "receipts": r"([0-9]{8}|[1-9][0-9]{8,14})\.json",
            "rounds": r"round-([0-9]{8}|[1-9][0-9]{8,14})",
        }
        found: set[int] = set()
        for store, pattern in patterns.items():
            names = os.listdir(self.folder / store) if (self.folder / store).exists() else []
            found.update(int(match[1]) for name in names if (match := re.fullmatch(pattern, name)))
        return sorted(found)

    def rounds(self, known: Container[int]) -> list[RoundImported]:
        """Those that are not `known`, oldest first."""
        found = (self._round(index) for index in self.indices() if index not in known)
        return [old for old in found if old]

    def _round(self, index: int) -> RoundImported | None:
        folder, summary_path = (
            self.folder / f"rounds/round-{index:08}",
            self.folder / f"receipts/{index:08}.json",
        )
        noted = len(self.notes)
        summary, has_folder = self._facts(summary_path, index), self._is_owned(folder)
        if not (has_folder or os.path.lexists(summary_path)):
            return None
        reservation, receipt = (
            self._facts(folder / name, index) if has_folder else {}
            for name in ("reservation.json", "receipt.json")
        )
        # A reservation states an intention, so it is no witness of an outcome.
        facts = reservation | {"outcome": None} | receipt | summary | {"round": index}
        if is_ending(summary.get("outcome")):
            return RoundImported.model_validate(facts)
        # A failure may follow the receipt, as when the acknowledgement fails.
        if has_folder and os.path.lexists(failure := folder / "failure.json"):
            return RoundImported.model_validate(
                facts | {"outcome": "failed", "detail": f"its evidence is {failure}"}
            )
        if is_ending(receipt.get("outcome")):
            return RoundImported.model_validate(facts | {"outcome": receipt["outcome"]})
        detail = "; ".join(
            ["Mova Eel began it, and none of its files records an ending", *self.notes[noted:]]
        )
        return RoundImported.model_validate(facts | {"outcome": "uncertain", "detail": detail})

    def _is_owned(self, folder: Path) -> bool:
        if not os.path.lexists(folder):
            return False
        is_plain = folder.is_dir() and not folder.is_symlink()
        if is_plain and self._document(folder / "owner.json").get("owner") in (OWNER, None):
            return True
        self.notes.append(f"{folder} is not a folder of Mova Eel's own, and was not read")
        return False

    def _facts(self, path: Path, index: int) -> Document:
        facts = facts_of(self._document(path))
        if facts.get("round", index) == index:
            return facts
        self.notes.append(f"{path} is about round {facts['round']}, and was left out")
        return {}

    def _document(self, path: Path) -> Document:
        try:
            return _read_plain(path) or {}
        except Damaged as error:
            self.notes.append(f"{error}, and was left out")
            return {}


def _read_plain(path: Path) -> Document | None:
    """None if there is no such file. A pipe would never end, so only an ordinary file is opened."""
    if path.is_file():
        return read_document(path)
    if os.path.lexists(path):
        raise Damaged(f"{path} is not an ordinary file")
    return None

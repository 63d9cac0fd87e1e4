"""The built-in annotation store."""

from pathlib import Path

from ...ledger.values import Case, Receipt
from .interface import DataStatus, Export


class AnnotationStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def status(self) -> DataStatus:
        return DataStatus(generation="")

    def export(self, folder: Path, case: str | None) -> Export:
        return Export(generation="")

    def priority(self) -> Case | None:
        return None

    def acknowledge(self, receipt: Receipt) -> None:
        raise NotImplementedError

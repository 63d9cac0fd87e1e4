"""The tests that every `TrainingData` must pass. Subclass `TrainingDataContract` in a pytest module."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from ...ledger.values import Case, Receipt
from ...recipes.reader import Reader, digest
from .interface import Export, TrainingData


class Seen(NamedTuple):
    """An export, with the supervision of its gold examples."""

    export: Export
    folder: Path
    examples: list[str]
    urgent: list[str]


class TrainingDataContract(ABC):
    """Each test calls `create` once. Examples are numbered, and have the labels 0 and 1 to choose from."""

    reader: Reader[Any]

    @abstractmethod
    def create(self, folder: Path) -> None:
        """Set up a source without examples or cases, in the empty `folder`."""

    @abstractmethod
    def open(self) -> TrainingData:
        """The source, as a controller that has just started would get it."""

    @abstractmethod
    def annotate(self, number: int, label: int) -> None:
        """Store a reviewed example, in the place of an earlier one of that number."""

    @abstractmethod
    def withdraw(self, number: int) -> None:
        """Take the example out."""

    @abstractmethod
    def admit(self, number: int) -> str:
        """Queue a case about the example's input, and return its id."""

    @abstractmethod
    def review(self, case: str, number: int) -> None:
        """Give the case its reviewed example."""

    def _begin(self, folder: Path, numbers: Sequence[int] = (1, 2)) -> TrainingData:
        self._folder = folder
        self.create(Path(mkdtemp(dir=folder)))
        data = self.open()
        for number in numbers:
            self.annotate(number, 0)
        return data

    def _export(self, data: TrainingData, case: str | None = None) -> Seen:
        folder = Path(mkdtemp(dir=self._folder))
        return self._read(Export.model_validate(data.export(folder, case)), folder)

    def _read(self, export: Export, folder: Path) -> Seen:
        reader, examples, urgent = self.reader, list[str](), list[str]()
        for file in export.files:
            assert not (folder / file.name).is_symlink(), "an export holds plain files"
            if file.witnesses is None:
                found = reader.read(folder / file.name)
                kept = [
                    reader.supervision(e) for e in found if digest(reader.input_key(e)) not in file.without
                ]
                examples += kept
                urgent += kept * file.urgent
        return Seen(export, folder, sorted(examples), sorted(urgent))

    def _reviewed_case(self, number: int) -> Receipt:
        self.review(case := self.admit(number), number)
        return Receipt(case=case, round=number, outcome="installed", candidate_sha256="0" * 64)

    def test_an_empty_source_exports_no_file_and_has_no_case(self, tmp_path: Path) -> None:
        data = self._begin(tmp_path, ())
        assert isinstance(data, TrainingData)
        assert self._export(data).export.files == () and data.priority() is None

    def test_the_generation_holds_while_nothing_changes(self, tmp_path: Path) -> None:
        data = self._begin(tmp_path)
        generation, first = data.status().generation, self._export(data)
        assert first.export.generation == data.status().generation == generation
        assert self.open().status().generation == generation
        assert self._export(self.open()).examples == first.examples and len(first.examples) == 2

    def test_the_generation_follows_additions_corrections_and_withdrawals(self, tmp_path: Path) -> None:
        data = self._begin(tmp_path)
        before = self._export(data)
        changes = (lambda: self.annotate(3, 0), lambda: self.annotate(1, 1), lambda: self.withdraw(2))
        for change, (gained, lost) in zip(changes, ((1, 0), (1, 1), (0, 1)), strict=True):
            change()
            after = self._export(data)
            assert data.status().generation == after.export.generation != before.export.generation
            assert len(set(after.examples) - set(before.examples)) == gained
            assert len(after.examples) == len(before.examples) + gained - lost
            before = after

    def test_an_export_is_not_altered_by_later_changes(self, tmp_path: Path) -> None:
        data = self._begin(tmp_path)
        first = self._export(data)
        self.annotate(1, 1)
        self.withdraw(2)
        self._export(data)
        assert self._read(first.export, first.folder) == first

    def test_an_unreviewed_case_is_offered_and_is_no_training_data(self, tmp_path: Path) -> None:
        data = self._begin(tmp_path)
        before, case = self._export(data), self.admit(3)
        assert data.priority() == self.open().priority() == Case(id=case, reviewed=False)
        assert self._export(data).examples == before.examples

    def test_a_reviewed_case_is_exported_as_urgent_among_the_rest(self, tmp_path: Path) -> None:
        data = self._begin(tmp_path)
        before, case = self._export(data), self._reviewed_case(3).case
        assert data.priority() == Case(id=case, reviewed=True)
        after = self._export(data, case)
        assert len(after.urgent) == 1 and after.examples == sorted(before.examples + after.urgent)
        assert self._export(data).urgent == []

    def test_an_acknowledgement_lasts_and_may_be_repeated(self, tmp_path: Path) -> None:
        data = self._begin(tmp_path)
        receipts = {receipt.case: receipt for receipt in map(self._reviewed_case, (3, 4))}
        first = data.priority()
        assert first and first == data.priority() == self.open().priority(), "ranking is deterministic"
        receipt = receipts.pop(first.id)
        (other,) = receipts.values()
        for source in (data, data, self.open()):
            source.acknowledge(receipt)
            assert self.open().priority() == Case(id=other.case, reviewed=True)
        data.acknowledge(other.but(outcome="rejected"))
        assert data.priority() is None, "a rejected case is over too"

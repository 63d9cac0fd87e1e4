"""What a deployment implements to feed a run from its own database."""

from pathlib import Path
from typing import Annotated, Protocol, runtime_checkable

from pydantic import Field, StringConstraints

from ...ledger.values import Case, Receipt, Value

FileName = Annotated[str, StringConstraints(pattern=r"^[^/\x00.][^/\x00]*$")]
Generation = Annotated[str, Field(max_length=200)]


class DataStatus(Value):
    generation: Generation
    """Any text that changes whenever an export would. It is only a hint."""


class ExportedFile(Value):
    name: FileName
    """A file in the export's folder, in a format that the recipe reads."""
    witnesses: dict[str, FileName] | None = None
    """None for gold data. For a teacher's silver data, each witness's parses."""
    urgent: bool = False
    """It holds the reviewed annotation of the priority case."""
    without: tuple[int, ...] = ()
    """Examples in the file that no longer count, as the `digest` of their input keys."""


class Export(Value):
    generation: Generation
    """What `status` said, or would have said, of exactly this data."""
    files: tuple[ExportedFile, ...] = ()
    withdrawn: tuple[int, ...] = ()
    """Examples in the config's `train` files that no longer count, as in `without`."""


@runtime_checkable
class TrainingData(Protocol):
    """The controller calls these between rounds, from one thread, and never while the run is paused."""

    def status(self) -> DataStatus:
        """Called about once a second, so it should be cheap."""
        ...

    def export(self, folder: Path, case: str | None) -> Export:
        """Write all reviewed data into the empty `folder`, as of one moment, with that of `case`."""
        ...

    def priority(self) -> Case | None:
        """The admitted case that comes first."""
        ...

    def acknowledge(self, receipt: Receipt) -> None:
        """Durably take the case off the queue, or raise. After a crash, the same receipt may come again."""
        ...

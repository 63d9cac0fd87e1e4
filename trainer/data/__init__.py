"""Where annotations come from: the `TrainingData` interface, and the built-in store behind it."""

from ...ledger.values import Case, Receipt
from .interface import DataStatus, Export, ExportedFile, TrainingData

__all__ = ["Case", "DataStatus", "Export", "ExportedFile", "Receipt", "TrainingData"]

"""A run's `TrainingData`, with whatever goes wrong in it turned into a refusal."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ...ledger.errors import Refusal
from ...ledger.policy import Policy
from ...ledger.values import Case, Receipt
from ...recipes import user_code
from ...recipes.errors import RecipeError
from .interface import DataStatus, Export, TrainingData
from .store import AnnotationStore

Answer = TypeVar("Answer")


class DataSource:
    def __init__(self, root: Path, given: TrainingData | None = None) -> None:
        """`given` takes the place of what the config names."""
        self._root, self.given = root, given
        self._opened: dict[str | None, TrainingData] = {}

    def status(self, policy: Policy) -> DataStatus:
        return self._ask(policy, "status", lambda data: DataStatus.model_validate(data.status()))

    def export(self, policy: Policy, folder: Path, case: str | None) -> Export:
        return self._ask(policy, "export", lambda data: Export.model_validate(data.export(folder, case)))

    def priority(self, policy: Policy) -> Case | None:
        case = self._ask(policy, "priority", lambda data: data.priority())
        return case and self._ask(policy, "priority", lambda _: Case.model_validate(case))

    def acknowledge(self, policy: Policy, receipt: Receipt) -> None:
        self._ask(policy, "acknowledge", lambda data: data.acknowledge(receipt))
        if self.priority(policy) == Case(id=receipt.case, reviewed=True, revision=receipt.revision):
            raise Refusal("the data source took the acknowledgement, but still offers the case")

    def _ask(self, policy: Policy, method: str, call: Callable[[TrainingData], Answer]) -> Answer:
        try:
            return call(self._open(policy.data) if self.given is None else self.given)
        except (Refusal, RecipeError) as error:
            raise Refusal(str(error)) from None
        except Exception as error:
            raise Refusal(f"the data source's {method} failed: {user_code.describe(error)}"[:2000]) from None

    def _open(self, reference: str | None) -> TrainingData:
        if reference not in self._opened:
            self._opened = {
                reference: _load(reference, self._root) if reference else AnnotationStore(self._root)
            }
        return self._opened[reference]


def _load(reference: str, root: Path) -> TrainingData:
    found = user_code.load(user_code.located(reference, root))
    data = found() if inspect.isclass(found) or inspect.isfunction(found) else found
    if not isinstance(data, TrainingData):
        raise Refusal(f"{reference} is no TrainingData: it needs status, export, priority and acknowledge")
    return data

"""What a fold is made of.

A fold copies the state once, into a draft that nobody else sees, and freezes that at the end. In between,
each event goes through its *steps*: functions of `(state, event, at)` that check the draft or assign to
it. The annotation of a step's `event` says which events it is for, so an event costs only the steps that
concern it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from ..ledger.values import Value
from .state import State

Step = Callable[[State, Any, float], None]

_V = TypeVar("_V", bound=Value)
# The parts that steps assign to. Any other value in the state is replaced whole.
_PARTS = ("attempt", "pace", "learning", "holdings", "data", "tally")


class Contradiction(Exception):
    """The event cannot follow those before it. The message continues the event's kind."""


def concerns(step: Step, kind: type[Value]) -> bool:
    return issubclass(kind, step.__annotations__["event"])


@cache
def _draft_type(model: type[Value]) -> type:
    properties = {name: member for name, member in vars(model).items() if isinstance(member, property)}
    return type(f"{model.__name__}Draft", (), {"model": model, **properties})


def thaw(value: _V, **changes: object) -> _V:
    """A stand-in with the same fields and properties, to which one can assign."""
    draft = _draft_type(type(value))()
    draft.__dict__ = value.__dict__ | changes
    return cast(_V, draft)


def draft_of(state: State) -> State:
    return thaw(state, **{name: thaw(part) for name in _PARTS if (part := getattr(state, name))})


def frozen(draft: State, earlier: State | None = None) -> State:
    """A copy to keep. It shares with `earlier` the parts that are still the same."""
    fields, before = vars(draft).copy(), vars(earlier) if earlier else {}
    for name in _PARTS:
        if part := fields[name]:
            kept = before.get(name)
            same = kept is not None and kept.__dict__ == part.__dict__
            fields[name] = kept if same else part.model.of_fields(part.__dict__.copy())
    return State.of_fields(fields)

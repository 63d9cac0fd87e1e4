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
_PARTS = ("pace", "learning", "holdings", "data", "tally")


class Contradiction(Exception):
    """The event cannot follow those before it. The message continues the event's kind."""


def concerns(step: Step, kind: type[Value]) -> bool:
    return issubclass(kind, step.__annotations__["event"])


@cache
def _draft_type(model: type[Value]) -> type:
    properties = {name: member for name, member in vars(model).items() if isinstance(member, property)}
    return type(f"{model.__name__}Draft", (), properties)


def thaw(value: _V) -> _V:
    """A stand-in with the same fields and properties, to which one can assign."""
    draft = _draft_type(type(value))()
    draft.__dict__ = vars(value).copy()
    return cast(_V, draft)


def draft_of(state: State) -> State:
    draft = thaw(state)
    for name in _PARTS:
        setattr(draft, name, thaw(getattr(state, name)))
    return draft


def frozen(draft: State) -> State:
    parts = {name: vars(getattr(draft, name)) for name in _PARTS}
    return State.model_validate(vars(draft) | parts)

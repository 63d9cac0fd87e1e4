"""The install that an operator asked for."""

from pathlib import Path

from ...ledger import events as ev
from ...projections.state import State
from ..files.install import ParentChanged, ending_fields, install
from ..run import Run


def install_or_fail(run: Run, state: State, source: Path, intent: ev.InstallIntended) -> State:
    """If the live weights were replaced meanwhile, the attempt is closed before the refusal goes on."""
    try:
        return install(run, state, source, intent)
    except ParentChanged as error:
        run.append(ev.Failed(**ending_fields(run, state), reason="parent_changed", detail=str(error)))
        raise

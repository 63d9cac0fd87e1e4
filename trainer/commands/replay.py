"""What the log adds up to."""

from contextlib import suppress

from ...ledger.errors import CorruptLog
from ...projections.replay import Corrupt, Open, Settled, replay
from ...projections.search import seq_at
from ..run import Run


def replay_run(
    run: Run, *, seq: int | None = None, unix: float | None = None, rebuild: bool = False
) -> Settled | Open | Corrupt:
    """Up to an event, up to a time, or to the end."""
    if rebuild:
        run.require_writable()
        with suppress(CorruptLog):  # the replay below reports it
            run.history.rebuild()
            run.write_status()
    return replay(run.history.log, seq if unix is None else seq_at(run.history.log, unix))

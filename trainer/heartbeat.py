"""Keeps `status.json` fresh while the controller lives."""

from .run import Run

HEARTBEAT_SECONDS = 10


class Heartbeat:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._written_at = 0.0
        self._written_for: tuple[int, dict[str, str]] | None = None

    def beat(self, *, alive: bool = True, unlogged_news: bool = False) -> None:
        """Cheap enough to call many times a second: it writes only news, or when the last is getting old."""
        run = self._run
        state, elapsed = run.state(), run.clock.elapsed()
        markers = run.markers(state)
        if (
            not alive
            or unlogged_news
            or self._written_for != (state.seq, markers)
            or elapsed - self._written_at >= HEARTBEAT_SECONDS
        ):
            self._written_at, self._written_for = elapsed, (state.seq, markers)
            run.write_status(run.status_at(state, int(run.clock.now()), alive))

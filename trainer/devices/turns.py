"""The queue in which runs wait for a device, so that they take turns and none starves."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ..files import locks

# A run that stops refreshing its ticket, because it was suspended, loses its place.
STALE_SECONDS = 30


class Ticket:
    """A locked file whose name sorts by the time it was drawn."""

    def __init__(self, folder: Path, device: str) -> None:
        self._folder, self._device = folder, device
        self._held: tuple[Path, int] | None = None

    def draw(self) -> None:
        """Join the queue, or keep the place in it."""
        if self._held:
            with suppress(FileNotFoundError):
                os.utime(self._held[0])
                return
            self.drop()
        path = self._folder / f"{self._device}.{time.time_ns():020}-{os.getpid()}.turn"
        descriptor = locks.acquire(path, 1)
        self._held = None if descriptor is None else (path, descriptor)

    def drop(self) -> None:
        if self._held:
            (path, descriptor), self._held = self._held, None
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)

    def someone_is_ahead(self) -> bool:
        others = self._folder.glob(f"{self._device}.*.turn")
        return any(_is_live(path) for path in others if not self._held or path < self._held[0])


def _is_live(path: Path) -> bool:
    try:
        if abs(time.time() - path.stat().st_mtime) < STALE_SECONDS:
            return locks.is_held(path)
        if not locks.is_held(path):
            path.unlink()
    except OSError:  # just dropped, or another user's to delete
        pass
    return False

"""Time, behind one object so that a simulation can supply its own."""

import time


class Clock:
    def now(self) -> float:
        """Unix time, for the log. It may jump."""
        return time.time()

    def elapsed(self) -> float:
        """Seconds since boot, for durations. It never jumps, and counts time spent suspended."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

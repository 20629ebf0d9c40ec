"""Paces a replay, so that recorded time passes at a chosen speed."""

import math
import time


class Metronome:
    """Maps recorded time onto the wall clock, `speed` times as fast, or with no waits if None."""

    def __init__(self, speed: float | None) -> None:
        if speed is not None and not speed > 0:
            raise ValueError(f"speed must be above 0, not {speed}")
        self._speed = speed if speed != math.inf else None
        self._origin = 0.0
        self._latest = math.inf

    def wait_for(self, recorded: float) -> float:
        """Seconds to sleep before this recorded time is due."""
        if self._speed is None:
            return 0.0
        due, now = recorded / self._speed, time.monotonic()
        # At the start, and when the recorded clock steps back, this time is due at once.
        if due < self._latest - 1:
            self._origin, self._latest = now - due, due
        self._latest = max(self._latest, due)
        return max(self._origin + due - now, 0.0)

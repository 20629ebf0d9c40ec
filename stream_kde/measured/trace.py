"""An even sample of the whole record, from which any slow cadence's readings can be picked.

Nobody knows in advance which cadences will matter, and a lane that starts late has missed the
readings before it. But a cadence twice as long takes every second reading of the shorter one. So
the readings at four neighbouring rungs of the ladder include those at every slower rung. When the
record outgrows the fastest of the four, every second reading of that one is dropped.
"""

import math
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.measured.ladder import RUNGS_PER_OCTAVE, cadence_of, rung_above

# Ticks that one rung may have. The four then hold about 1,100 readings.
MOST_TICKS = 384
# A float cannot time ticks that are a much smaller share of the clock apart.
_LEAST_SHARE_OF_THE_CLOCK = 1e-10


class Ticks(NamedTuple):
    """The readings, by (tick, axis), that one rung takes from its tick number `first` on."""

    rung: int
    first: int
    readings: np.ndarray

    def time(self, tick: Any) -> Any:
        """Seconds from the trace's origin to a tick, or to each of an array of them.

        Ticks fall a third of a cadence late in one octave, and two thirds in the next. That makes
        every second tick of a rung a tick of the rung an octave slower, and favours neither end
        of the record.
        """
        return (3 * tick + (1 + self.rung // RUNGS_PER_OCTAVE % 2)) * (cadence_of(self.rung) / 3)

    def thinned(self, rung: int, since: float) -> "Ticks":
        """Only the ticks of this rung, which is whole octaves slower, from a time on."""
        start = self.time(self.first)
        if rung == self.rung and since <= start:
            return self
        slower, earliest = Ticks(rung, 0, self.readings), max(since, start)
        first = max(math.floor(earliest / cadence_of(rung)), 0)
        first += int(slower.time(first) < earliest)
        skipped = round((slower.time(first) - start) / cadence_of(self.rung))
        stride = 2 ** ((rung - self.rung) // RUNGS_PER_OCTAVE)
        return Ticks(rung, first, self.readings[skipped::stride])

    def extended(self, held: Held, origin: float) -> "Ticks":
        """With the ticks that fall while these readings hold."""
        following, end = self.first + len(self.readings), float(held.clocks[-1])
        if origin + self.time(following) >= end:
            return self
        times = origin + self.time(np.arange(following, (end - origin) / cadence_of(self.rung)))
        rows = held.clocks[1:-1].searchsorted(times[: times.searchsorted(end)], "right")
        readings = np.concatenate((self.readings, held.values.take(rows, axis=0)))
        return Ticks(self.rung, self.first, readings)


class Trace(msgspec.Struct, frozen=True):
    origin: float  # the observed clock when the trace began
    rungs: tuple[Ticks, ...]  # indexed by rung modulo 4

    @classmethod
    def new(cls, first: Held, window: float | None) -> Self:
        """Empty, and ready for the stream that begins with this batch."""
        finest = _finest(first.clocks[-1] - first.clocks[0], window)
        rungs = [_in_octave(step, finest) for step in range(RUNGS_PER_OCTAVE)]
        no_readings = first.values[:0].copy()
        return cls(float(first.clocks[0]), tuple(Ticks(rung, 0, no_readings) for rung in rungs))

    def after(self, held: Held, since: float, window: float | None) -> "Trace":
        """With these readings, and without any from before `since` on the observed clock."""
        finest, rungs = _finest(float(held.clocks[-1]) - self.origin, window), []
        for ticks in self.rungs:
            rung = _in_octave(ticks.rung, max(finest, ticks.rung))
            rungs.append(ticks.thinned(rung, since - self.origin).extended(held, self.origin))
        return Trace(self.origin, tuple(rungs))

    def has(self, rung: int) -> bool:
        return rung >= self.rungs[rung % RUNGS_PER_OCTAVE].rung

    def taken_at(self, rung: int) -> tuple[float, Floats]:
        """When a rung that the trace has takes its first reading, and all that it takes."""
        ticks = self.rungs[rung % RUNGS_PER_OCTAVE].thinned(rung, 0.0)
        return self.origin + float(ticks.time(ticks.first)), ticks.readings


def _finest(seconds: float, window: float | None) -> int:
    """The fastest rung that has few enough ticks in what is remembered of so many seconds."""
    remembered = max(min(seconds, window or math.inf), _LEAST_SHARE_OF_THE_CLOCK * seconds)
    return rung_above(max(remembered, 1e-12) / MOST_TICKS)


def _in_octave(rung: int, lowest: int) -> int:
    """The first rung from `lowest` up that is whole octaves from this one."""
    return lowest + (rung - lowest) % RUNGS_PER_OCTAVE

"""An even sample of the whole record, from which any slow cadence's readings can be picked.

Nobody knows in advance which cadences will matter, and a lane that starts late has missed the
readings before it. But a cadence twice as long takes every second reading of the shorter one. So
the readings at four neighbouring rungs of the ladder include those at every slower rung. When the
record outgrows the fastest of the four, every second reading of that one is dropped.
"""

import math
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.jit import compiled
from stream_kde.measured.ladder import RUNGS_PER_OCTAVE, cadence_of, rung_above
from stream_kde.sums.points import holding

# The most readings that one rung keeps. The four then hold about 1,100.
MOST_TICKS = 384


class Trace(msgspec.Struct, frozen=True):
    origin: float  # the observed clock when the trace began
    since: float  # the seconds from then to the start of what it holds,
    until: float  # and to the end
    fastest: int
    readings: tuple[np.ndarray, ...]  # by (tick, axis), for that rung and the next three

    @classmethod
    def new(cls, first: Held) -> Self:
        """Empty, and ready for the stream that begins with these readings."""
        no_readings = (first.values[:0].copy(),) * RUNGS_PER_OCTAVE
        return cls(float(first.clocks[0]), 0.0, 0.0, rung_above(1e-15), no_readings)

    def after(self, held: Held, start: float, window: float | None) -> "Trace":
        """With these readings, and without any from before `start` on the observed clock."""
        since, until = max(start - self.origin, self.since), float(held.clocks[-1]) - self.origin
        # The lower limits keep ticks far enough apart for a float of the clock to tell them apart.
        remembered = max(min(until, window or math.inf), 1e-10 * until, 1e-12)
        fastest, readings = max(self.fastest, rung_above(remembered / MOST_TICKS)), []
        for rung in range(fastest, fastest + RUNGS_PER_OCTAVE):
            new, third = _thirds(rung, max(since, self.until), until), cadence_of(rung) / 3
            old, ticks = self.taken_at(rung, since)[1], (self.origin, new.start, len(new), third)
            readings.append(_extended(np.ascontiguousarray(old), held.values, held.clocks, *ticks))
        return Trace(self.origin, since, until, fastest, tuple(readings))

    def taken_at(self, rung: int, since: float = 0.0) -> tuple[float, Floats]:
        """For the `fastest` rung or a slower one: the clock at its first tick, and its readings."""
        octaves, step = divmod(rung - self.fastest, RUNGS_PER_OCTAVE)
        first = _thirds(rung, max(since, self.since), self.until).start
        skipped = (first << octaves) - _thirds(self.fastest + step, self.since, self.until).start
        readings = self.readings[step][skipped // 3 :: 1 << octaves]
        return self.origin + first * (cadence_of(rung) / 3), readings


def _thirds(rung: int, since: float, until: float) -> range:
    """When a rung takes readings between these times, counted in thirds of its cadence.

    That is at 1, 4, 7, ... in one octave and 2, 5, 8, ... in the next. So a cadence of 3 s reads at
    1, 4, 7, 10 s and one of 6 s at 4, 10 s: every second reading. Starting at 0 would nest as well,
    but would put the record's first reading into every cadence's sample.
    """
    third, late = cadence_of(rung) / 3, 1 + rung // RUNGS_PER_OCTAVE % 2
    first = math.ceil(since / third)
    return range(first + (late - first) % 3, math.ceil(until / third), 3)


@compiled
def _extended(
    old: Floats, values: Floats, clocks: Floats, origin: float, first: int, count: int, third: float
) -> Floats:
    """The old readings, and then those that hold at so many ticks from `first` thirds on."""
    readings, row = np.empty((len(old) + count, old.shape[1])), 0
    for i in range(old.size):
        readings.flat[i] = old.flat[i]
    for tick in range(count):
        row = holding(clocks, origin + (first + 3 * tick) * third, row, len(values) - 1)
        for axis in range(old.shape[1]):
            readings[len(old) + tick, axis] = values[row, axis]
    return readings

"""A cumulative counter's rate, in place of its readings."""

from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.clock.rows import HUGE
from stream_kde.jit import compiled


class Differencer(msgspec.Struct):
    """Turns counts into rates. Each rate needs the next count, so the output is one row behind."""

    values: np.ndarray  # the reading that waits for the next, if there is one
    times: np.ndarray
    stamps: np.ndarray
    clocks: np.ndarray
    rate: np.ndarray

    @classmethod
    def new(cls, axes: int) -> Self:
        return cls(np.empty((0, axes)), np.empty(0), np.empty(0), np.empty(0), np.zeros(axes))

    def rates(self, held: Held) -> Held | None:
        """The rates per second. Where the counter falls, as at a reset, the last rate is kept."""
        edges = np.unique(np.maximum(held.edges - (not self.times.size), 0))
        values, times = np.vstack((self.values, held.values)), np.append(self.times, held.times)
        clocks = np.append(self.clocks, held.clocks[:-1])
        stamps = np.append(self.stamps, held.stamps)
        last = (each[-1:].copy() for each in (values, times, stamps, clocks))
        self.values, self.times, self.stamps, self.clocks = last
        if times.size < 2:
            return None
        _differentiate(values, stamps, clocks, self.rate)
        return Held(values[:-1], times[:-1], clocks, edges, (times - stamps)[:-1])


@compiled
def _differentiate(values: Floats, stamps: Floats, clocks: Floats, rates: Floats) -> None:
    """Replace each row but the last by its rates. `rates` carries the latest from call to call."""
    for axis in range(rates.size):
        rate = rates[axis]
        for row in range(stamps.size - 1):
            hold, silence = clocks[row + 1] - clocks[row], stamps[row + 1] - stamps[row]
            # The counter ran on through an outage, which the observed clock leaves out.
            seconds = silence if silence > 2 * hold else hold
            new = (values[row + 1, axis] - values[row, axis]) / seconds
            values[row, axis] = rate = min(new, HUGE) if new >= 0 else rate
        rates[axis] = rate

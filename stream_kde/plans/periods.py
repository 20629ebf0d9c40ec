"""Cuts a stream into periods of one length, and grades each period when it ends.

A period's *trace* is the value that held at each of about a thousand even moments, its *ticks*.
At most `MOST_PERIODS` are graded, evenly spread over the record, and the others are passed over,
so the cost grows with the logarithm of the record's length. Periods are cut on the observed clock,
which leaves out outages. Nothing here changes in place, so copies of an estimator share it.
"""

import math
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Floats
from stream_kde.clock.held import Held
from stream_kde.jit import compiled
from stream_kde.plans.grading import STARTS, Rule, grades_of
from stream_kde.sums.points import count_below

DAY = 86_400.0
ENOUGH_PERIODS, MOST_PERIODS = 3, 32
_LEAST_READINGS = 4  # in a period that is graded
# An irrational phase keeps ticks off the readings' own times, where rounding would decide.
_OFF_BEAT = math.sqrt(0.2)
_MOST_INDEX = 2**52


class Periods(msgspec.Struct, frozen=True, array_like=True):
    """Period i starts i lengths after `origin`. Those below 0 came from a merged record."""

    length: float
    ticks: int
    origin: float
    first: int  # the index of the oldest period that is remembered
    trace: np.ndarray  # of the open period so far, by (axis, tick)
    indices: np.ndarray  # of the graded periods, oldest first
    readings: np.ndarray  # in each graded period
    grades: np.ndarray  # by (graded period, rung, start)
    open: int = 0  # the index of the period that has not ended yet
    begun: int = 0  # readings in the open period

    @classmethod
    def new(cls, length: float, ticks: int, rungs: int, origin: float, axes: int) -> Self:
        none_graded = np.empty(0, np.int64), np.empty(0), np.empty((0, rungs, STARTS), np.uint8)
        return cls(length, ticks, origin, 0, np.empty((axes, 0)), *none_graded)

    @property
    def needed(self) -> int:
        """How many must have ended before the advice uses this length. One day is enough."""
        return 1 if self.length == DAY else ENOUGH_PERIODS

    def after(self, held: Held, rule: Rule, window: float) -> Self:
        """A copy that has taken these readings, and forgotten the periods before the window."""
        now = int(min(max((held.clocks[-1] - self.origin) / self.length, self.open), _MOST_INDEX))
        remembered = math.ceil(min(max(window / self.length, ENOUGH_PERIODS), _MOST_INDEX))
        first = max(self.first, now - remembered)
        stride, step = _stride(now - first), self.length / self.ticks
        if self.length < DAY:
            rule = Rule(rule.error, rule.averaged, totals=False)
        trace, begun, ended = np.empty((len(self.trace), 0)), 0, []
        for index in range(-(-max(self.open, first) // stride) * stride, now + 1, stride):
            earlier, before = (self.trace, self.begun) if index == self.open else (trace, 0)
            start = self.origin + index * self.length
            longer, count = _continued(earlier, held.values, held.clocks, start, step, self.ticks)
            if index == now:
                trace, begun = longer, before + count
            elif (count := before + count) >= _LEAST_READINGS:
                ended.append((index, count, grades_of(longer, count, self.grades.shape[1], rule)))
        later = replace(self, first=first, trace=trace, open=now, begun=begun)
        if now == self.open:
            return later
        kept = (self.indices >= first) & (self.indices % stride == 0)
        indices, readings, grades = (
            np.concatenate((old[kept], [each[place] for each in ended])) if ended else old[kept]
            for place, old in enumerate((self.indices, self.readings, self.grades))
        )
        return replace(later, indices=indices, readings=readings, grades=grades)

    def behind(self, earlier: "Periods") -> Self:
        """A copy that also holds the graded periods of an earlier record."""
        periods = earlier.open - earlier.first
        first = (self.first - periods) // _stride(periods) * _stride(periods)
        return replace(
            self,
            first=first,
            indices=np.append(earlier.indices + (first - earlier.first), self.indices),
            readings=np.append(earlier.readings, self.readings),
            grades=np.vstack((earlier.grades, self.grades)),
        )


def _stride(periods: int) -> int:
    """Of so many periods, those are graded whose index is a multiple of this power of two."""
    return 1 << (max(periods - 1, 0) // MOST_PERIODS).bit_length()


@compiled
def _continued(
    earlier: Floats, values: Floats, clocks: Floats, start: float, step: float, ticks: int
) -> tuple[Floats, int]:
    """A period's trace with the ticks of these readings added, and how many lie in the period."""
    axes, noted = earlier.shape
    due = math.ceil(min(max((clocks[-1] - start) / step - _OFF_BEAT, noted), ticks))
    trace, begins = np.empty((axes, due)), clocks[:-1]
    # Each tick's reading is looked for as many rows on as the mean rate suggests.
    jump = int(min(step * begins.size / max(clocks[-1] - clocks[0], 1e-290), begins.size))
    first, last = count_below(begins, start), begins.size - 1
    for axis in range(axes):
        for tick in range(noted):
            trace[axis, tick] = earlier[axis, tick]
        row = first
        for tick in range(noted, due):
            moment, row = start + (tick + _OFF_BEAT) * step, min(row + jump, last)
            while row < last and begins[np.uint64(row + 1)] < moment:
                row += 1
            while row and begins[np.uint64(row)] >= moment:
                row -= 1
            trace[axis, np.uint64(tick)] = values[np.uint64(row), axis]
    return trace, count_below(begins, start + ticks * step) - first

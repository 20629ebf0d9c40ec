"""Cuts a stream into periods of one length, and grades each period when it ends.

A period's *trace* is the value that held at each of about a thousand evenly spaced moments, its
*ticks*. `grading` finds from it how much error each slower interval would cause. At most
`MOST_PERIODS` are graded, evenly spread over the record, so the cost grows with the logarithm of
the record's length. Periods are cut on the observed clock, which leaves out outages. Nothing here
changes in place, so copies of an estimator can share it.
"""

import math
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Floats, Integers, Singles
from stream_kde.clock.held import Held
from stream_kde.jit import compiled
from stream_kde.plans.grading import Rule, grades_of
from stream_kde.sums.points import count_below

DAY = 86_400.0
ENOUGH_PERIODS, MOST_PERIODS = 3, 32
_LEAST_READINGS = 4  # in a period that is graded
# Ticks are offset by this share of a step, so that none ties with a reading's own time.
_OFF_BEAT = math.sqrt(0.2)
_MOST_INDEX = 2**52


class Periods(msgspec.Struct, frozen=True, array_like=True):
    """Period i starts at `origin + i * length`. Those with i < 0 came from a merged record."""

    length: float
    ticks: int
    origin: float
    first: int  # the index of the oldest period that is remembered
    # The unfinished period's trace, by (axis, tick). So that values of any size fit float32 and
    # keep their order, each is the signed fourth root of its offset from the axis's centre.
    centres: np.ndarray
    trace: np.ndarray
    indices: np.ndarray  # of the graded periods, oldest first
    readings: np.ndarray  # in each graded period
    grades: np.ndarray  # by (graded period, rung)
    open: int = 0  # the index of the period that has not ended yet
    begun: int = 0  # readings in the open period

    @classmethod
    def new(cls, length: float, ticks: int, rungs: int, origin: float, axes: int) -> Self:
        none_graded = np.empty(0, np.int64), np.empty(0), np.empty((0, rungs), np.uint16)
        trace = np.empty((axes, 0), np.float32)
        return cls(length, ticks, origin, 0, np.zeros(axes), trace, *none_graded)

    @property
    def needed(self) -> int:
        """How many periods of this length must end before the advice uses it. One day is enough."""
        return 1 if self.length == DAY else ENOUGH_PERIODS

    def after(self, held: Held, rule: Rule, window: float) -> Self:
        """A copy that has taken these readings, and forgotten the periods before the window."""
        now = int(min(max((held.clocks[-1] - self.origin) / self.length, self.open), _MOST_INDEX))
        remembered = math.ceil(min(max(window / self.length, ENOUGH_PERIODS), _MOST_INDEX))
        first = max(self.first, now - remembered)
        stride, step = _stride(now - first), self.length / self.ticks
        rule = rule if self.length >= DAY else Rule(rule.error, rule.averaged, totals=False)

        def noted(index: int) -> tuple[Floats, Singles, int]:
            """A period's centres, trace and count. One that will not be graded gets no trace."""
            start, ticks = self.origin + index * self.length, self.ticks * (index % stride == 0)
            so_far = index == self.open and ticks > 0, self.centres, self.trace, self.begun
            return _extended_trace(*so_far, held.values, held.clocks, start, step, ticks)

        indices, readings, grades = self.indices, self.readings, self.grades
        if now > self.open:
            kept = (indices >= first) & (indices % stride == 0)
            graded: list[Any] = [(indices[kept], readings[kept], grades[kept])]
            for index in range(-(-max(self.open, first) // stride) * stride, now, stride):
                centres, trace, count = noted(index)
                if count >= _LEAST_READINGS:
                    own = grades_of(centres, trace, count, grades.shape[1], rule)
                    graded.append(([index], [count], [own]))
            indices, readings, grades = map(np.concatenate, zip(*graded, strict=True))
        (centres, trace, begun), same = noted(now), (self.length, self.ticks, self.origin)
        return type(self)(*same, first, centres, trace, indices, readings, grades, now, begun)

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
    """The power of two k such that grading every k-th period grades at most `MOST_PERIODS`."""
    return 1 << (max(periods - 1, 0) // MOST_PERIODS).bit_length()


@compiled
def _extended_trace(
    is_open: bool,
    centres: Floats,
    earlier: Singles,
    begun: int,
    values: Floats,
    clocks: Floats,
    start: float,
    step: float,
    ticks: int,
) -> tuple[Floats, Singles, int]:
    """A period's centres, trace and count of readings, once it has taken these readings."""
    axes, noted, begun = len(earlier), earlier.shape[1] * is_open, begun * is_open
    due = math.ceil(min(max((clocks[-1] - start) / step - _OFF_BEAT, noted), ticks))
    trace, begins = np.empty((axes, due), np.float32), clocks[:-1]
    centres = centres if noted else np.zeros(axes)
    rows = _rows_at(clocks, start, step, noted, due - noted)
    for axis in range(axes):
        for tick in range(noted):
            trace[axis, tick] = earlier[axis, tick]
        if due and not noted:
            centres[axis] = values[rows[0], axis]
        roots, centre = trace[axis, noted:], centres[axis]
        for new in range(rows.size):
            offset = values[np.uint64(rows[new]), axis] - centre
            roots[new] = math.copysign(math.sqrt(math.sqrt(abs(offset))), offset)
    count = count_below(begins, start + ticks * step) - count_below(begins, start)
    return centres, trace, begun + count


@compiled
def _rows_at(clocks: Floats, start: float, step: float, first: int, count: int) -> Integers:
    """The index of the reading that held at each of `count` ticks, from tick `first` on.

    A guess from the mean rate is right for evenly spaced readings. The wrong guesses are then found
    by binary searches that run in lockstep, without branches, which is quicker than one by one.
    """
    size, moments = clocks.size - 1, np.empty(count)
    rate = size / max(clocks[-1] - clocks[0], 1e-290)
    rows, astray, wrong = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for tick in range(count):
        moment = start + (first + tick + _OFF_BEAT) * step
        row = rows[tick] = int(min(max((moment - clocks[0]) * rate, 0.0), size - 1))
        astray[wrong], moments[wrong] = tick, moment
        wrong += (clocks[np.uint64(row)] >= moment) | (clocks[np.uint64(row + 1)] < moment)
    found, span = np.zeros(wrong, np.int64), size
    while span > 1:
        half = span >> 1
        for each in range(wrong):
            found[each] += half * (clocks[np.uint64(found[each] + half)] < moments[each])
        span -= half
    for each in range(wrong):
        rows[astray[each]] = found[each]
    return rows

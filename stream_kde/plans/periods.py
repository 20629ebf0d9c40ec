"""Periods of one length, each thinned when it ends.

The held signal is noted at even moments of a period, its *ticks*. At most `MOST_PERIODS` are
kept, evenly spread over all that is remembered, and no other is noted or measured, so the cost
grows with the logarithm of the record. Periods are cut on the observed clock: an outage belongs
to none. Nothing here changes in place, so copies of an estimator share it.
"""

import math
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from stream_kde.arrays import Floats, Integers, Singles
from stream_kde.clock.timeline import Held
from stream_kde.jit import compiled
from stream_kde.plans import grading

ENOUGH_PERIODS, MOST_PERIODS = 3, 32
_LEAST_READINGS = 4
# An irrational phase keeps ticks off the readings' own times, where rounding would decide.
_OFF_BEAT = math.sqrt(0.2)
_MOST_INDEX = 2**52


class Rule(NamedTuple):
    error: float  # that gaps are graded by
    window: float = math.inf
    averaged: bool = False


class Periods(msgspec.Struct, frozen=True, array_like=True):
    """Period i starts i lengths after `origin`. Those before 0 came from another record."""

    length: float
    ticks: int
    origin: float
    first: int
    centres: np.ndarray
    trace: np.ndarray  # of the open period so far, by (axis, tick), as `squeezed` from `centres`
    indices: np.ndarray  # of the periods measured, oldest first,
    readings: np.ndarray  # the readings in each,
    grades: np.ndarray  # and its gaps by rung
    open: int = 0
    begun: int = 0  # readings in the open period

    @classmethod
    def new(cls, length: float, ticks: int, rungs: int, origin: float, axes: int) -> Self:
        none = np.empty(0, np.int64), np.empty(0), np.empty((0, rungs), np.uint16)
        return cls(length, ticks, origin, 0, np.zeros(axes), np.empty((axes, 0), np.float32), *none)

    def after(self, held: Held, until: float, rule: Rule) -> Self:
        """With these readings too, up to a moment among them."""
        given: Any = *astuple(self), held.values, held.clocks, held.edges, until, *rule
        return type(self)(self.length, self.ticks, self.origin, self.first, *_after(*given))

    def lengthened(self, length: float, held: Held, until: float, rule: Rule) -> Self:
        """Longer periods, which take over the trace of the first up to a moment of the readings."""
        noted = self.after(held, until, rule)
        ticks = np.arange(_OFF_BEAT, (until - self.origin) * self.ticks / length)
        trace = noted.trace.take((ticks * (length / self.length)).astype(np.int64), 1, mode="clip")
        return replace(self, length=length, trace=trace, centres=noted.centres)

    def behind(self, earlier: "Periods") -> Self:
        """With those of an earlier record."""
        periods = earlier.open - earlier.first
        stride = 1 << (periods // MOST_PERIODS).bit_length()
        first = (self.first - periods) // stride * stride
        return replace(
            self,
            first=first,
            indices=np.append(earlier.indices + (first - earlier.first), self.indices),
            readings=np.append(earlier.readings, self.readings),
            grades=np.vstack((earlier.grades, self.grades)),
        )


@compiled
def _after(
    length: float,
    ticks: int,
    origin: float,
    first: int,
    centres: Floats,
    trace: Singles,
    old_indices: Integers,
    old_readings: Floats,
    old_grades: grading.Grades,
    opened: int,
    begun: int,
    values: Floats,
    clocks: Floats,
    edges: Integers,
    until: float,
    error: float,
    window: float,
    averaged: bool,
) -> tuple[Floats, Singles, Integers, Floats, grading.Grades, int, int]:
    """From the fields of `Periods`, the new values of those that change."""
    last = int(min(max((until - origin) / length, opened), _MOST_INDEX))
    first = max(first, last - math.ceil(min(max(window / length, ENOUGH_PERIODS), _MOST_INDEX)))
    stride, step = 1, length / ticks
    while stride * MOST_PERIODS < last - first:
        stride *= 2
    index, noted = -(-max(opened, first) // stride) * stride, trace.shape[1]
    room = old_indices.size + (last - index + stride - 1) // stride
    rungs, count = old_grades.shape[1], 0
    indices, readings = np.empty(room, np.int64), np.empty(room)
    grades = np.zeros((room, rungs), np.uint16)
    for row in range(old_indices.size):
        if last == opened or (old_indices[row] >= first and old_indices[row] % stride == 0):
            indices[count], readings[count] = old_indices[row], old_readings[row]
            for rung in range(rungs):
                grades[count, rung] = old_grades[row, rung]
            count += 1
    while True:
        index = min(index, last)
        start, wanted = origin + index * length, index % stride == 0
        # A merge or a longer window can widen the stride while a period is open.
        if index != opened or not wanted:
            noted = begun = 0
        if not noted:
            centres = np.zeros(centres.size)
        due = math.ceil(min(max((until - start) / step - _OFF_BEAT, noted), ticks)) * wanted
        earlier, trace = trace, np.empty((centres.size, due), np.float32)
        for axis in range(centres.size):
            for tick in range(noted):
                trace[axis, tick] = earlier[axis, tick]
        if wanted:
            begun += _note(values, clocks, edges, trace, centres, noted, start, step, length)
        if index == last:
            break
        if begun >= _LEAST_READINGS:
            indices[count], readings[count] = index, begun
            grading.measure(trace, begun, error, averaged, grades[count])
            count += 1
        index += stride
    return centres, trace, indices[:count], readings[:count], grades[:count], last, begun


@compiled
def _note(
    values: Floats,
    clocks: Floats,
    edges: Integers,
    trace: Singles,
    centres: Floats,
    noted: int,
    start: float,
    step: float,
    length: float,
) -> int:
    """Fill a trace beyond the ticks that are noted. Count the readings within its period."""
    due = trace.shape[1] - noted
    moments = np.empty(due + 2)
    for tick in range(due):
        moments[tick] = start + (noted + tick + _OFF_BEAT) * step
    moments[due], moments[due + 1] = start, start + length
    begun, offsets = _begun(clocks, moments), moments
    for axis in range(centres.size):
        if due and not noted:
            # The median of three from this batch, which one fault code cannot move.
            row, batch = max(begun[0] - 1, 0), 1
            while edges[batch] <= row:
                batch += 1
            last = edges[batch] - 1
            a, b, c = values[row, axis], values[(row + last) // 2, axis], values[last, axis]
            centres[axis] = max(min(a, b), min(max(a, b), c))
        centre, new = centres[axis], trace[axis, noted:]
        for tick in range(due):
            offsets[tick] = values[np.uint64(max(begun[tick] - 1, 0)), axis] - centre
        for tick in range(due):
            new[tick] = grading.squeezed(offsets[tick])
    return int(begun[due + 1] - begun[due])


@compiled
def _begun(clocks: Floats, moments: Floats) -> Integers:
    """How many readings began before each moment.

    A guess from the mean rate is right for even readings. The moments that it misses are bisected
    side by side, without a branch, so that the processor looks for many at once. They are used up.
    """
    rows, size = clocks.size - 1, moments.size
    rate = rows / max(clocks[-1] - clocks[0], 1e-290)
    begun, astray = np.empty(size, np.int64), np.empty(size, np.int64)
    for k in range(size):
        begun[k] = math.ceil(min(max((moments[k] - clocks[0]) * rate, 0.0), rows))
    count = np.uint64(0)
    for k in range(size):
        row, moment = begun[k], moments[k]
        early = (row > 0) & (clocks[np.uint64(max(row - 1, 0))] >= moment)
        late = (row < rows) & (clocks[np.uint64(row)] < moment)
        astray[count], moments[count] = k, moment
        count += np.uint64(early | late)
    found, span = np.zeros(size, np.int64), rows + 1
    while span > 1:
        half = span >> 1
        for k in range(count):
            found[k] += half * (clocks[np.uint64(found[k] + half - 1)] < moments[k])
        span -= half
    for k in range(count):
        begun[astray[k]] = found[k]
    return begun

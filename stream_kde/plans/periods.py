"""Cuts a stream into periods of one length, and grades each period when it ends.

A period's *trace* is the value that held at each of about a thousand even moments, its *ticks*.
At most `MOST_PERIODS` are graded, evenly spread over the record, and the others are passed over,
so the cost grows with the logarithm of the record's length. Periods are cut on the observed clock,
which leaves out outages. Nothing here changes in place, so copies of an estimator share it.
"""

import math
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from stream_kde.arrays import Floats, Integers, Singles
from stream_kde.clock.held import Held
from stream_kde.jit import compiled
from stream_kde.plans import grading

DAY = 86_400.0
ENOUGH_PERIODS, MOST_PERIODS = 3, 32
_LEAST_READINGS = 4  # in a period that is graded
# An irrational phase keeps ticks off the readings' own times, where rounding would decide.
_OFF_BEAT = math.sqrt(0.2)
_MOST_INDEX = 2**52


class Rule(NamedTuple):
    """How periods are graded."""

    error: float  # that is allowed
    window: float = math.inf
    averaged: bool = False  # the values are a counter's rate, which slower readings average
    totals: bool = False  # a period of a day or more must keep its total too


class Periods(msgspec.Struct, frozen=True, array_like=True):
    """Period i starts i lengths after `origin`. Those below 0 came from a merged record."""

    length: float
    ticks: int
    origin: float
    first: int  # the index of the oldest period that is remembered
    centres: np.ndarray  # a typical value of each axis in the open period
    trace: np.ndarray  # the open period so far, by (axis, tick): `squeezed` offsets from `centres`
    indices: np.ndarray  # of the graded periods, oldest first
    readings: np.ndarray  # in each graded period
    grades: np.ndarray  # by (graded period, rung)
    open: int = 0  # the index of the period that has not ended yet
    begun: int = 0  # readings in the open period

    @classmethod
    def new(cls, length: float, ticks: int, rungs: int, origin: float, axes: int) -> Self:
        none = np.empty(0, np.int64), np.empty(0), np.empty((0, rungs), np.uint16)
        return cls(length, ticks, origin, 0, np.zeros(axes), np.empty((axes, 0), np.float32), *none)

    @property
    def needed(self) -> int:
        """How many must have ended before the advice uses this length. One day is enough."""
        return 1 if self.length == DAY else ENOUGH_PERIODS

    @property
    def elapsed(self) -> float:
        """The seconds of the open period that its trace covers."""
        return float(self.length * self.trace.shape[1] / self.ticks)

    def after(self, held: Held, until: float, rule: Rule) -> Self:
        """A copy that has taken these readings, up to the moment `until` among them."""
        given: Any = *astuple(self), held.values, held.clocks, held.edges, until, *rule
        return type(self)(self.length, self.ticks, self.origin, self.first, *_after(*given))

    def lengthened(self, length: float, held: Held, until: float, rule: Rule) -> Self:
        """Longer periods from the same origin, with a copy of this trace up to `until`."""
        noted = self.after(held, until, rule)
        ticks = np.arange(_OFF_BEAT, (until - self.origin) * self.ticks / length)
        trace = noted.trace.take((ticks * (length / self.length)).astype(np.int64), 1, mode="clip")
        return replace(self, length=length, trace=trace, centres=noted.centres)

    def behind(self, earlier: "Periods") -> Self:
        """A copy that also holds the graded periods of an earlier record."""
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
    totals: bool,
) -> tuple[Floats, Singles, Integers, Floats, grading.Grades, int, int]:
    """Takes the fields of `Periods`, the readings and the rule. Returns the fields that change.

    Only periods whose index is a multiple of `stride` are graded, and kept.
    """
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
            summed = totals and length >= DAY
            grading.measure(trace, centres, begun, error, averaged, summed, grades[count])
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
    """Fill in the trace from tick `noted` on. Returns how many readings lie in its period."""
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

    A guess from the mean rate is right for even readings. Wrong guesses are then bisected side by
    side, without a branch, so that the processor looks for many at once. `moments` is overwritten.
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

"""Grades one period: how large an error thinning would cause, at each interval of a ladder.

Each *rung* of the ladder is an interval, and the trace is thinned by it from several starts. The
error is the largest gap between the thinned and the whole cdf, or the relative error of the total
if that is kept too and is larger.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stream_kde.arrays import Floats, Integers, Singles
from stream_kde.jit import compiled
from stream_kde.sums.points import count_below

# Readings in a period, by rung. They are irrational, so that no rung fits a round cycle.
READINGS = 2.0 ** ((np.arange(80) + 0.5) / 4)
STARTS = 4
# An error is stored as a *grade*: the index of the nearest of these ratios to the error allowed.
# Grade 0 means no error at all.
BITS = 4
RATIOS = 2.0 ** ((np.arange(1 << BITS) - 9.5) / 8)
EDGES = np.append(1e-9, np.sqrt(RATIOS[1:-1] * RATIOS[2:]))
# An interval of fewer ticks than this is too close to the trace's own to be tried on it.
_LEAST_STRIDE = 4.0
# A total is kept for an amount, such as power or flow, which falls no further below zero than
# this share of its highest value.
_BELOW_ZERO = 0.01
_ROUNDING = 1e-14
_LOW = 16  # the bits of a sort key that hold its tick

Grades = NDArray[np.uint16]  # each number packs the grades from all the starts


@compiled
def squeezed(offset: float) -> float:
    """A trace holds fourth roots, which keep any values in order within single precision."""
    return math.copysign(math.sqrt(math.sqrt(abs(offset))), offset + 0.0)  # never -0.0


@compiled
def _unsqueezed(root: float) -> float:
    return np.float64(root) ** 3 * abs(root)


@compiled
def grade(grades: int, start: int) -> int:
    return (grades >> (BITS * start)) & (RATIOS.size - 1)


@compiled
def measure(
    trace: Singles,
    centres: Floats,
    readings: int,
    error: float,
    averaged: bool,
    totals: bool,
    grades: Grades,
) -> None:
    """Fill in each rung's grades, for the worst axis. The trace is by (axis, tick).

    The trace shows nothing between its ticks. Shorter intervals are extrapolated as if readings
    were independent, which errs on the safe side: the squared error is then proportional to the
    number of readings left out for each that is taken.
    """
    axes, ticks = trace.shape
    shown = min(ticks / readings, 1.0)  # the share of the readings that the trace holds
    # Trial 0 is at the least stride, and those after it are the rungs that the trace can show.
    strides, tried = np.empty(1 + grades.size), 0
    strides[0] = _LEAST_STRIDE
    while tried < grades.size and READINGS[tried] < 4 * readings:
        stride = ticks / READINGS[tried]
        if stride <= 1 or (stride < _LEAST_STRIDE and shown < 1):
            break
        tried += 1
        strides[tried] = stride
    for axis in range(axes):
        ranked = _ranked(trace[axis])
        if ranked[0] >> _LOW == ranked[-1] >> _LOW:
            continue
        cells, ends = _cells(ranked)
        values = trace[axis][: ticks * averaged]
        found = _gaps(cells, ends, strides[: 1 + tried], values)
        if totals:
            _raise_to_total_errors(found, trace[axis], centres[axis], strides)
        for rung in range(tried if shown == 1 else grades.size):
            for start in range(STARTS):
                unit = found[start] ** 2 / (_LEAST_STRIDE - 1)
                if rung < tried:
                    square = found[(1 + rung) * STARTS + start] ** 2 + unit * (1 - shown)
                else:
                    square = unit * max(ticks / READINGS[rung] - shown, 0.0)
                passed = 0
                for edge in EDGES:
                    passed += square > (edge * error) ** 2
                grades[rung] += max(passed - grade(grades[rung], start), 0) << (BITS * start)


@compiled
def _raise_to_total_errors(errors: Floats, trace: Singles, centre: float, strides: Floats) -> None:
    amounts, low, high, total = np.empty(trace.size), math.inf, -math.inf, 0.0
    for tick in range(trace.size):
        amount = amounts[tick] = centre + _unsqueezed(trace[tick])
        low, high, total = min(low, amount), max(high, amount), total + amount
    for trial in range(errors.size if low >= -_BELOW_ZERO * high else 0):
        stride = strides[trial // STARTS]
        place, taken, kept = stride * (trial % STARTS + 0.5) / STARTS, 0, 0.0
        while place < trace.size:
            place, taken, kept = place + stride, taken + 1, kept + amounts[int(place)]
        errors[trial] = max(errors[trial], abs(kept / taken * trace.size / total - 1))


@compiled
def _ranked(values: Singles) -> Integers:
    """Keys in the order of the values, each with its tick in the low bits. It is a radix sort."""
    keys, spare = np.empty(values.size, np.int64), np.empty(values.size, np.int64)
    places = np.zeros(4 * 256, np.int64)
    for tick in range(values.size):
        bits = int(np.float32(values[tick]).view(np.int32))
        key = (bits ^ ((bits >> 31) & (2**31 - 1))) + 2**31
        keys[tick] = key << _LOW | tick
        for byte in range(4):
            places[256 * byte + ((key >> 8 * byte) & 255)] += 1
    for byte in range(4):
        place, below = places[256 * byte :], 0
        for digit in range(256):
            place[digit], below = below, below + place[digit]
        for row in range(keys.size):
            digit = (keys[row] >> (_LOW + 8 * byte)) & 255
            spare[np.uint64(place[digit])] = keys[row]
            place[digit] += 1
        keys, spare = spare, keys
    return keys


@compiled
def _cells(ranked: Integers) -> tuple[Integers, Integers]:
    """Each tick's cell of values, and how many ticks lie in or below each cell.

    The cdfs are compared only at the cells' ends. A cell spans four ranks, or more to keep equal
    values together.
    """
    cells, ends = np.empty(ranked.size, np.int64), np.empty(ranked.size, np.int64)
    cell, four, before = 0, 0, ranked[0] >> _LOW
    for rank in range(ranked.size):
        value, tick = ranked[rank] >> _LOW, ranked[rank] & ((1 << _LOW) - 1)
        if rank >> 2 > four and value != before:
            cell, four = cell + 1, rank >> 2
        cells[tick], ends[np.uint32(cell)], before = cell, rank + 1, value
    return cells, ends[: cell + 1]


@compiled
def _gaps(cells: Integers, ends: Integers, strides: Floats, averaged: Singles) -> Floats:
    """The largest gap in the cdf, for each stride from each start.

    `averaged` is empty, or the trace of a counter's rate: a reading is then a stride's mean.
    """
    sums, tops = _sums_and_tops(averaged, cells)
    trials = strides.size * STARTS
    width = (trials + 31) // 32 * 32  # whole registers of SIMD
    counts, taken = np.zeros((ends.size, width), np.uint16), np.zeros(width, np.int32)
    for trial in range(trials):
        stride = strides[trial // STARTS]
        start = stride * (trial % STARTS + 0.5) / STARTS
        taken[trial] = math.ceil((cells.size - start) / stride - 1e-9)
        place, step = np.uint64(start * 2.0**32), np.uint64(stride * 2.0**32)  # in fixed point
        if averaged.size:
            for index in range(taken[trial]):
                middle = start + index * stride
                counts[_cell_of_mean(sums, tops[: ends.size], middle, stride), trial] += 1
            continue
        for _ in range(taken[trial]):
            counts[np.uint32(cells[place >> np.uint64(32)]), np.uint32(trial)] += 1
            place += step
    # All trials go up the cells side by side.
    ticks, below, widest = (
        np.int32(cells.size),
        np.zeros(width, np.int32),
        np.zeros(width, np.int32),
    )
    for cell in range(ends.size):
        end = np.int32(ends[cell])
        for trial in range(width):
            below[trial] += counts[cell, trial]
            ahead = np.int32(below[trial] * ticks - end * taken[trial])
            widest[trial] = max(widest[trial], np.int32(abs(ahead)))
    gaps = np.empty(trials)
    for trial in range(trials):
        gaps[trial] = widest[trial] / (taken[trial] * ticks)
    return gaps


@compiled
def _sums_and_tops(trace: Singles, cells: Integers) -> tuple[Floats, Floats]:
    """The sum of the values before each tick, and each cell's highest value plus rounding."""
    sums, tops, slack = np.zeros(trace.size + 1), np.empty(trace.size), 0.0
    for tick in range(trace.size):
        sums[tick + 1], tops[tick] = sums[tick] + _unsqueezed(trace[tick]), -math.inf
        slack = max(slack, _ROUNDING * abs(sums[tick + 1]))
    for tick in range(trace.size):
        tops[cells[tick]] = max(tops[cells[tick]], sums[tick + 1] - sums[tick] + slack)
    return sums, tops


@compiled
def _cell_of_mean(sums: Floats, tops: Floats, middle: float, stride: float) -> int:
    first = max(int(middle - stride / 2 + 0.5), 0)
    last = min(int(middle + stride / 2 + 0.5), sums.size - 1)
    return min(count_below(tops, (sums[last] - sums[first]) / (last - first)), tops.size - 1)

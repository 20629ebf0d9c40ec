"""Grades a period: how large an error thinning would cause in it, at each of many intervals.

The candidate intervals are called *rungs*, and there are four to each doubling. The period's
*trace* (its values at evenly spaced moments, or *ticks*) is thinned at each rung from four starting
offsets. The error is the largest gap between the thinned and the whole cdf, or the relative error
of the period's total if that is to be kept too and is larger.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_kde.arrays import Floats, Integers, Singles
from stream_kde.jit import compiled
from stream_kde.sums.points import count_below

# Each rung's readings per period. They are irrational, so no rung is in step with a round cycle.
READINGS = 2.0 ** ((np.arange(80) + 0.5) / 4)
STARTS = 4
# An error is stored as a *grade*: the index of the nearest of these ratios to the error allowed.
# Grade 0 means no error at all.
BITS = 4
RATIOS = 2.0 ** ((np.arange(1 << BITS) - 9.5) / 8)
_EDGES = np.append(1e-9, np.sqrt(RATIOS[1:-1] * RATIOS[2:]))
# With more readings than ticks, intervals under this many ticks are extrapolated and not tried.
_LEAST_STRIDE = 4
# Totals matter only for amounts, such as power or flow. A signal counts as an amount if it goes no
# further below zero than this share of its highest value.
_BELOW_ZERO = 0.01
_ROUNDING = 1e-14

Grades = NDArray[np.uint16]  # each number packs the grades from all the starts


class Rule(NamedTuple):
    """How periods are graded."""

    error: float  # the largest allowed, such as 0.05
    averaged: bool = False  # the values are a counter's rate, which slower readings average
    totals: bool = False  # the period's total must be kept too


def grades_of(centres: Floats, trace: Singles, readings: int, rungs: int, rule: Rule) -> Grades:
    """A period's grades at each rung, on its worst axis. `Periods` says how `trace` is encoded."""
    grades = np.zeros(rungs, np.uint16)
    for axis in range(len(trace)):
        _raise_grades(grades, centres[axis], trace[axis], trace[axis].argsort(), readings, *rule)
    return grades


@compiled
def _raise_grades(
    grades: Grades,
    centre: float,
    roots: Singles,
    order: Integers,
    readings: int,
    error: float,
    averaged: bool,
    totals: bool,
) -> None:
    """Raise `grades` to those of one axis, where they are worse. `order` sorts the trace, `roots`.

    If there are more readings than ticks, the trace misses some, and short intervals cannot be
    tried on it. Their errors are extrapolated as if readings were independent, which is cautious:
    the squared error is then proportional to the readings left out for each one taken.
    """
    values = np.empty(roots.size)
    for index, root in enumerate(roots):
        values[index] = centre + np.float64(root) ** 3 * abs(root)
    ticks, spacing = values.size, values.size / readings  # the readings' spacing, in ticks
    tried = count_below(READINGS, ticks / (_LEAST_STRIDE if spacing < 1 else max(spacing / 1.5, 1)))
    if values[order[0]] == values[order[-1]]:
        return
    errors = _errors(values, order, tried * STARTS, averaged, totals)
    for rung in range(len(grades) if spacing < 1 else tried):
        left_out = max((1 if rung < tried else ticks / READINGS[rung]) - spacing, 0)
        for start in range(STARTS):
            measured = errors[rung * STARTS + start] if rung < tried else 0.0
            per_tick = errors[start - STARTS] ** 2 / (ticks / READINGS[tried - 1] - 1)
            square, grade = measured**2 + per_tick * left_out, 0
            for edge in _EDGES:
                grade += square > (edge * error) ** 2
            before = (grades[rung] >> BITS * start) % RATIOS.size
            grades[rung] += max(grade - before, 0) << BITS * start


@compiled
def _errors(values: Floats, order: Integers, trials: int, averaged: bool, totals: bool) -> Floats:
    """The error of each trial, which is one rung from one start."""
    ticks, low, high, errors = values.size, values[order[0]], values[order[-1]], np.zeros(trials)
    # For speed, sorted values are binned by fours (ties stay together), and cdfs compared by bin.
    cells, tops, ends = np.empty(ticks, np.uint32), np.empty(ticks), np.empty(ticks, np.int32)
    sums, whole, last, top, first_rank = np.zeros(ticks + 1), 0.0, 0, low, 0
    for rank in range(ticks):
        tick = np.uint32(order[rank])
        if rank >= first_rank + 4 and values[tick] != top:
            last, first_rank = last + 1, rank
        top, whole = values[tick], whole + values[rank]
        cells[tick], tops[last], ends[last], sums[rank + 1] = last, top, rank + 1, whole

    counts, taken = np.zeros((last + 1, trials), np.uint16), np.zeros(trials, np.int32)
    for trial in range(trials):
        stride, total = ticks / READINGS[trial // STARTS], 0.0
        first = stride * (trial % STARTS + 0.5) / STARTS
        taken[trial] = math.ceil((ticks - first) / stride - 1e-9)
        place, step = np.uint64(first * 2**32), np.uint64(stride * 2**32)  # in fixed point
        for _ in range(taken[trial]):
            tick, place = np.uint32(place >> np.uint64(32)), place + step
            cell, total = cells[tick], total + values[tick]
            if averaged:
                begin = max(int(tick + 1 - stride / 2), 0)
                end = min(int(tick + 1 + stride / 2), ticks)
                mean = (sums[end] - sums[begin]) / (end - begin) - _ROUNDING * whole
                cell = np.uint32(count_below(tops[:last], mean))
            counts[cell, np.uint32(trial)] += 1
        if totals and low >= -_BELOW_ZERO * high:
            errors[trial] = abs(total / taken[trial] * ticks / whole - 1)

    # Each trial's Kolmogorov distance. Integers, with trials in the inner loop, let it vectorise.
    below, gaps = np.zeros(trials, np.int32), np.zeros(trials, np.int32)
    for cell in range(last):
        end = ends[cell]
        for trial in range(trials):
            below[trial] += counts[cell, trial]
            ahead = np.int32(below[trial] * np.int32(ticks) - end * taken[trial])
            gaps[trial] = max(gaps[trial], np.int32(abs(ahead)))
    for trial in range(trials):
        errors[trial] = max(errors[trial], gaps[trial] / (taken[trial] * ticks))
    return errors

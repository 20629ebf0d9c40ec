"""The holes in the record, which a backlog may yet fill.

Each is a row of its start, its end and the usual step around it. They are in order of time.
"""

import math

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.rows import HUGE
from stream_kde.clock.steps import extreme_steps
from stream_kde.jit import compiled

# A hole is a silence of this many usual steps. So many are remembered: the longest for their age.
WIDE, _HOLES = 16, 32


@compiled
def has_hole(longest: float, span: float, rows: int) -> bool:
    """Whether the longest step of rows that cover `span` is a hole, beside their other steps."""
    return longest * (rows - 2) > WIDE * (span - longest) > 0


@compiled
def with_holes(holes: Floats, values: Floats, times: Floats, start: int, stop: int) -> Floats:
    """Add the holes among some sorted rows. A hole starts at a reading, never at a mark."""
    longest, span = extreme_steps(times, start, stop)[1], times[stop - 1] - times[start]
    if not has_hole(longest, span, stop - start):
        return holes
    usual, count = (span - longest) / (stop - start - 2), len(holes)
    more = np.empty((count + (stop - start) // WIDE + 2, 3))
    for cell in range(holes.size):
        more.flat[cell] = holes.flat[cell]
    for i in range(start + 1, stop):
        if times[i] - times[i - 1] > WIDE * usual and count < len(more):
            first = i - 1
            while first > start and values[first, 0] < -HUGE:
                first -= 1
            more[count, 0], more[count, 1], more[count, 2] = times[first], times[i], usual
            if count and more[count - 1, 1] > times[first]:
                more[count - 1, 1] = times[i]
            else:
                count += 1
    return remembered(more[:count], times[stop - 1])


@compiled
def remembered(holes: Floats, now: float) -> Floats:
    """Drop the holes that are shortest for their age, until few enough are left. Works in place."""
    count = len(holes)
    while count > _HOLES:
        least, weakest = math.inf, 0
        for k in range(count):
            share = (holes[k, 1] - holes[k, 0]) / (now - holes[k, 0])
            if share < least:
                least, weakest = share, k
        count -= 1
        for cell in range(3 * weakest, 3 * count):
            holes.flat[cell] = holes.flat[cell + 3]
    return holes[:count].copy()

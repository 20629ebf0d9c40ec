"""The holes among the placed readings: silences that a backlog may still fill.

Holes are kept as a table of their starts and ends, in order of time.
"""

import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.clock.rows import HUGE, ROUND, Rows
from stream_kde.clock.steps import extreme_steps
from stream_kde.jit import compiled

_WIDE = 16  # a hole is a silence of this many usual steps
_REMEMBERED = 32  # holes of each doubling of length, so that short ones never displace long ones


def with_holes_in(holes: Floats, rows: Rows, previous: float) -> Floats:
    """Add the holes among sorted rows, which follow a row stamped `previous`."""
    if not (found := _find(*rows, previous)).size:
        return holes
    holes = np.vstack((holes, found))
    octaves = np.frexp(holes[:, 1] - holes[:, 0])[1]
    order = octaves.argsort(kind="stable")
    displaced = order[:-_REMEMBERED][octaves[order[_REMEMBERED:]] == octaves[order[:-_REMEMBERED]]]
    return np.delete(holes, displaced, axis=0)


def in_hole(holes: Floats, stamps: Floats) -> Flags:
    ends = np.append(-np.inf, holes[:, 1])
    return np.asarray(stamps < ends[holes[:, 0].searchsorted(stamps)])


def filled(holes: Floats, stamps: Floats, spacing: float) -> Floats:
    """What is left of the holes once readings with these stamps lie in them."""
    edges = np.union1d(holes, stamps)
    left = in_hole(holes, (edges[:-1] + edges[1:]) / 2) & (np.diff(edges) > _WIDE * spacing)
    return np.column_stack((edges[:-1], edges[1:]))[left]


def without_leap(holes: Floats, stamps: Floats, newest: float, spacing: float) -> Floats:
    """Drop a hole that was made by a wrong clock, if these old stamps show it being put right.

    For example, a clock leaps from 9:00 to next year, and is corrected ten minutes later. The next
    readings are then stamped 9:10, which is in the hole, but they are live ones and no backlog.
    """
    starts, ends = holes.T
    elapsed = newest - ends
    landed = abs(stamps[:4, None] - starts - elapsed) < _WIDE * spacing
    return np.asarray(holes[~(landed.all(axis=0) & (2 * elapsed < ends - starts))])


@compiled
def _find(values: Floats, times: Floats, previous: float) -> Floats:
    """Find the holes. In each `ROUND` rows, the usual step is the mean of all but the longest."""
    holes, count = np.empty((times.size // _WIDE + 1, 2)), 0
    for start in range(0, times.size, ROUND):
        stop = min(start + ROUND, times.size)
        last = reading = times[start - 1] if start else previous
        longest = max(extreme_steps(times, start, stop)[1], times[start] - last)
        wide = _WIDE * (times[stop - 1] - last - longest) / (stop - start - 1)
        for row in range(start, stop if 0 < wide < longest else start):
            if times[row] - last > wide and count < len(holes):
                # The hole begins at the last reading, even if a mark came after that.
                holes[count, 0], holes[count, 1], count = reading, times[row], count + 1
            last = times[row]
            reading = last if values[row, 0] >= -HUGE else reading
    return holes[:count]

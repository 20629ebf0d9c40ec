"""How many rows `order` keeps waiting, and its fast path for rounds that arrive in order."""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.holes import has_hole, with_holes
from stream_kde.clock.steps import extreme_steps
from stream_kde.jit import compiled

ROUND = 256
# How many rows wait: at least, just after a pause (which a backlog may yet fill), and at most.
# The number falls by `_FADE` with each round.
DEPTH, _AFTER_PAUSE, MOST = 500, 8192, 1 << 16
_FADE = 7 / 8
# Once a fading count of pauses is this high, they are the sensor's habit and no backlog is awaited.
_HABITUAL, _PAUSE_FADE = 3, 0.98


def latest_steps(stamps: Floats) -> Floats:
    """The latest forward steps, shortest first."""
    steps = np.diff(stamps[-DEPTH:])
    return np.sort(steps[steps > 0])


@compiled
def calm_rounds(
    values: Floats,
    times: Floats,
    start: int,
    depth: float,
    pauses: float,
    holes: Floats,
    coarse: bool,
    final: bool,
) -> tuple[int, int, float, float, Floats]:
    """Pass over the rounds from `start` on that are in order and hold no repeat.

    Returns where they end, how many rows may be placed, and the new `depth`, `pauses` and `holes`.
    """
    ready = 0
    while start + (1 if final else ROUND) <= times.size:
        first, stop = max(start - 1, 0), min(start + ROUND, times.size)
        shortest, longest = extreme_steps(times, first, stop)
        if shortest < 0 or (shortest == 0 and not coarse and _twins(values, times, first, stop)):
            break
        span = times[stop - 1] - times[first]
        depth, pauses = deepened(longest, span, depth, pauses)
        if has_hole(longest, span, stop - first):
            holes = with_holes(holes, values, times, first, stop)
        start, ready = stop, max(ready, stop - int(depth))
    return start, ready, depth, pauses, holes


@compiled
def _twins(values: Floats, times: Floats, start: int, stop: int) -> int:
    """How many rows have the stamp and the first value of the row before them."""
    count, one = 0, np.uint64(1)
    for i in range(np.uint64(start), np.uint64(stop - 1)):
        count += (times[i + one] == times[i]) & (values[i + one, 0] == values[i, 0])
    return count


@compiled
def deepened(longest: float, span: float, depth: float, pauses: float) -> tuple[float, float]:
    """The new `depth` and `pauses` after a round. A pause is a step of over half its `span`."""
    found = longest > span / 2
    pauses = pauses * _PAUSE_FADE + found
    least = _AFTER_PAUSE if found and pauses < _HABITUAL else DEPTH
    return max(depth * _FADE, float(least)), pauses

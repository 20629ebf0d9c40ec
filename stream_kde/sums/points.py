"""Searches and measures of sorted points. The measures go by rank, so no wild value sways them."""

from collections.abc import Sequence

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import compiled

_TWELVE_SPANS = np.linspace(0.02, 0.98, 13)


def quantiles(points: Floats, masses: Floats, shares: Sequence[float] | Floats) -> Floats:
    """The first point at which the masses add up to each of these shares of their total."""
    below = masses.cumsum()
    found: Floats = points.take(below.searchsorted(np.multiply(shares, below[-1])), mode="clip")
    return found


def width(points: Floats, masses: Floats) -> float:
    """A distribution's width, roughly 1/∫f²: 3.5 standard deviations for a normal.

    It is taken from twelve spans between quantiles, so outliers and gaps between modes add little.
    """
    marks = quantiles(points, masses, _TWELVE_SPANS)
    spans = sorted(span for span in (marks[1:] - marks[:-1]).tolist() if span > 1e-290)
    if not spans:
        whole = float(np.ptp(points[masses > 0])) if masses.any() else 0.0
        return whole if whole > 1e-290 else 1.0
    # A span that lies mostly within a point mass is near 0, and would pass for a sharp peak.
    least = spans[len(spans) // 2] / 8
    return float(12 * len(spans) / sum(1 / max(span, least) for span in spans))


def closed_up(points: Floats, widest: float) -> Floats:
    """Sorted points as distances from the first, with every gap cut down to `widest`."""
    places = np.zeros(points.size)
    np.minimum(points[1:] - points[:-1], widest).cumsum(out=places[1:])
    return places


@compiled
def count_below(points: Floats, value: float) -> int:
    """`points.searchsorted(value)`, whose numba version is slow to compile."""
    low, high = 0, points.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if points[middle] < value else (low, middle)
    return low


@compiled
def holding(marks: Floats, moment: float, low: int, high: int) -> int:
    """The reading that holds at a moment, where reading i begins at `marks[i]`.

    It is the last from `low` to `high` that has begun by then, or else `low`.
    """
    if marks[high] <= moment:
        return high
    # Readings are mostly evenly spaced, so try the place that would give, and its neighbour, first.
    guess = (moment - marks[low]) / (marks[high] - marks[low]) if moment > marks[low] else 0.0
    middle, tries = max(low + int(guess * (high - low)), low + 1), 0
    while low < high:
        low, high = (middle, high) if marks[middle] <= moment else (low, middle - 1)
        middle, tries = (low + high + 1) // 2 if tries else min(max(middle, low + 1), high), 1
    return low

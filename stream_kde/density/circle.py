"""Values that wrap around, such as a wind's direction."""

import math
from typing import Any

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.rows import HUGE

# Of the von Mises kernel with which `emptiest` smooths. It spreads a reading by about 20°.
_CONCENTRATION = 8.0

Circle = tuple[float, float]  # the value at which a turn begins, and the one that equals it again


def wrapped(values: Any, low: float, high: float) -> Any:
    """A number, or an array, moved by whole turns onto the circle. Infinite values stay."""
    kept = (low <= values) & (values < high) | (abs(values) > HUGE)
    if kept is True:
        return values
    with np.errstate(invalid="ignore"):
        moved = np.minimum(low + np.mod(values - low, high - low), np.nextafter(high, low))
    return float(moved) if kept is False else np.where(kept, values, moved)


def short_way(differences: Any, circle: Circle | None) -> Any:
    """Differences between values, taken the short way round if the values are circular.

    >>> short_way(10.0 - 350.0, (0, 360)), short_way(10.0 - 350.0, None)
    (20.0, -340.0)
    """
    if circle is None:
        return differences
    half = (circle[1] - circle[0]) / 2
    return wrapped(differences, -half, half)


def emptiest(knots: Floats, masses: Floats, circle: Circle) -> int:
    """Where to cut the circle open: the index of the first knot after its least dense point."""
    angles = 2 * np.pi / (circle[1] - circle[0]) * knots
    middles = angles - np.diff(angles, prepend=angles[-1] - 2 * np.pi) / 2
    return int(np.argmin(np.exp(_CONCENTRATION * np.cos(middles[:, None] - angles)) @ masses))


def circular_mean_and_std(knots: Floats, masses: Floats, circle: Circle) -> tuple[float, float]:
    """The direction of the mean vector, and √(−2 ln R), where R is its length."""
    radian = (circle[1] - circle[0]) / math.tau
    vectors = np.exp(1j * knots / radian)
    mean = masses @ vectors
    # 1 − R² is the vectors' variance, which keeps its digits where the spread is small.
    spread = math.sqrt(-math.log1p(-min(masses @ np.abs(vectors - mean) ** 2, 1 - 1e-15)))
    return wrapped(radian * float(np.angle(mean)), *circle), radian * spread

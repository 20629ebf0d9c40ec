"""Values that wrap around, such as a wind's direction.

Their density is fitted on a line two turns long, which is then folded back into one turn.
"""

from typing import Any

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.rows import HUGE
from stream_kde.density.pieces import Piece
from stream_kde.density.spread import tally

# The emptiest point is that of a von Mises kernel estimate. This spreads a reading by about 20°.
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


def unroll(whole: Piece, low: float, high: float) -> Piece:
    """Repeat the knots for half a turn beyond each end."""
    knots, blocks, turn = whole.knots, whole.seconds.blocks, high - low
    line = np.concatenate([knots - turn, knots, knots + turn])
    kept = np.flatnonzero((line >= low - turn / 2) & (line <= high + turn / 2))
    # Knots at both `low` and `high` are the same direction.
    places, starts = np.unique(np.sort(line[kept]), return_index=True)
    columns = kept[np.argsort(line[kept], kind="stable")] % knots.size
    return Piece(places, tally(np.add.reduceat(blocks[:, columns], starts, axis=1)))


def fold(nodes: Floats, heights: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """One turn of an unrolled line. Its copies are cross-faded at the seam, so the ends meet."""
    turn, fade = high - low, (high - low) / 8
    near = nodes[(nodes > low - fade) & (nodes < high + fade)]
    inside = np.where(near < low, near + turn, np.where(near > high, near - turn, near))
    folded = np.unique(np.concatenate([[low], inside, [high]]))
    copies = folded + turn * np.array([[-1], [0], [1]])
    weights = np.interp(copies, [low - fade, low + fade, high - fade, high + fade], [0, 1, 1, 0])
    return folded, np.sum(weights * np.interp(copies, nodes, heights, 0.0, 0.0), axis=0)


def emptiest(knots: Floats, masses: Floats, circle: Circle) -> int:
    """The index of the knot after the gap that has the least mass near its middle."""
    angles = 2 * np.pi / (circle[1] - circle[0]) * knots
    middles = angles - np.diff(angles, prepend=angles[-1] - 2 * np.pi) / 2
    return int(np.argmin(np.exp(_CONCENTRATION * np.cos(middles[:, None] - angles)) @ masses))

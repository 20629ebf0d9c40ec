"""Where the knots of one axis go.

Knots are readings, so they follow the data whatever its units. Half are spread by mass, which
resolves narrow modes, and half by the square root of the density, which resolves tails. A value
that holds much of the time, or lies far from all others, gets a knot to itself.

Wide gaps (*voids*) split the knots into *clusters*. Empty knots (*fillers*) in and around the
heaviest cluster leave the signal room to wander before the knots must be chosen again.
"""

import math

import numpy as np

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.jit import compiled, vectorised

_FILLER_SHARE = 0.15
_NEIGHBOURS = 16


@compiled
def pool(points: Floats, masses: Floats, hits: Floats, order: Integers, readings: int) -> Floats:
    """Merge equal points, taken in sorted `order`, and drop those with no mass.

    The first `readings` points are new readings, and the others old knots. The rows returned are
    the distinct points, their masses, their old hits, and those hits with the new readings added.
    """
    pooled, last = np.zeros((4, order.size)), -1
    for i in order:
        if masses[i]:
            last += last < 0 or points[i] != pooled[0, last]
            pooled[0, last] = points[i]
            pooled[1, last] += masses[i]
            pooled[2, last] += hits[i]
            pooled[3, last] += hits[i] + (i < readings)
    return pooled[:, : last + 1]


def choose(
    points: Floats, masses: Floats, step: float, limits: Floats, most: int
) -> tuple[Floats, Flags]:
    """Up to `most` knots for these sorted distinct points, and which gaps between them are voids.

    The last knot only closes the range, so that every point has a cell that begins at or below it.
    """
    room = int((1 - _FILLER_SHARE) * most)
    kept = points[_thin(points, masses, room)] if points.size > room else points
    fillers = _fillers(kept, *_heaviest_cluster(kept, points, masses), step, most - 1 - kept.size)
    knots = np.unique(np.concatenate((kept, fillers.clip(*limits))))
    knots = np.concatenate((knots, np.nextafter(knots[-1:], np.inf)))
    voids = _voids(knots)
    voids[slice(*knots.searchsorted((fillers.min(), fillers.max())))] = False
    # Among a handful of values, any new one needs a knot of its own.
    return knots, voids | (points.size <= min(2 * _NEIGHBOURS, most // 8))


@compiled
def _voids(knots: Floats) -> Flags:
    """Which gaps are voids: wider than 16 gaps on one side together, or the knots' middle 80%."""
    reach, trimmed = min(_NEIGHBOURS, max(knots.size // 4, 2)), knots.size // 10
    bulk, voids = knots[-1 - trimmed] - knots[trimmed], np.empty(knots.size - 1, np.bool_)
    for i in range(voids.size):
        left = knots[i] - knots[i - reach] if i >= reach else math.inf
        right = knots[i + 1 + reach] - knots[i + 1] if i + reach < voids.size else math.inf
        voids[i] = knots[i + 1] - knots[i] > min(left, right, bulk)
    return voids


@compiled
def _heaviest_cluster(knots: Floats, points: Floats, masses: Floats) -> tuple[float, float]:
    """The lowest and the highest knot of the heaviest cluster that is not a single value."""
    voids, low, high, heaviest, first, point = _voids(knots), knots[0], knots[0], 0.0, 0, 0
    for last in range(knots.size):
        if last == voids.size or voids[last]:
            mass = 0.0
            while point < points.size and (last == voids.size or points[point] < knots[last + 1]):
                mass, point = mass + masses[point], point + 1
            if mass > heaviest and knots[last] - knots[first] > 1e-290:
                low, high, heaviest = knots[first], knots[last], mass
            first = last + 1
    return low, high


def _fillers(knots: Floats, low: float, high: float, step: float, room: int) -> Floats:
    """Spare knots, about `room` of them, for values that the signal has not taken yet.

    They are evenly spaced in the empty parts of the cluster from `low` to `high`, and for half its
    width to either side. The cluster's own ends are returned too.
    """
    width, ends = high - low, [low, high]
    if not width or room < 3:
        return np.array(ends)
    # Knots close to each end keep a new extreme from smearing a sharp edge.
    for share in (1e-3, 4e-3) if room > 20 and not step else ():
        ends, room = [*ends, low - share * width, high + share * width], room - 2
    # Fillers near a real knot are dropped below, so lay out more than there is room for. The extra
    # 0.000001 keeps the grid off the cluster's end, where rounding would decide what is dropped.
    pitch = 2.000001 * width / max(2 * room - room // 4 - 2, 1)
    # For a quantised signal, keep the fillers on its levels. Others would ripple the density.
    pitch = step * np.ceil(pitch / step) if step else pitch
    even = low + pitch * np.arange(-round(width / 2 / pitch), int(1.5 * width / pitch) + 1)
    even = even[knots.searchsorted(even - pitch / 2) == knots.searchsorted(even + pitch / 2)]
    return np.concatenate((ends, even[:: 1 + (even.size > room)][:room]))


@compiled
def _thin(points: Floats, masses: Floats, most: int) -> Flags:
    """Which points to keep as knots, when there is room for only `most`.

    Each point gets a *claim* from 0 to 1, the fraction of a knot that it deserves: half by mass and
    half by the root of the density. A point with 1 is kept, as is one of four neighbours with ¼.
    """
    size = points.size
    by_mass, by_root, keep = np.empty(size), np.empty(size), np.zeros(size, np.bool_)
    for i in range(size):
        below, above = max(i - 1, 0), min(i + 1, size - 1)
        by_mass[i] = max(masses[below], masses[i], masses[above])
        left = (points[i] - points[below]) * (masses[i] + masses[below])
        right = (points[above] - points[i]) * (masses[i] + masses[above])
        by_root[i] = np.sqrt(max(left, right))
    _share_out(by_mass, most / 2)
    _share_out(by_root, most / 2)
    for i in range(size):
        by_mass[i] += by_root[i]
    _share_out(by_mass, most - 2.5)  # not a whole number, or rounding would decide the last knot

    # Neighbours whose claims add up to 1 share a knot. It is a heavy point near their middle, since
    # that is most often an old knot, whose sums then need not move.
    owed, best, merit = 0.0, 0, -1.0
    for i in range(size):
        if by_mass[i] >= 1:
            keep[i] = True
            continue
        off_centre = abs(owed + by_mass[i] / 2 - 0.5)
        if masses[i] * max(0.5 - off_centre, 0.01) ** 3 > merit:
            best, merit = i, masses[i] * max(0.5 - off_centre, 0.01) ** 3
        owed += by_mass[i]
        if owed >= 1:
            keep[best] = True
            owed, merit = owed - 1, -1.0
    keep[0] = keep[-1] = True
    return keep


@vectorised
def _share_out(claims: Floats, total: float) -> None:
    """Scale the claims to sum to `total`, with none above 1."""
    scale, full = 0.0, -1
    while True:
        rest, now_full = 0.0, 0
        for i in range(claims.size):
            now_full += scale * claims[i] >= 1
            rest += claims[i] if scale * claims[i] < 1 else 0.0
        if now_full <= full or rest == 0:
            break
        scale, full = (total - now_full) / rest, now_full
    for i in range(claims.size):
        claims[i] = min(scale * claims[i], 1.0)

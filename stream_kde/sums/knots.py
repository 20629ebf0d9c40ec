"""Where the knots of one axis go.

Knots are readings, so they follow the data whatever its units. Half are spread by mass, which
resolves narrow modes, and half by the square root of the density, which resolves tails. A heavy
or a lonely value gets a knot to itself. Empty knots around each cluster leave it room to grow.
"""

import math

import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.jit import compiled

_FILLER_SHARE = 0.15
_FILLED_CLUSTERS = 4
_NEIGHBOURS = 16


def choose(
    points: Floats, masses: Floats, step: float, limits: Floats, most: int
) -> tuple[Floats, Flags]:
    """At most `most` knots, within the limits, for sorted distinct points; and the void cells.

    A void cell is too wide to share a reading between its ends. The last knot only closes the
    range, so that every point has a cell that begins at or below it.
    """
    knots = points[_thin(points, masses, int((1 - _FILLER_SHARE) * most))]
    clusters = _heaviest_clusters(knots, points, masses, most - 1 - knots.size)
    room = (most - 1 - knots.size) // max(len(clusters), 1)
    fillers = [_fillers(knots, low, high, step, room).clip(*limits) for low, high in clusters]
    knots = np.unique(np.concatenate((knots, *fillers)))
    knots = np.append(knots, np.nextafter(knots[-1], np.inf))
    if points.size <= min(2 * _NEIGHBOURS, most // 8):
        return knots, np.ones(knots.size - 1, np.bool_)
    voids = _voids(knots)
    for (low, high), even in zip(clusters, fillers, strict=True):
        voids &= (knots[:-1] < even.min(initial=low)) | (knots[1:] > even.max(initial=high))
    return knots, voids


def _heaviest_clusters(
    knots: Floats, points: Floats, masses: Floats, spare: int
) -> list[tuple[float, float]]:
    breaks = np.flatnonzero(_voids(knots))
    lows, highs = knots[np.append(0, breaks + 1)], knots[np.append(breaks, -1)]
    weights = np.add.reduceat(masses, points.searchsorted(lows)) * (highs - lows > 1e-290)
    heaviest = np.argsort(-weights, kind="stable")[: min(_FILLED_CLUSTERS, spare // 3)]
    return [(lows[k], highs[k]) for k in heaviest if weights[k] > 0.02 * weights.max()]


def _fillers(knots: Floats, low: float, high: float, step: float, room: int) -> Floats:
    """Even knots in the empty parts of a cluster, and for half its width to either side."""
    # New extremes just past a sharp edge must not smear it.
    close = (high - low) * np.array([1e-3, 4e-3] if room > 20 and not step else [])
    room -= 2 * close.size
    # Most of those inside the cluster are dropped, so first try more than there is room for.
    for count in (2 * room - room // 4, room):
        pitch = 2 * (high - low) / max(count - 2, 1)
        # Knots between the levels of a quantised signal would beat against them.
        pitch = step * math.ceil(pitch / step) if step else pitch
        margin = round((high - low) / 2 / pitch)
        even = low + pitch * np.arange(-margin, int(1.5 * (high - low) / pitch) + 1)
        even = even[knots.searchsorted(even - pitch / 2) == knots.searchsorted(even + pitch / 2)]
        if even.size <= room:
            break
    return np.concatenate((even[:room], low - close, high + close))


def _voids(knots: Floats) -> Flags:
    """Gaps wider than the run of knots to one side of them, or than the bulk of all knots."""
    reach = min(_NEIGHBOURS, max(knots.size // 4, 2))
    far = np.full(reach, np.inf)
    padded = np.concatenate((-far, knots, far))
    left, right = knots[:-1] - padded[: -2 * reach - 1], padded[2 * reach + 1 :] - knots[1:]
    trimmed = knots.size // 10
    bulk = knots[-1 - trimmed] - knots[trimmed]
    voids: Flags = knots[1:] - knots[:-1] > np.minimum(np.minimum(left, right), bulk)
    return voids


@compiled
def _thin(points: Floats, masses: Floats, most: int) -> Flags:
    size = points.size
    keep = np.full(size, size <= most)
    if size <= most:
        return keep
    by_mass, by_root = np.empty(size), np.empty(size)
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
    _share_out(by_mass, most - 3)

    # Each run gives a point near its middle, and rather a heavy one: that is most often an old
    # knot, whose sums then stay as they are.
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


@compiled
def _share_out(claims: Floats, total: float) -> None:
    """Scale the claims to sum to `total`, with none above 1."""
    scale, full = 0.0, -1
    while True:
        rest, now_full = 0.0, 0
        for claim in claims:
            now_full += scale * claim >= 1
            rest += claim if scale * claim < 1 else 0.0
        if now_full <= full or rest == 0:
            break
        scale, full = (total - now_full) / rest, now_full
    for i in range(claims.size):
        claims[i] = min(scale * claims[i], 1.0)

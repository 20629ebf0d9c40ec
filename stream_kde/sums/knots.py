"""Where the knots of one axis go.

Knots are readings, so they follow the data whatever its units. Half are spread by mass, which
resolves narrow modes, and half by the square root of the density, which resolves tails. A value
that holds much of the time, or lies far from all others, gets a knot to itself.

Wide gaps (*voids*) split the knots into *clusters*. Empty knots (*fillers*) in and around the
heaviest clusters leave the signal room to wander before the knots must be chosen again.
"""

import math

import numpy as np

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.jit import compiled, vectorised
from stream_kde.sums.points import count_below, sort_few

_FILLER_SHARE = 0.15
_FILLED_CLUSTERS = 4
_NEIGHBOURS = 16


@compiled
def pool(
    points: Floats, masses: Floats, hits: np.ndarray, order: Integers, readings: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """Merge equal points, taken in sorted `order`, and drop those with no mass.

    The first `readings` points are new readings, and the others old knots. Returns the distinct
    points, their shares of the mass, their old hits, and those hits with the new readings added.
    """
    pooled, count, total = np.zeros((4, order.size)), 0, 0.0
    for i in order:
        if masses[i]:
            count += not count or points[i] != pooled[0, count - 1]
            pooled[0, count - 1], total = points[i], total + masses[i]
            pooled[1, count - 1] += masses[i]
            pooled[2, count - 1] += hits[i]
            pooled[3, count - 1] += hits[i] + (i < readings)
    for i in range(count):
        pooled[1, i] /= total
    return pooled[0, :count], pooled[1, :count], pooled[2, :count], pooled[3, :count]


@compiled
def choose(
    points: Floats,
    masses: Floats,
    old_hits: Floats,
    step: float,
    limits: Floats,
    knots: Floats,
    voids: Flags,
    hits: np.ndarray,
) -> int:
    """Fill `knots`, `voids` and `hits` for these sorted distinct points. Returns the knots' count.

    The last knot only closes the range, so that every point has a cell that begins at or below it.
    """
    most = knots.size
    keep, size = _thin(points, masses, int((1 - _FILLER_SHARE) * most)), 0
    kept = np.empty(most)
    for i in range(points.size):
        kept[size], size = points[i], size + keep[i]
    kept = kept[:size]
    clusters = _heaviest_clusters(kept, points, masses, most - 1 - size)
    room, fillers, filled = (most - 1 - size) // max(len(clusters), 1), np.empty(most), 0
    for k in range(len(clusters)):
        low, high = clusters[k, 0], clusters[k, 1]
        added = _fill(kept, low, high, step, room, fillers[filled:])
        for i in range(filled, filled + added):
            fillers[i] = min(max(fillers[i], limits[0]), limits[1])
            clusters[k, 0] = min(clusters[k, 0], fillers[i])
            clusters[k, 1] = max(clusters[k, 1], fillers[i])
        filled += added
    sort_few(fillers[:filled])
    # Merge the kept points with the fillers.
    count = i = j = point = 0
    while i < size or j < filled:
        from_kept = j == filled or (i < size and kept[i] <= fillers[j])
        knot, i, j = kept[i] if from_kept else fillers[j], i + from_kept, j + (not from_kept)
        if not count or knot > knots[count - 1]:
            while point < points.size - 1 and points[point] < knot:
                point += 1
            knots[count], hits[count] = knot, old_hits[point] * (points[point] == knot)
            count += 1
    knots[count] = np.nextafter(knots[count - 1], np.inf)
    # Among a handful of values, any new one needs a knot of its own.
    few = points.size <= min(2 * _NEIGHBOURS, most // 8)
    for i, void in enumerate(_voids(knots[: count + 1])):
        inside = False
        for k in range(len(clusters)):
            inside |= clusters[k, 0] <= knots[i] and knots[i + 1] <= clusters[k, 1]
        voids[i] = few or (void and not inside)
    return count + 1


@compiled
def _heaviest_clusters(knots: Floats, points: Floats, masses: Floats, spare: int) -> Floats:
    """The clusters worth filling, heaviest first, as rows of (lowest knot, highest knot, mass)."""
    voids, clusters = _voids(knots), np.zeros((_FILLED_CLUSTERS + 1, 3))
    first = point = 0
    for last in range(knots.size):
        if last == knots.size - 1 or voids[last]:
            mass, place = 0.0, _FILLED_CLUSTERS
            while point < points.size and (
                last == knots.size - 1 or points[point] < knots[last + 1]
            ):
                mass, point = mass + masses[point], point + 1
            mass *= knots[last] - knots[first] > 1e-290
            while place and clusters[place - 1, 2] < mass:
                for column in range(3):
                    clusters[place, column] = clusters[place - 1, column]
                place -= 1
            clusters[place, 0], clusters[place, 1] = knots[first], knots[last]
            clusters[place, 2], first = mass, last + 1
    count = 0
    while count < min(_FILLED_CLUSTERS, spare // 3) and clusters[count, 2] > 0.02 * clusters[0, 2]:
        count += 1
    return clusters[:count]


@compiled
def _fill(knots: Floats, low: float, high: float, step: float, room: int, fillers: Floats) -> int:
    """Write even knots in a cluster's empty parts, and for half its width to either side."""
    close = 0
    # Knots close to each end keep a new extreme from smearing a sharp edge.
    if room > 20 and not step:
        for share in (1e-3, 4e-3):
            fillers[close], fillers[close + 1] = (
                low - share * (high - low),
                high + share * (high - low),
            )
            close += 2
    room, found = room - close, 0
    # Inside the cluster most fillers are not needed, so first try more than there is room for.
    for count in (2 * room - room // 4, room):
        # Not quite a whole share of the width, or its last bit would decide which knots are kept.
        pitch, found = 2.000001 * (high - low) / max(count - 2, 1), 0
        # Knots between the levels of a quantised signal would beat against them.
        pitch = step * np.ceil(pitch / step) if step else pitch
        for k in range(-round((high - low) / 2 / pitch), int(1.5 * (high - low) / pitch) + 1):
            even = low + pitch * k
            above = count_below(knots, even - pitch / 2)
            if above == knots.size or knots[above] >= even + pitch / 2:
                if found < room:
                    fillers[close + found] = even
                found += 1
        if found <= room:
            break
    return close + min(found, room)


@compiled
def _voids(knots: Floats) -> Flags:
    """Whether each gap is wider than the next 16 on one side together, or the middle 80% of all."""
    reach, trimmed = min(_NEIGHBOURS, max(knots.size // 4, 2)), knots.size // 10
    bulk, voids = knots[-1 - trimmed] - knots[trimmed], np.empty(knots.size - 1, np.bool_)
    for i in range(voids.size):
        left = knots[i] - knots[i - reach] if i >= reach else math.inf
        right = knots[i + 1 + reach] - knots[i + 1] if i + reach < voids.size else math.inf
        voids[i] = knots[i + 1] - knots[i] > min(left, right, bulk)
    return voids


@compiled
def _thin(points: Floats, masses: Floats, most: int) -> Flags:
    """Which points to keep as knots. Each has a claim of up to 1, and a knot costs 1."""
    size = points.size
    keep = np.empty(size, np.bool_)
    keep.fill(size <= most)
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

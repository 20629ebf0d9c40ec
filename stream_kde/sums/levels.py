"""Values that recur: the step of a quantised signal, and point masses (*atoms*).

Both are found from the knots' `hits`, which count the readings that fell exactly on each.
"""

import numpy as np

from stream_kde.arrays import Flags, Floats, Indices
from stream_kde.jit import compiled
from stream_kde.sums.points import count_below, quantiles

# Every value is a point mass if a signal has up to 3 that recur, or is a switch with up to 8.
_FEW_LEVELS, _FEW_SETTINGS = 3, 8
_DOZEN = 12
# Otherwise a point mass must be *heavy*: hold this share of the time, in this many readings.
_LEAST_SHARE, _LEAST_HITS = 0.015, 4
# A point mass must also hold this many times the share of any value beside it.
_PROMINENCE = 5.0
# More heavy values than this are not the states of a machine, but a sensor repeating its readings.
_MOST_STATES = 12
# A step this small beside the spread is only the last digit that was printed.
_FINEST_STEP = 1 / 2000
_PERCENTILES = np.arange(0.005, 1, 0.01)


def quantisation_step(points: Floats, shares: Floats, hits: np.ndarray, plentiful: bool) -> float:
    """The step that sorted distinct values keep to, or 0. `hits` counts the readings on each.

    Levels may also be blurred into tight clusters, as by temperature compensation. Those are looked
    for only if readings are `plentiful`, since a few readings cluster by chance.
    """
    exact = _exact_step(_sorted_gaps(points[hits > 0]), bool(hits.max() > 1))
    exact = exact or _exact_step(_sorted_gaps(points[hits >= _LEAST_HITS]), False)
    rest = shares * (shares <= 0.3)  # one dominant value would take up most of the percentiles
    if not (plentiful and rest.any()):
        return exact
    percentiles = quantiles(points, rest, _PERCENTILES)
    blurred = _blurred_step(percentiles)
    if blurred > 1.9 * exact:
        return blurred
    return exact if exact > _FINEST_STEP * (percentiles[75] - percentiles[24]) else 0.0


def _sorted_gaps(levels: Floats) -> Floats:
    return np.sort(levels[1:] - levels[:-1])


@compiled
def _exact_step(gaps: Floats, repeated: bool) -> float:
    """The step of which nine in ten of the small gaps between levels are whole multiples, or 0."""
    if gaps.size < (2 if repeated else 8):
        return 0.0
    # A stray value between two levels spoils the least gap, but not the lower quartile.
    for guess in (gaps[0], gaps[gaps.size // 4]):
        total, count, whole = 0.0, 0, 0
        for i in range(count_below(gaps, 0.8 * guess), gaps.size):
            if gaps[i] > 1.25 * guess:
                break
            total, count = total + gaps[i], count + 1
        step = total / count
        near = count_below(gaps, 12 * step)
        for i in range(near):
            multiple = gaps[i] / step
            whole += (abs(multiple - np.rint(multiple)) < 0.1) & (multiple > 0.5)
        if whole >= max(0.9 * near, min(8, gaps.size // 2), 2):
            return step
    return 0.0


@compiled
def _blurred_step(percentiles: Floats) -> float:
    """The step between levels that calibration or rounding has spread into tight clusters, or 0.

    Most neighbouring percentiles then lie in the same cluster. Of the gaps between clusters, at
    least four are alike, and most others are whole multiples of them. Clusters at random places
    show neither.
    """
    gaps, between, count = np.empty(percentiles.size - 1), np.empty(percentiles.size), 0
    for i in range(gaps.size):
        gaps[i] = percentiles[i + 1] - percentiles[i]
    for i in range(1, gaps.size - 1):
        if max(gaps[i - 1], gaps[i + 1]) < 0.15 * gaps[i]:
            place, count = count, count + 1
            while place and between[place - 1] > gaps[i]:  # which keeps them sorted
                between[place], place = between[place - 1], place - 1
            between[place] = gaps[i]
    for i in range(count - 3):
        step, tight, short, near, whole = between[i + 1], 0, 0, 0, 0
        for gap in gaps:
            ratio = gap / step
            tight, short = tight + (ratio < 0.15), short + (0.15 <= ratio < 0.75)
            near += 0.15 <= ratio < 6
            whole += 0.75 <= ratio < 6 and abs(ratio - np.rint(ratio)) < 0.2
        alike = between[i + 3] < 1.2 * between[i]
        if alike and 2 * tight >= percentiles.size and short <= 8 and whole >= 0.6 * near:
            return float(step)
    return 0.0


def few_levels(hits: Indices, step: float) -> bool:
    """Whether a signal has so few levels, with these hits, that a list says more than a curve."""
    return hits.size <= _DOZEN and bool(step or hits.size < 2 or np.median(hits) >= 2)


@compiled
def find_atoms(knots: Floats, masses: Floats, hits: Indices, step: float) -> Flags:
    """Which knots are atoms: recurring values that are far from all others, or tower over them."""
    size, below, recurring = knots.size, np.zeros(knots.size + 1), 0
    for i in range(size):
        below[i + 1], recurring = below[i] + masses[i], recurring + (hits[i] >= 2)
    atoms, heavy, states = np.zeros(size, np.bool_), np.zeros(size, np.bool_), 0
    # A rounded signal seldom reaches its outermost levels. A switch is often at its end settings.
    most = _FEW_SETTINGS if size and min(masses[0], masses[-1]) > 0.1 * below[-1] else _FEW_LEVELS
    if size <= 1 or (size <= most and recurring == size):
        atoms.fill(True)
        return atoms
    for i in range(size):
        heavy[i] = masses[i] >= _LEAST_SHARE * below[-1] and hits[i] >= _LEAST_HITS
        states += heavy[i]
    bulk = knots[-1 - size // 10] - knots[size // 10]
    for i in range(size):
        rival = 0.0
        for k in range(-2, 3 if heavy[i] else -2):
            if step:
                low = count_below(knots, knots[i] + (k - 0.5) * step)
                high = count_below(knots, knots[i] + (k + 0.5) * step)
                rival = max(rival, below[high] - below[low] - (k == 0) * masses[i])
            # Without a step, the next knot may be another state, and two states are both atoms.
            elif k and 0 <= i + k < size and not (heavy[i + k] and states <= _MOST_STATES):
                rival = max(rival, masses[i + k])
        remote = (i == 0 or knots[i] - knots[i - 1] > bulk) and (
            i == size - 1 or knots[i + 1] - knots[i] > bulk
        )
        atoms[i] = (heavy[i] and masses[i] >= _PROMINENCE * rival) or (remote and hits[i] >= 2)
    return atoms

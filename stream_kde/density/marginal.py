"""The distribution of one field, from its bank of sums."""

import numpy as np

from stream_kde.arrays import Floats, Indices
from stream_kde.density.circle import Circle
from stream_kde.density.distribution import Distribution
from stream_kde.density.empirical import exact_shares
from stream_kde.density.pieces import SAME_LEVEL, mark_levels
from stream_kde.sums import levels
from stream_kde.sums.bank import Blocks
from stream_kde.sums.lattice import Lattice

_DOZEN, _NEGLIGIBLE = 12, 1e-3


def marginal(
    lattice: Lattice, blocks: Blocks, moments: Floats, circular: Circle | None
) -> Distribution:
    """From a lattice of one axis."""
    knots, hits, sums = _within_readings(lattice, blocks.sums)
    masses = sums.sum(axis=0)
    step = lattice.step(0) or 0.0
    if step and _are_clusters(knots, masses, step):
        step = 0.0
    atoms = levels.find_atoms(knots, masses, hits, step)
    atoms |= levels.few_levels(hits[~atoms], step)
    exact = exact_shares(knots, masses, hits, step, blocks._replace(sums=sums))
    return Distribution(knots, sums, atoms, step, circular=circular, exact=exact, moments=moments)


def _are_clusters(knots: Floats, masses: Floats, step: float) -> bool:
    """Whether the "levels" are a few narrow peaks, such as a machine's settings with noise on them.

    Those are not rounded values, so they must not be spread over their step.
    """
    starts, _ = mark_levels(knots, masses, SAME_LEVEL * step)
    by_level = np.add.reduceat(masses, starts.nonzero()[0])
    heavy = by_level > _NEGLIGIBLE * by_level.sum()
    count = np.count_nonzero(heavy)
    return bool(1 < count <= _DOZEN and 2 * count < np.count_nonzero(heavy[starts.cumsum() - 1]))


def _within_readings(lattice: Lattice, binned: Floats) -> tuple[Floats, Indices, Floats]:
    """The knots that have any time, with their hits and sums, ending at the extreme readings."""
    (used,) = binned.sum(axis=0).nonzero()
    knots, extremes = lattice.knots[0].take(used), lattice.extremes(0)
    first = max(int(knots.searchsorted(extremes[0], "right")) - 1, 0)
    stop = max(min(int(knots.searchsorted(extremes[1])) + 1, used.size), first + 1)
    knots, sums = knots[first:stop], binned.take(used[first:stop], axis=1)
    for end, beyond in (0, used[:first]), (-1, used[stop:]):
        sums[:, end] += binned[:, beyond].sum(axis=1)
    # Rounded readings are often -0.0, which adding 0 keeps out of the answers.
    return knots.clip(*extremes) + 0.0, lattice.hits[0].take(used[first:stop]), sums

"""The distribution of one field, from its bank of sums."""

from functools import partial

import numpy as np

from stream_kde.arrays import Floats, Indices
from stream_kde.density.circle import Circle
from stream_kde.density.distribution import Distribution
from stream_kde.density.empirical import exact_shares
from stream_kde.density.pieces import level_starts
from stream_kde.sums import levels
from stream_kde.sums.bank import Blocks
from stream_kde.sums.lattice import Lattice

_MOST_SETTINGS = 12
_NEGLIGIBLE = 1e-3  # of the time


def marginal(
    lattice: Lattice, blocks: Blocks, moments: Floats, circular: Circle | None
) -> Distribution:
    """From a lattice of one axis."""
    knots, hits, sums = _within_readings(lattice, blocks.sums)
    masses, step = sums.sum(axis=0), lattice.step(0) or 0.0
    if step and _are_settings(knots, masses, step):
        step = 0.0
    atoms = levels.find_atoms(knots, masses, hits, step)
    atoms |= levels.few_levels(hits[~atoms], step)
    exact = partial(exact_shares, knots, hits, step, blocks._replace(sums=sums))
    return Distribution(knots, sums, atoms, step, circular=circular, exact=exact, moments=moments)


def _are_settings(knots: Floats, masses: Floats, step: float) -> bool:
    """Whether the "levels" are a few narrow peaks, such as a machine's settings with noise on them.

    Those are not rounded values, so they must not be spread over their step.
    """
    level = level_starts(knots, masses, step).cumsum()  # of each knot
    heavy = np.bincount(level, masses) > _NEGLIGIBLE * masses.sum()
    count = np.count_nonzero(heavy)
    return bool(1 < count <= _MOST_SETTINGS and 2 * count < np.count_nonzero(heavy[level]))


def _within_readings(lattice: Lattice, binned: Floats) -> tuple[Floats, Indices, Floats]:
    """The knots that have any time, with their hits and sums.

    Binning shares an extreme reading with a knot beyond it. That time is moved back to the reading.
    """
    (used,) = binned.sum(axis=0).nonzero()
    # Rounded readings are often -0.0, which adding 0 keeps out of the answers.
    knots = lattice.knots[0].take(used).clip(*lattice.extremes(0)) + 0.0
    hits, sums = lattice.hits[0].take(used), binned.take(used, axis=1)
    if (knots[1:] > knots[:-1]).all():
        return knots, hits, sums
    knots, firsts = np.unique(knots, return_index=True)
    return knots, np.maximum.reduceat(hits, firsts), np.add.reduceat(sums, firsts, axis=1)

"""The distribution of one field, from its bank of sums."""

import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.density.circle import Circle
from stream_kde.density.distribution import Distribution
from stream_kde.density.empirical import exact_shares
from stream_kde.density.moments import Moments
from stream_kde.density.pieces import SAME_LEVEL, mark_levels
from stream_kde.density.spread import tally
from stream_kde.jit import compiled
from stream_kde.sums import levels
from stream_kde.sums.bank import Blocks
from stream_kde.sums.lattice import Lattice

_DOZEN, _NEGLIGIBLE = 12, 1e-3


def marginal(
    lattice: Lattice, blocks: Blocks, moments: Moments, circular: Circle | None
) -> Distribution:
    """From a lattice of one axis."""
    used = tally(blocks.sums).by_knot.nonzero()[0]
    # Rounded readings are often -0.0, which adding 0 keeps out of the answers.
    knots = lattice.knots[0].take(used) + 0.0
    lowest, highest = (extreme + 0.0 for extreme in lattice.extremes(0))
    first = max(int(knots.searchsorted(lowest, "right")) - 1, 0)
    last = max(min(int(knots.searchsorted(highest)), used.size - 1), first)
    knots, hits = knots[first : last + 1], lattice.hits[0].take(used[first : last + 1])
    sums, masses = np.zeros((len(blocks.sums), knots.size)), np.zeros(knots.size)
    _gather(blocks.sums, used, first, lowest, highest, knots, sums, masses)
    step = lattice.step(0) or 0.0
    if step and _are_clusters(knots, masses, step):
        step = 0.0
    atoms = levels.find_atoms(knots, masses, hits, step)
    atoms |= levels.few_levels(hits[~atoms], step)
    exact = exact_shares(knots, masses, hits, step, blocks._replace(sums=sums))
    return Distribution(
        knots, sums, atoms, step, circular=circular, exact=exact, moments=moments.table[0]
    )


def _are_clusters(knots: Floats, masses: Floats, step: float) -> bool:
    """A few noisy levels are a machine's settings, and it spends no time between them."""
    starts, _ = mark_levels(knots, masses, SAME_LEVEL * step)
    by_level = np.add.reduceat(masses, starts.nonzero()[0])
    heavy = by_level > _NEGLIGIBLE * by_level.sum()
    count = np.count_nonzero(heavy)
    return bool(1 < count <= _DOZEN and 2 * count < np.count_nonzero(heavy[starts.cumsum() - 1]))


@compiled
def _gather(
    binned: Floats,
    used: Integers,
    first: int,
    lowest: float,
    highest: float,
    knots: Floats,
    sums: Floats,
    masses: Floats,
) -> None:
    """Sum the `used` columns from `first` on. What was binned beyond the readings is taken back."""
    last = knots.size - 1
    for block in range(len(sums)):
        for i in range(knots.size):
            sums[block, i] = binned[block, np.uint64(used[np.uint64(first + i)])]
        for i in range(first):
            sums[block, 0] += binned[block, used[i]]
        for i in range(first + knots.size, used.size):
            sums[block, last] += binned[block, used[i]]
    for end, inner, value in (0, min(1, last), lowest), (last, max(last - 1, 0), highest):
        if knots[end] < lowest or knots[end] > highest:
            shrinkage = (value - knots[end]) / (knots[inner] - value)
            for block in range(len(sums) if last else 0):
                moved = min(sums[block, end] * shrinkage, sums[block, inner] / 2)
                sums[block, end] += moved
                sums[block, inner] -= moved
            knots[end] = value
    for block in range(len(sums)):
        for i in range(knots.size):
            masses[i] += sums[block, i]

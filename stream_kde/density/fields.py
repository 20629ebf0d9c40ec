"""What is kept of each field by itself, and the distribution that is made from it.

Each field of a joint series has its own `Bank` of binned sums, so that its marginal is the same as
if it were a series by itself.
"""

from functools import partial
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Indices
from stream_kde.clock.held import Held
from stream_kde.density.circle import Circle
from stream_kde.density.distribution import Distribution
from stream_kde.density.empirical import exact_shares
from stream_kde.density.moments import Moments
from stream_kde.density.pieces import Piece
from stream_kde.density.ridge import Ridge
from stream_kde.sums import levels
from stream_kde.sums.bank import Bank, Blocks
from stream_kde.sums.lattice import Lattice

_MOST_SETPOINTS = 12
_NEGLIGIBLE = 1e-3  # of the time


class Fields(msgspec.Struct):
    banks: list[Bank]  # one for each of several fields; a single field uses the series' own
    moments: list[Moments]  # one for each field; empty if the setting `at` is used
    ridge: Ridge

    @classmethod
    def new(cls, count: int, window: float | None) -> Self:
        banks = [Bank.new(Lattice.new(1), window) for _ in range(count if count > 1 else 0)]
        return cls(banks, [Moments.new()] * count, Ridge.new(count))

    def absorb(self, held: Held, series: Bank) -> None:
        """Add readings to each field's bank and moments. `series` must have them already."""
        for field, moments in enumerate(self.moments):
            own, bank = held, series
            if self.banks:
                own, bank = held.with_values(held.values[:, field : field + 1]), self.banks[field]
                bank.absorb(own)
            self.moments[field] = moments.after(own, bank.blocks["clock"][: bank.closed + 1].copy())

    def marginal(
        self, field: int, series: Bank, blocks: Blocks, observed: float, circle: Circle | None
    ) -> Distribution:
        """One field's distribution. `blocks` are the sums of `series`, the bank of all fields."""
        if self.banks:
            series, blocks = self.banks[field], self.banks[field].by_block()
        knots, hits, sums = _within_readings(series.lattice, blocks.sums)
        masses, step = sums.sum(axis=0), series.lattice.step(0) or 0.0
        if step and _are_setpoints(Piece(knots, sums), step):
            step = 0.0
        atoms = levels.find_atoms(knots, masses, hits, step)
        atoms |= levels.few_levels(hits[~atoms], step)
        exact = partial(exact_shares, knots, hits, step, blocks._replace(sums=sums))
        moments = observed, *self.moments[field].table[0, 1:].tolist()
        return Distribution(
            knots,
            sums,
            atoms,
            step,
            circular=circle,
            exact=exact,
            moments=moments,
            readings=blocks.readings.sum(),
        )


def _are_setpoints(whole: Piece, step: float) -> bool:
    """Whether values that look quantised are really a few setpoints with noise on them.

    A fan that runs near 500, 1,000 or 1,500 rpm seems to have a step of 500. But each "level" has
    several knots, so the values are not rounded, and must not be spread over that step.
    """
    level = whole.level_starts(step).cumsum()  # of each knot
    heavy = np.bincount(level, whole.by_knot) > _NEGLIGIBLE * whole.seconds
    count = np.count_nonzero(heavy)
    return bool(1 < count <= _MOST_SETPOINTS and 2 * count < np.count_nonzero(heavy[level]))


def _within_readings(lattice: Lattice, binned: Floats) -> tuple[Floats, Indices, Floats]:
    """The knots that have any time, the readings that equalled each (its hits), and their sums.

    Binning gives part of an extreme reading's time to a knot beyond it. Such knots are moved in to
    the lowest or highest reading.
    """
    (used,) = binned.sum(axis=0).nonzero()
    # Rounded readings are often -0.0, which adding 0 keeps out of the answers.
    knots = lattice.knots[0].take(used).clip(*lattice.extremes(0)) + 0.0
    hits, sums = lattice.hits[0].take(used), binned.take(used, axis=1)
    if (knots[1:] > knots[:-1]).all():
        return knots, hits, sums
    knots, firsts = np.unique(knots, return_index=True)
    return knots, np.maximum.reduceat(hits, firsts), np.add.reduceat(sums, firsts, axis=1)

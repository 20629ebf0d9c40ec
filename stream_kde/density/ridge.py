"""A second set of joint sums, for fields so closely correlated that the knots would blur them.

Two sensors that agree closely fill only the diagonal of a lattice. So such a field is replaced by
its residual from a regression on the fields before it, as (x, y) by (x, y - x). That is a shear,
which keeps volumes, so a density at a sheared point is the density at the original one.
"""

from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.clock.held import Held
from stream_kde.clock.rows import HUGE
from stream_kde.sums.bank import Bank
from stream_kde.sums.lattice import Lattice

# An axis is sheared if that halves its spread, as it does at a correlation of 0.87.
_WORTH_SHEARING = 0.5
_FEWEST_POINTS = 26
_STEEPEST = 1e30  # beyond which a sheared value could overflow
_SAMPLE = 1024
# The shear is reconsidered each time that the record has grown by this share.
_GROWTH = 0.5


class Ridge(msgspec.Struct):
    """Binned sums of the points `values @ shear`. `bank` is None until some axis is sheared."""

    shear: np.ndarray
    bank: Bank | None = None
    due: float = 0.0  # when the shear is next reconsidered, on the observed clock

    @classmethod
    def new(cls, dimensions: int) -> Self:
        return cls(np.eye(dimensions), due=0.0 if dimensions > 1 else np.inf)

    def follow(self, held: Held, joint: Bank) -> Iterator[Held]:
        """Sum the readings, and yield them in parts for the caller to add to `joint`.

        The axes are checked between parts, when `joint` must hold all the readings so far.
        """
        if self.due == np.inf:
            yield held
            return
        while held.batches:
            if held.clocks[0] >= self.due:
                self._check(held.part(0, 1), joint)
            batches = max(int(held.clocks[held.edges[:-1]].searchsorted(self.due)), 1)
            part, held = held.part(0, batches), held.part(batches, held.batches)
            if self.bank:
                self.bank.absorb(part.with_values(sheared(part.values, self.shear)))
            yield part

    def turn_to(self, shear: Floats, joint: Bank) -> Bank:
        """Adopt a new shear, and rebin onto it the ridge's sums, or `joint`'s if it has none."""
        if self.bank and np.array_equal(shear, self.shear):
            return self.bank
        old, dimensions = self.bank or joint, len(shear)
        bank = Bank.new(Lattice.new(dimensions), float(old.progress["window"][0]))
        if old.clock:
            table, change = old.table(), np.linalg.solve(self.shear, shear)
            cells = np.flatnonzero(table.sum(axis=0))
            points = sheared(by_cell(old.lattice, cells), np.triu(change, 1) + np.eye(dimensions))
            bank.basis, table = rebinned(points, table[:, cells], old.lattice.shape[0])
            bank.blocks, bank.progress = old.blocks.copy(), old.progress.copy()
            bank.set_table(table)
        self.shear, self.bank = shear, bank
        return bank

    def _check(self, batch: Held, joint: Bank) -> None:
        """Shear the axes further if a sample of the sums and of the next batch calls for it."""
        bank, seconds = self.bank or joint, batch.clocks[-1] - batch.clocks[0]
        totals = bank.totals().cumsum()
        self.due = batch.clocks[0] + _GROWTH * max(totals[-1], 4 * seconds)
        share = seconds / (totals[-1] + seconds) if totals[-1] else 1.0
        sample = sheared(batch.values[: int(share * _SAMPLE) + 1], self.shear)
        if totals[-1]:
            cells = totals.searchsorted(np.linspace(0, totals[-1], _SAMPLE + 2)[1:-1])
            sample = np.vstack([sample, by_cell(bank.lattice, cells)])
        change = _best_shear(sample)
        if np.count_nonzero(change) > len(change):
            self.turn_to(self.shear @ change, joint)


def sheared(values: Floats, shear: Floats) -> Floats:
    """values @ shear, with rounding that does not depend on how many rows there are."""
    return np.asarray(sum(values[:, [a]] * row for a, row in enumerate(shear))).clip(-HUGE, HUGE)


def by_cell(lattice: Lattice, cells: Integers) -> Floats:
    """The point at which each of these cells lies, of shape (m, d)."""
    indices = np.array(np.unravel_index(cells, lattice.shape))
    return np.take_along_axis(lattice.knots, indices, axis=1).T


def rebinned(points: Floats, sums: Floats, side: int) -> tuple[Lattice, Floats]:
    """Knots that suit these points, and their sums by (block, point) moved to its cells."""
    clocks = np.append(0, sums.sum(axis=0).cumsum())
    held = Held(points, clocks[:-1], clocks, np.array([0, len(points)]))
    lattice = Lattice.new(points.shape[1], side)
    lattice = lattice.refitted(np.zeros(lattice.size), held)
    placement, _ = lattice.place(held, np.inf, forced=True)
    lattice.hits[:] = lattice.steps[:] = 0  # the points were old knots, not readings
    return lattice, placement.move_rows(sums)


def _best_shear(points: Floats) -> Floats:
    """The shear that replaces each axis by its residual on the earlier ones, if that is narrower.

    The regression uses distinct points without outliers, so that no atom or fault code dominates.
    """
    points = points[np.lexsort(points.T)]
    points = points[np.append(True, (points[1:] != points[:-1]).any(axis=1))]
    low, middle, high = np.quantile(points, [0.05, 0.5, 0.95], axis=0)
    points = points[(np.abs(points - middle) <= 2 * (high - low)).all(axis=1)] - middle
    shear = np.eye(points.shape[1])
    if len(points) < _FEWEST_POINTS:
        return shear
    points -= points.mean(axis=0)
    scales = np.abs(points).max(axis=0) + 1e-300
    for axis in range(1, len(shear)):
        earlier, own = points[:, :axis] / scales[:axis], points[:, axis]
        slopes = np.linalg.lstsq(earlier, own)[0]
        steep = (np.abs(slopes) / _STEEPEST > scales[:axis]).any()
        if not steep and _spread(own - earlier @ slopes) < _WORTH_SHEARING * _spread(own):
            shear[:axis, axis] = -slopes / scales[:axis]
    return shear


def _spread(values: Floats) -> float:
    """The geometric mean gap between quantiles. Unlike a variance, it ignores empty stretches."""
    spans = np.diff(np.quantile(values, np.linspace(0.02, 0.98, 13)))
    return float(np.exp(np.log(spans + spans.mean() / 1000 + 1e-300).mean()))

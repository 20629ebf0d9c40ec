"""Knots on up to three axes, on which readings are binned linearly.

Sums binned this way are kernel sums that fix no kernel: any order and bandwidth is one convolution
away. When the knots stop fitting the data they are chosen again, and the sums move with them.
"""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from stream_kde import kernels
from stream_kde.arrays import Flags, Floats, ShapeError
from stream_kde.clock.held import Held
from stream_kde.sums import binning, knots, levels
from stream_kde.sums.dependence import rank_signals
from stream_kde.sums.placement import Placement
from stream_kde.sums.points import quantiles

KNOTS_PER_AXIS = {1: 640, 2: 80, 3: 40}
_TERMS_PER_AXIS = {1: 32, 2: 12, 3: 8}
# When knots are chosen, the newest batch weighs at least this much beside the record, since it is
# the best guess at what comes next.
_NEWEST_SHARE = 0.25
_LANDMARKS = np.array([0.001, 0.1, 0.5, 0.9, 0.999])
_SMOOTHED_AT_ONCE = 1 << 20


class Lattice(msgspec.Struct, tag=True):
    """Sums are kept by *cell*, which is one knot from each axis. It is their last index."""

    knots: np.ndarray  # (d, side), padded with infinity
    axes: np.ndarray
    voids: np.ndarray  # whether the gap above each knot is too wide to bin in
    hits: np.ndarray  # readings exactly on each knot, up to a few
    blur: np.ndarray  # seconds that readings have spent in each gap since the knots were chosen
    steps: np.ndarray  # of quantisation; 0 for none
    limits: np.ndarray  # the lowest and highest that a value can be

    @classmethod
    def new(
        cls, dimensions: int, side: int | None = None, limits: ArrayLike = (-np.inf, np.inf)
    ) -> Self:
        shape = (dimensions, side or KNOTS_PER_AXIS[dimensions])
        axes = np.zeros(dimensions, binning.AXIS)
        axes["stray"], axes["lowest"], axes["highest"], axes["credit"] = np.nan, np.inf, -np.inf, 1
        return cls(
            knots=np.full(shape, np.inf),
            axes=axes,
            voids=np.zeros(shape, np.bool_),
            hits=np.zeros(shape, np.uint8),
            blur=np.zeros(shape, np.float32),
            steps=np.zeros(dimensions),
            limits=np.array(limits, np.float64),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.knots.shape[1]),) * len(self.knots)

    @property
    def size(self) -> int:
        return int(self.knots.shape[1] ** len(self.knots))

    @property
    def middle(self) -> Floats:
        return np.asarray(self.axes["middle"])

    def axis(self, index: int) -> Floats:
        return self.knots[index, : self.axes["knots"][index]]

    def extremes(self, axis: int) -> tuple[float, float]:
        """The lowest and the highest reading ever."""
        return float(self.axes["lowest"][axis]), float(self.axes["highest"][axis])

    def marginal(self, sums: Floats, axis: int) -> Floats:
        """Sums whose last index is the cell, over the knots of one axis."""
        if (dimensions := len(self.knots)) > 1:
            side, rows = self.knots.shape[1], sums.shape[:-1]
            before, after = side**axis, side ** (dimensions - 1 - axis)
            sums = np.ones(before) @ sums.reshape(*rows, before, -1) if axis else sums
            sums = sums.reshape(*rows, side, after) @ np.ones(after)
        return sums[..., : self.axes["knots"][axis]]

    def marginals(self, sums: Floats) -> list[Floats]:
        return [self.marginal(sums, axis) for axis in range(len(self.knots))]

    def constant(self, totals: Floats, seconds: float) -> bool:
        return bool(np.count_nonzero(totals) == 1)

    def signals(self, sums: Floats, seconds: Floats) -> Floats:
        """The main ways in which blocks differ, for `dependence.measure`."""
        return np.hstack([rank_signals(marginal) for marginal in self.marginals(sums)])

    def atoms(self, totals: Floats, axis: int) -> Flags:
        """Which knots of an axis are point masses."""
        masses, atoms = self.marginal(totals, axis), np.zeros(self.knots.shape[1], np.bool_)
        (used,) = masses.nonzero()
        knots, hits = self.knots[axis, used], self.hits[axis, used]
        atoms[used] = levels.find_atoms(knots, masses[used], hits, self.steps[axis])
        return atoms

    def step(self, axis: int) -> float | None:
        return float(f"{self.steps[axis]:.6g}") or None

    def smooth(self, sums: Floats, order: int, bandwidths: Floats, points: Floats) -> Floats:
        """Σ K_h(point - reading) at points of shape (m, d)."""
        cube = sums.reshape(-1, self.shape[-1])
        smoothed = np.empty((sums.size // self.size, len(points)))
        # In pieces, so that memory does not grow with the number of points times the cells.
        piece = max(_SMOOTHED_AT_ONCE // max(len(cube), self.shape[-1]), 1)
        for start in range(0, len(points), piece):
            *others, last = self.kernel_terms(order, bandwidths, points[start : start + piece].T)
            partial = cube @ last
            for terms in reversed(others):
                partial = (partial.reshape(-1, *terms.shape) * terms).sum(axis=1)
            smoothed[:, start : start + piece] = partial
        return smoothed.reshape(*sums.shape[:-1], -1)

    def kernel_terms(self, order: int, bandwidths: Floats, axes: Iterable[Floats]) -> list[Floats]:
        """For each axis, K_h(value - knot) by (knot, value)."""
        return [
            kernels.terms(order, knots, values, h)
            for values, knots, h in zip(axes, self.knots, bandwidths, strict=True)
        ]

    def place(self, held: Held, memory: float, forced: bool) -> tuple[Placement, int]:
        """Where the readings fall, and how many of the leading batches fit the knots."""
        arrays = self.knots, self.axes, self.voids, self.hits, self.blur
        columns = np.ascontiguousarray(held.values.T)
        cells, shares, batches = binning.place(
            columns, held.extremes, held.clocks, held.edges, arrays, memory, forced
        )
        return Placement(cells, shares, _corners(*self.knots.shape), self.size), batches

    def sums_of(self, readings: Floats) -> Floats:
        """The sums of readings of shape (m, d), each with weight 1. The knots stay as they are."""
        shares, by_axis = np.modf(self._places(readings.T))
        cells = np.ravel_multi_index(tuple(by_axis.astype(np.intp)), self.shape).astype(np.uint32)
        placed = Placement(cells, shares.astype(np.float32), _corners(*self.knots.shape), self.size)
        return np.asarray(placed.move_rows(np.ones((1, len(readings))))[0])

    def refitted(self, totals: Floats, batch: Held) -> "Lattice":
        """Knots that suit both the sums so far and the batch that comes next."""
        weights = batch.clocks[1:] - batch.clocks[:-1] + 1e-300
        weights *= max(1.0, _NEWEST_SHARE * totals.sum() / weights.sum())
        fitted = self._fitted([(self, totals)], batch.values, weights)
        fitted.axes["credit"] = self.axes["credit"]
        return fitted

    def merged(self, totals: Floats, other: "Lattice", other_totals: Floats) -> "Lattice":
        no_readings = np.empty((0, len(self.shape)))
        return self._fitted([(self, totals), (other, other_totals)], no_readings, np.empty(0))

    def carrying(self, old: "Lattice") -> Placement:
        """Where each cell of another lattice falls on this one."""
        return _product(self._places(old.knots), self.knots.shape[1])

    def terms(self, pilot: Floats) -> Placement:
        """The map from the cells to the pilot's terms, which are linear bins on an even grid.

        Values beyond the grid wrap round it, so that a few dozen terms cover any range.
        """
        count, (pitches, middle) = _TERMS_PER_AXIS[len(self.knots)], pilot[..., None]
        places = (self.knots - middle).clip(-1e15 * pitches, 1e15 * pitches) / pitches + count / 2
        return _product((places - count * np.floor(places / count)) * (1 - 1e-9), count + 1)

    def squared_terms(self, totals: Floats, terms: Placement) -> float:
        """The squares of each reading's pilot terms, summed over these totals."""
        return float((totals * (1 - 2 * terms.shares * (1.0 - terms.shares)).prod(axis=0)).sum())

    def _places(self, values: Floats) -> Floats:
        """Values by (axis, item) as fractional knot numbers. Any outside go to the outermost."""
        places = np.empty(values.shape)
        for a, row in enumerate(values):
            own = self.axis(a)[:-1]
            places[a] = np.minimum(np.interp(row, own, np.arange(own.size)), own.size - 1)
        return places

    def _fitted(
        self, sources: Sequence[tuple["Lattice", Floats]], values: Floats, weights: Floats
    ) -> "Lattice":
        side = self.knots.shape[1]
        fitted = Lattice.new(len(self.knots), side, self.limits)
        for a, column in enumerate(values.T):
            # The new readings and then the old knots, as rows of points, masses and hits.
            table = [(column, weights, np.zeros(column.size))]
            for old, totals in sources:
                table.append((own := old.axis(a), old.marginal(totals, a), old.hits[a, : own.size]))
            every, masses, hits = map(np.concatenate, zip(*table, strict=True))
            pooled = knots.pool(every, masses / masses.sum(), hits, every.argsort(), column.size)
            points, shares, old_hits, seen = pooled

            plentiful = column.size > 300 or bool(old_hits.any())
            fitted.steps[a] = step = levels.quantisation_step(points, shares, seen, plentiful)
            chosen, voids = knots.choose(points, shares, step, self.limits, side)
            fitted.knots[a, : chosen.size], fitted.voids[a, : voids.size] = chosen, voids
            nearest = points[:-1].searchsorted(chosen)
            fitted.hits[a, : chosen.size] = old_hits[nearest] * (points[nearest] == chosen)

            first, lower, middle, upper, last = quantiles(points, shares, _LANDMARKS).tolist()
            axis = fitted.axes[a]
            axis["knots"], axis["middle"] = chosen.size, middle
            axis["reach"] = (upper - lower or last - first) / 2
            axis["lowest"] = min(old.extremes(a)[0] for old, _ in sources)
            axis["highest"] = max(old.extremes(a)[1] for old, _ in sources)
        return fitted


def check_axes(dimensions: int) -> None:
    if dimensions not in KNOTS_PER_AXIS:
        raise ShapeError(f"with {dimensions} axes, give the points to estimate at: at=[...]")


def _product(places: Floats, side: int) -> Placement:
    """Where each cell falls on another grid, given the knots' places on it by (axis, knot)."""
    by_axis = places.astype(np.uint32)
    upper = (places - by_axis).astype(np.float32)
    cells, shares = by_axis[0], upper[:1]
    for a in range(1, len(by_axis)):
        shares = np.vstack((shares.repeat(upper.shape[1], axis=1), np.tile(upper[a], cells.size)))
        cells = np.add.outer(cells * np.uint32(side), by_axis[a]).ravel()
    return Placement(cells, shares, _corners(len(by_axis), side), side ** len(by_axis))


@cache
def _corners(dimensions: int, side: int) -> tuple[int, ...]:
    steps = [(0, side**power) for power in reversed(range(dimensions))]
    return tuple(map(sum, itertools.product(*steps)))

"""Exact kernel sums at given points, for any number of axes. Its methods mirror `Lattice`'s."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from stream_kde import kernels
from stream_kde.arrays import Floats, Integers, Singles
from stream_kde.clock.held import Held
from stream_kde.jit import compiled
from stream_kde.sums.pilot import Pilot
from stream_kde.sums.placement import Placement

# Each reading is a term of every sum, so beyond this the work per reading is out of hand.
_TERMS_AT_ONCE = 1 << 22


class Probes(msgspec.Struct, frozen=True, tag=True):
    """For each kernel, a sum at each point and then the sum of their terms' squares.

    A term is ∏ K((point - x)/h) over the axes, not yet divided by the bandwidths.
    """

    points: np.ndarray  # (points, d)
    bandwidths: np.ndarray  # (kernels, d)
    orders: np.ndarray

    @classmethod
    def new(cls, points: Floats, orders: Sequence[int], bandwidths: Floats) -> Self:
        return cls(np.array(points), np.array(bandwidths), np.array(orders, np.int64))

    @property
    def size(self) -> int:
        return self.orders.size * (len(self.points) + 1)

    @property
    def no_terms(self) -> Placement:
        return Placement(np.empty(0, np.uint32), np.empty((0, 0), "f4"), np.empty(0, np.uint32), 0)

    def place(self, held: Held, memory: float, forced: bool) -> tuple[Placement, int]:
        """The terms of one batch only, because they take much room."""
        terms = self._terms_of(held.values[: held.edges[1]])
        cells, offsets = np.zeros(len(terms), np.uint32), np.arange(self.size, dtype=np.uint32)
        return Placement(cells, terms, offsets, self.size), 1

    def sums_of(self, readings: Floats) -> Floats:
        """The sums of readings of shape (m, d), each with weight 1."""
        parts = np.array_split(readings, 1 + len(readings) * self.size // _TERMS_AT_ONCE)
        return np.asarray(sum(self._terms_of(part).sum(axis=0, dtype=np.float64) for part in parts))

    def split(self, sums: Floats) -> tuple[Floats, Floats]:
        """From sums by cell, those by (kernel, point) and the squares by kernel."""
        table = sums.reshape(*sums.shape[:-1], self.orders.size, -1)
        return table[..., :-1], table[..., -1]

    def smooth(self, sums: Floats, order: int, bandwidths: Floats, points: Floats) -> Floats:
        rows = {point: row for row, point in enumerate(map(tuple, self.points.tolist()))}
        try:
            wanted = [rows[tuple(point)] for point in points.tolist()]
        except KeyError as missing:
            raise ValueError(f"{missing} is not one of the points given in `at`") from None
        terms = self.split(sums)[0][..., self._kernel(order, bandwidths), wanted]
        return terms / float(bandwidths.prod())

    def marginals(self, sums: Floats) -> list[Floats]:
        return []

    def constant(self, totals: Floats, seconds: float) -> bool:
        """Whether every reading had the same value, so that its terms have no variance."""
        terms, squares = self.split(totals / seconds)
        return bool(squares.any() and np.allclose((terms**2).sum(axis=1), squares, 1e-5, 0))

    def signals(self, sums: Floats, seconds: Floats, pilot: Pilot) -> Floats:
        """The first two principal components of the kernel's sums at the points."""
        means = sums.sum(axis=0) / seconds.sum()
        kernel = self._kernel(pilot.order, pilot.bandwidths)
        centred = self.split(sums - np.outer(seconds, means))[0][:, kernel]
        left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        variance = self.term_variance(means, self.terms(pilot))
        return np.asarray((left * sizes)[:, :2] / variance**0.5)

    def terms(self, pilot: Pilot) -> Placement:
        """The pilot's own sums at the points."""
        count = len(self.points)
        cells, shares = np.zeros(self.size, np.uint32), np.zeros((self.size, 1), np.float32)
        start = self._kernel(pilot.order, pilot.bandwidths) * (count + 1)
        cells[start : start + count], shares[start : start + count] = np.arange(count), 1
        return Placement(cells, shares, np.zeros(1, np.uint32), count)

    def term_variance(self, means: Floats, terms: Placement) -> float:
        cells = np.flatnonzero(terms.shares)
        return max(float(means[cells[-1] + 1] - means[cells] @ means[cells]), 1e-12)

    def _terms_of(self, readings: Floats) -> Singles:
        """By (reading, cell)."""
        polynomials = np.zeros((self.orders.size, kernels.MAX_ORDER // 2 + 2))
        for row, order in zip(polynomials, self.orders.tolist(), strict=True):
            row[: (order + 1) // 2 + 2] = kernels.coefficients(order)
        terms = _terms(readings.copy(), self.points, self.bandwidths, self.orders, polynomials)
        return terms.reshape(-1, self.size)

    def _kernel(self, order: int, bandwidths: Floats) -> int:
        """The index of a kernel. An odd order shares that of the even one above it."""
        same = (self.orders + 1) // 2 == (order + 1) // 2
        return int(np.flatnonzero(same & (self.bandwidths == bandwidths).all(axis=1))[0])


@compiled
def _terms(
    values: Floats, points: Floats, bandwidths: Floats, orders: Integers, polynomials: Floats
) -> Singles:
    terms = np.zeros((len(values), orders.size, len(points) + 1), np.float32)
    for i in range(len(values)):
        for kernel in range(orders.size):
            degree = (orders[kernel] + 1) // 2 + 1
            for point in range(len(points)):
                term = 1.0
                for axis in range(values.shape[1]):
                    square = (
                        (points[point, axis] - values[i, axis]) / bandwidths[kernel, axis]
                    ) ** 2
                    if square >= 1:
                        term = 0.0
                        break
                    factor = polynomials[kernel, degree]
                    for power in range(degree - 1, -1, -1):
                        factor = factor * square + polynomials[kernel, power]
                    term *= factor
                terms[i, kernel, point] = term
                terms[i, kernel, -1] += term * term
    return terms

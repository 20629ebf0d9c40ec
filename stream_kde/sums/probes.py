"""Exact kernel sums at given points, for any number of axes. Its methods mirror `Lattice`'s."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from stream_kde import kernels
from stream_kde.arrays import Floats, Singles
from stream_kde.clock.held import Held
from stream_kde.jit import compiled
from stream_kde.sums.placement import Placement

# Each reading is a term of every sum. At most this many terms are held in memory.
_TERMS_AT_ONCE = 1 << 22
# The index of a middling kernel of `measured.risk`: order 2, and a quarter of the readings' width.
_USUAL_KERNEL = 2


class Probes(msgspec.Struct, frozen=True, tag=True):
    """Kernel sums at fixed points. Each kernel has a cell for each point, and one for Σ term².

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
    def middle(self) -> Floats:
        return np.asarray(self.points[0])

    def place(self, held: Held, memory: float, forced: bool) -> tuple[Placement, int]:
        """Each reading's kernel terms, for the first batch only, since they take much memory."""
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
        # An odd order shares the kernel of the even one above it.
        same = ((self.orders + 1) // 2 == (order + 1) // 2) & (self.bandwidths == bandwidths).all(1)
        return self.split(sums)[0][..., same.argmax(), wanted] / float(bandwidths.prod())

    def marginals(self, sums: Floats) -> list[Floats]:
        return []

    def constant(self, totals: Floats, seconds: float) -> bool:
        """Whether every reading had the same value, so that its terms have no variance."""
        terms, squares = self.split(totals / seconds)
        return bool(squares.any() and np.allclose((terms**2).sum(axis=1), squares, 1e-5, 0))

    def signals(self, sums: Floats, seconds: Floats) -> Floats:
        """The two main ways in which blocks differ, for `dependence.measure`.

        They are the principal components of one kernel's sums, in standard deviations of a reading.
        """
        terms, squares = (part[:, _USUAL_KERNEL] for part in self.split(sums))
        mean = terms.sum(axis=0) / seconds.sum()
        left, sizes, _ = np.linalg.svd(terms - np.outer(seconds, mean), full_matrices=False)
        variance = max(squares.sum() / seconds.sum() - mean @ mean, 1e-12)
        return np.asarray((left * sizes)[:, :2] / variance**0.5)

    def terms(self, pilot: Floats) -> Placement:
        """The map to the pilot's terms: it picks out the sums of the kernel nearest in width."""
        pitches = [kernels.pitch(order) for order in self.orders.tolist()] * self.bandwidths[:, 0]
        count, nearest = len(self.points), abs(np.log(pitches / pilot[0, 0])).argmin()
        kernel, point = np.divmod(np.arange(self.size, dtype=np.uint32), count + 1)
        shares = ((kernel == nearest) & (point < count)).astype(np.float32)
        return Placement(point % count, shares[:, None], np.zeros(1, np.uint32), count)

    def squared_terms(self, totals: Floats, terms: Placement) -> float:
        return float(totals[np.flatnonzero(terms.shares)[-1] + 1])

    def _terms_of(self, readings: Floats) -> Singles:
        """By (reading, cell)."""
        powers = np.array([kernels.polynomial(order) for order in self.orders.tolist()])
        terms = _terms(readings.copy(), self.points, self.bandwidths, powers)
        return terms.reshape(-1, self.size)


@compiled
def _terms(values: Floats, points: Floats, bandwidths: Floats, powers: Floats) -> Singles:
    terms = np.zeros((len(values), len(powers), len(points) + 1), np.float32)
    for kernel in range(len(powers)):
        own, widths = powers[kernel], bandwidths[kernel]
        for i in range(len(values)):
            for point in range(len(points)):
                term = 1.0
                for axis in range(values.shape[1]):
                    u = (points[point, axis] - values[i, axis]) / widths[axis]
                    term *= kernels.evaluate(own, u) if term and abs(u) < 1 else 0.0
                terms[i, kernel, point] = term
                terms[i, kernel, -1] += term * term
    return terms

"""Kernel estimates from every reading: at given points, or over several axes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from stream_kde import kernels
from stream_kde.arrays import Floats
from stream_kde.density.ridge import sheared
from stream_kde.density.spread import deviations
from stream_kde.sums.bank import Basis, Blocks
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.points import closed_up, width

_MASS_POINTS = 64  # on each axis, to integrate an estimate
# Bands surround a kernel this much narrower, whose bias is small beside its noise.
_UNDERSMOOTHING = 0.8
# On a grid, a narrow peak is widened to a bandwidth of this many grid spacings (pitches).
_FINEST_ON_A_GRID = 1.8

# A kernel's order, the candidate bandwidths by (candidate, axis), and the chosen one's index.
Kernel = tuple[int, Floats, int]


class Smoother:
    """The density of the `blocks`' sums over their seconds. Points have shape (m, d)."""

    def __init__(self, basis: Basis, blocks: Blocks, kernel: Kernel) -> None:
        self._basis, self._blocks, (self._order, ladder, rung) = basis, blocks, kernel
        self._shares = blocks.sums.sum(axis=0) / blocks.seconds.sum()
        narrower = np.searchsorted(ladder[:, 0], _UNDERSMOOTHING * ladder[rung, 0], "right")
        self._bandwidths, self._narrower = ladder[rung], ladder[max(narrower - 1, 0)]

    def pdf(self, points: Floats) -> Floats:
        return self._smooth(self._shares, self._order, self._bandwidths, points).clip(0)

    def band(self, points: Floats, errors: float) -> Floats:
        sums = self._smooth(self._blocks.sums, self._order, self._narrower, points)
        return student_band(sums.T, self._blocks.seconds, errors)

    def _smooth(self, sums: Floats, order: int, bandwidths: Floats, points: Floats) -> Floats:
        return self._basis.smooth(sums, order, bandwidths, points)


class Surface(Smoother):
    """An estimate on a lattice whose axes are sheared. It is 0 beyond `limits`, of shape (2, d)."""

    def __init__(
        self, lattice: Lattice, blocks: Blocks, kernel: Kernel, shear: Floats, limits: Floats
    ) -> None:
        super().__init__(lattice, blocks, kernel)
        self._lattice, self._shear, self._limits = lattice, shear, limits
        self._masses = lattice.marginals(self._shares)

    def on_grid(self, axes: Sequence[Floats], pitches: Floats) -> Floats:
        """The density on a grid with these pitches. A peak too narrow for it is widened to show."""
        order, bandwidths = self._order, self._bandwidths
        finest = _FINEST_ON_A_GRID * (pitches[:, None] * np.abs(self._shear)).max(axis=0)
        widths = [width(self._lattice.axis(a), masses) for a, masses in enumerate(self._masses)]
        if (narrow := widths < finest).any():
            alike = bandwidths * kernels.squared_norm(2) / kernels.squared_norm(order)
            order, bandwidths = 2, np.maximum(alike, finest * narrow)
        if np.count_nonzero(self._shear) > len(axes):
            mesh = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
            heights = self._smooth(self._shares, order, bandwidths, mesh.reshape(-1, len(axes)))
            return heights.reshape(mesh.shape[:-1]).clip(0)
        heights = self._tabulated(axes, order, bandwidths).clip(0) / self._kept
        for values, low, high in zip(np.ix_(*axes), *self._limits, strict=True):
            heights *= (values >= low) & (values <= high)
        return np.asarray(heights)

    def _smooth(self, sums: Floats, order: int, bandwidths: Floats, points: Floats) -> Floats:
        inside = points.clip(*self._limits)
        near, own = (inside == points).all(axis=1), sheared(inside, self._shear)
        # Few points are within the kernel's reach of a thin ridge, so the others are skipped.
        bandwidths = self._by_knot(order, bandwidths)
        for a, reach in enumerate(bandwidths.max(axis=1)):
            knots = self._lattice.axis(a)[self._masses[a] > 0]
            near &= (own[:, a] > knots[0] - reach) & (own[:, a] < knots[-1] + reach)
        heights = np.zeros((*sums.shape[:-1], len(points)))
        heights[..., near] = super()._smooth(sums, order, bandwidths, own[near])
        return heights / self._kept

    def _tabulated(self, axes: Sequence[Floats], order: int, bandwidths: Floats) -> Floats:
        """The density on a grid along the lattice's axes, where the product kernel is separable."""
        values: Floats = self._shares.reshape(self._lattice.shape)
        for terms in self._lattice.kernel_terms(order, self._by_knot(order, bandwidths), axes):
            values = np.tensordot(values, terms, (0, 0))
        return values

    def _by_knot(self, order: int, bandwidths: Floats) -> Floats:
        """Bandwidths by (axis, knot, 1), widened where gaps between knots would show as ripple."""
        gaps = np.zeros(self._lattice.knots.shape) + self._lattice.steps[:, None]
        for a, row in enumerate(gaps):
            between = np.diff(self._lattice.axis(a))
            row[1 : between.size] = np.minimum(between[:-1], between[1:]).clip(row[0])
        return np.asarray(np.maximum(bandwidths[:, None], (order + 3) / 4 * gaps))[..., None]

    @cached_property
    def _kept(self) -> float:
        """The mass left once negative lobes and all beyond the limits are cut, to rescale by."""
        axes, inside, total = [], [], self._shares.sum()
        for a, (bandwidth, masses) in enumerate(zip(self._bandwidths, self._masses, strict=True)):
            # Spread points evenly over the stretches that have mass, and skip the gaps between.
            knots = self._lattice.axis(a)[masses > 1e-4 * masses.sum()]
            places = closed_up(knots, 2 * bandwidth)
            even, cell = np.linspace(-bandwidth, places[-1] + bandwidth, _MASS_POINTS, retstep=True)
            nearest = ((places[1:] + places[:-1]) / 2).searchsorted(even)
            axes.append(values := knots[nearest] + (even - places[nearest]))
            margin = np.minimum(values - self._limits[0, a], self._limits[1, a] - values)
            # The limits do not bound a sheared axis, which holds a field's residual.
            is_sheared, cell = np.count_nonzero(self._shear[:, a]) > 1, min(cell, bandwidth)
            inside.append((margin / cell + 0.5).clip(is_sheared, 1))
            total /= cell
        heights = self._tabulated(axes, self._order, self._bandwidths)
        kept = heights.clip(0)
        for shares in reversed(inside):
            kept = kept @ shares
        return max(float(1 - (heights.sum() - kept) / total), 0.1)


def student_band(sums: Floats, seconds: Floats, errors: float) -> Floats:
    """Lower and upper limits for the mean per second of each row of sums by (point, block)."""
    reach = errors * np.hypot.reduce(deviations(sums, seconds), axis=1, initial=0)
    return np.asarray(sums.sum(axis=1) / seconds.sum() + [[-1], [1]] * reach)


def as_rows(xs: ArrayLike, dimensions: int) -> tuple[Floats, tuple[int, ...]]:
    """Points as a user gives them, in shape (m, d), and the shape of an answer for each."""
    points = np.asarray(xs, dtype=np.float64)
    if dimensions > 1 and points.shape[-1:] != (dimensions,):
        raise ValueError(f"points must have shape (m, {dimensions}), not {points.shape}")
    return points.reshape(-1, dimensions), points.shape[: -1 if dimensions > 1 else None]

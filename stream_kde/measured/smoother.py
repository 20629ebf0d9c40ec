"""A kernel estimate over several axes or at given points, from every reading."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike

from stream_kde import kernels
from stream_kde.arrays import Flags, Floats
from stream_kde.density.ridge import binned, gaps_of, sheared
from stream_kde.density.spread import deviations
from stream_kde.measured import risk
from stream_kde.measured.calibration import Calibration
from stream_kde.measured.kernel_choice import ORDERS
from stream_kde.sums.bank import Basis, Blocks
from stream_kde.sums.dependence import standard_errors
from stream_kde.sums.lattice import Lattice
from stream_kde.sums.points import closed_up, width

_MASS_POINTS = 64
# Bands surround a kernel this much narrower, whose bias is small beside its noise.
_UNDERSMOOTHING = 0.8
# A grid shows nothing narrower than this many of its pitches.
_FINEST_ON_A_GRID = 1.8


class Smoother:
    """An estimate with the kernel of this order and `ladder[rung]`. Points have shape (m, d)."""

    def __init__(self, basis: Basis, blocks: Blocks, order: int, ladder: Floats, rung: int) -> None:
        self.basis, self.blocks, self.order = basis, blocks, order
        self.shares = blocks.sums.sum(axis=0) / blocks.seconds.sum()
        narrower = np.searchsorted(ladder[:, 0], _UNDERSMOOTHING * ladder[rung, 0], "right")
        self.bandwidths, self.narrower = ladder[rung], ladder[max(narrower - 1, 0)]

    @classmethod
    def calibrated(cls, calibration: Calibration) -> Self:
        order, rung = calibration.choice.for_record
        ladder = calibration.choice.bandwidths[ORDERS.index(order)]
        return cls(calibration.bank.basis, calibration.blocks, order, ladder, rung)

    @classmethod
    def fitted(cls, points: Floats, blocks: Blocks, steps: Floats, side: int) -> Self:
        """Bin points on new knots, and take the kernel of least risk. `blocks` is by point."""
        lattice, placement = binned(points, blocks.sums.sum(axis=0), side)
        blocks = blocks._replace(sums=placement.move_rows(blocks.sums).astype(np.float64, "C"))
        lattice.steps[:] = steps
        found = risk.candidates(lattice, blocks, blocks.sums.sum(axis=0), None)
        # Too few blocks can show less variance than independent readings would have.
        variance = np.maximum(
            found.long_run / blocks.seconds.sum(), found.variance / max(blocks.readings.sum(), 1)
        )
        order, rung = np.unravel_index((found.bias + variance).argmin(), variance.shape)
        return cls(lattice, blocks, ORDERS[order], found.bandwidths[order], int(rung))

    def pdf(self, points: Floats) -> Floats:
        return self.basis.smooth(self.shares, self.order, self.bandwidths, points).clip(0)

    def band(self, points: Floats, level: float, bandwidths: Floats) -> Floats:
        """Student's interval from the spread between blocks, of shape (2, m)."""
        sums, seconds, _ = self.blocks
        smoothed = self.basis.smooth(sums, self.order, bandwidths, points).T
        error = np.hypot.reduce(deviations(smoothed, seconds), axis=1, initial=0)
        reach = standard_errors(sums, level) * error
        return np.asarray(smoothed.sum(axis=1) / seconds.sum() + [[-1], [1]] * reach)


class Surface:
    """A density of mass 1 within `limits` (2, d), from a smoother along sheared axes."""

    def __init__(self, smoother: Smoother, shear: Floats, limits: Floats) -> None:
        self._smoother, self._shear, self._limits = smoother, shear, limits
        self._lattice = cast(Lattice, smoother.basis)
        self._masses = self._lattice.marginals(smoother.shares)

    def pdf(self, points: Floats) -> Floats:
        return self._heights(points, self._smoother.order, self._smoother.bandwidths)

    def band(self, points: Floats, level: float) -> Floats:
        inside = sheared(points.clip(*self._limits), self._shear)
        narrower = self._by_knot(self._smoother.order, self._smoother.narrower)
        return np.where(self._inside(points), self._smoother.band(inside, level, narrower), 0)

    def on_axes(self, axes: Sequence[Floats], pitches: Floats) -> Floats:
        """The density on a grid with these pitches. A peak too narrow for it is widened to show."""
        order, bandwidths = self._smoother.order, self._smoother.bandwidths
        finest = _FINEST_ON_A_GRID * (pitches[:, None] * np.abs(self._shear)).max(axis=0)
        widths = [width(self._lattice.axis(a), masses) for a, masses in enumerate(self._masses)]
        if (narrow := widths < finest).any():
            alike = bandwidths * kernels.squared_norm(2) / kernels.squared_norm(order)
            order, bandwidths = 2, np.maximum(alike, finest * narrow)
        if np.count_nonzero(self._shear) > len(axes):
            mesh = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
            points = mesh.reshape(-1, len(axes))
            return self._heights(points, order, bandwidths).reshape(mesh.shape[:-1])
        heights = self._tabulated(axes, order, bandwidths).clip(0)
        for values, low, high in zip(np.ix_(*axes), *self._limits, strict=True):
            heights *= (values >= low) & (values <= high)
        return np.asarray(heights / self._mass)

    def _heights(self, points: Floats, order: int, bandwidths: Floats) -> Floats:
        near, own = self._inside(points), sheared(points.clip(*self._limits), self._shear)
        # Few points are within the kernel's reach of a thin ridge.
        bandwidths = self._by_knot(order, bandwidths)
        for knots, values, reach in zip(self._knots(0), own.T, bandwidths.max(axis=1), strict=True):
            near &= (values > knots[0] - reach) & (values < knots[-1] + reach)
        heights = np.zeros(len(points))
        heights[near] = self._lattice.smooth(self._smoother.shares, order, bandwidths, own[near])
        return np.asarray(heights.clip(0) / self._mass)

    def _by_knot(self, order: int, bandwidths: Floats) -> Floats:
        """Bandwidths by (axis, knot), widened where the gaps between knots would show as ripple."""
        gaps = np.maximum(gaps_of(self._lattice), self._lattice.steps[:, None])
        return np.asarray(np.maximum(bandwidths[:, None], (order + 3) / 4 * gaps))[..., None]

    def _inside(self, points: Floats) -> Flags:
        return np.asarray(((points >= self._limits[0]) & (points <= self._limits[1])).all(axis=-1))

    def _knots(self, least: float) -> list[Floats]:
        return [self._lattice.axis(a)[masses > least] for a, masses in enumerate(self._masses)]

    @cached_property
    def _mass(self) -> float:
        """The estimate's integral once its dips below 0, and all beyond the limits, are cut off."""
        axes, cells, bandwidths = [], [], self._smoother.bandwidths
        for knots, bandwidth in zip(self._knots(1e-4), bandwidths, strict=True):
            # Spread points evenly over the stretches that have mass, and skip the gaps between.
            places = closed_up(knots, 2 * bandwidth)
            even, cell = np.linspace(-bandwidth, places[-1] + bandwidth, _MASS_POINTS, retstep=True)
            nearest = ((places[1:] + places[:-1]) / 2).searchsorted(even)
            axes.append(knots[nearest] + (even - places[nearest]))
            cells.append(min(cell, bandwidth))
        heights = self._tabulated(axes, self._smoother.order, bandwidths)
        shares = []
        for column, low, high, cell in zip(
            np.linalg.inv(self._shear).T, *self._limits, cells, strict=True
        ):
            # A field that is not sheared varies along one axis alone, and so costs little.
            field = sum(
                x * weight for x, weight in zip(np.ix_(*axes), column, strict=True) if weight
            )
            shares.append((np.minimum(field - low, high - field) / cell + 0.5).clip(0, 1))
        lost = heights.sum() - np.vdot(heights.clip(0), reduce(np.multiply, shares))
        return max(float(1 - lost * np.prod(cells)), 0.1)

    def _tabulated(self, axes: Sequence[Floats], order: int, bandwidths: Floats) -> Floats:
        values: Floats = self._smoother.shares.reshape(self._lattice.shape)
        for terms in self._lattice.kernel_terms(order, self._by_knot(order, bandwidths), axes):
            values = np.tensordot(values, terms, (0, 0))
        return values


def as_rows(xs: ArrayLike, dimensions: int) -> tuple[Floats, tuple[int, ...]]:
    """Points as a user gives them, in shape (m, d), and the shape of an answer for each."""
    points = np.asarray(xs, dtype=np.float64)
    if dimensions > 1 and points.shape[-1:] != (dimensions,):
        raise ValueError(f"points must have shape (m, {dimensions}), not {points.shape}")
    return points.reshape(-1, dimensions), points.shape[: -1 if dimensions > 1 else None]

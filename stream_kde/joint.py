"""The density of several axes together, or at given points: a product kernel on every reading."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Floats
from stream_kde.calibration import Calibration
from stream_kde.cells import KernelEstimate
from stream_kde.lattice import Lattice
from stream_kde.points import quantiles


class JointDensity:
    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._kernel = KernelEstimate(calibration, *calibration.choice.for_record)
        self._shares = calibration.totals / calibration.blocks.seconds.sum()

    def pdf(self, xs: ArrayLike) -> Floats:
        return np.maximum(self._kernel.at(self._shares, xs), 0) / self._mass

    def band(self, xs: ArrayLike, level: float) -> tuple[Floats, Floats]:
        """Student's interval from the blocks, widened by the change under a narrower kernel."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level}")
        calibration, kernel = self._calibration, self._kernel
        seconds = calibration.blocks.seconds
        narrower = np.searchsorted(
            calibration.choice.bandwidths[0, :, 0], 0.8 * kernel.bandwidths[0], "right"
        )
        kernel = KernelEstimate(calibration, kernel.order, max(int(narrower) - 1, 0))
        sums = np.moveaxis(kernel.at(calibration.blocks.sums, xs), 0, -1)
        mean, freedom = sums.sum(axis=-1) / seconds.sum(), max(seconds.size - 1, 1)
        variance = (sums / seconds - mean[..., None]) ** 2 @ seconds / (freedom * seconds.sum())
        reach = stdtrit(freedom, (1 + level) / 2) * np.sqrt(variance * calibration.shortfall)
        pdf = self.pdf(xs)
        return np.clip(mean - reach, 0, pdf), np.maximum(mean + reach, pdf)

    def grid(self, points: int) -> tuple[tuple[Floats, ...], Floats]:
        axes, values = self._on_grid(points)
        return axes, np.maximum(values, 0) / self._mass

    @cached_property
    def _mass(self) -> float:
        """What the estimate would integrate to, once its dips below zero are cut off."""
        if not isinstance(self._calibration.bank.basis, Lattice):
            return 1.0
        axes, values = self._on_grid(48)
        return float(1 - np.minimum(values, 0).sum() * np.prod([x[1] - x[0] for x in axes]))

    def _on_grid(self, points: int) -> tuple[tuple[Floats, ...], Floats]:
        basis, kernel = self._calibration.bank.basis, self._kernel
        if not isinstance(basis, Lattice):
            raise ValueError("this estimate exists only at the points given in `at`")
        axes = []
        for a, bandwidth in enumerate(kernel.bandwidths):
            masses = basis.marginal(self._shares, a)
            low, high = quantiles(basis.axis(a), masses, [0.003, 0.997])
            axes.append(np.linspace(low - bandwidth / 2, high + bandwidth / 2, points))
        values = self._shares.reshape(basis.shape)
        for terms in basis.kernel_terms(kernel.order, kernel.bandwidths, axes):
            values = np.tensordot(values, terms, (0, 0))
        return tuple(axes), values

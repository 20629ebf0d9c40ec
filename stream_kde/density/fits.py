"""Fits of one grid at a ladder of bandwidths, and the choice among them.

A fit maximises the likelihood less a penalty on the third derivative of the log density
(Silverman, Annals of Statistics 10, 1982). That acts as a kernel of order six which widens where
readings are scarce. It is never negative, needs no correction at an edge, and shrinks toward
the shapes that cost nothing: normal, exponential and uniform.

A fit's *risk* is its squared error on readings that it has not seen. That is estimated as its error
on the record itself (the *loss*), plus what leaving out a block at a time would add (*optimism*).
"""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density import newton, penalty
from stream_kde.density.grid import NODES, Grid
from stream_kde.jit import compiled

# Each fit's equivalent kernel width, in grid cells. All are widened below _MANY_READINGS.
_BANDWIDTHS = np.geomspace(1.5, 18, 10)
_MANY_READINGS = 1000
# The weight of the optimism in the risk; 1 is unbiased. Cross-validation sometimes undersmooths
# badly, so the density uses more. Bands use less, so that their bias is small beside the noise.
_CAUTION, _BAND_CAUTION = 1.8, 0.8
# A simultaneous band must also cover kinks, where bias is largest, so it goes two bandwidths lower.
_RUNGS_FOR_KINKS = 2
# Fits are averaged with weights exp(-(risk - least risk) / (this × the best fit's optimism)).
_TEMPERATURE = 0.06
# How far a fit's cdf may be from the readings' at the median, on a short record and on a long one.
_CDF_TOLERANCE = (0.003, 0.025)
_LONG_RECORD = 100  # independent readings
# Multiplying the cells' masses by this matrix gives the cdf at seven evenly spaced nodes.
_BELOW_CUTS = 1.0 * (np.arange(NODES) < np.arange(1, 8)[:, None] * NODES / 8)
# A fit that misses a narrow feature is made again with less penalty there, at most so many times.
_ATTEMPTS = 4


class _Ladder(NamedTuple):
    """A fit for each bandwidth, from the narrowest to the last whose cdf is within `_tolerance`."""

    fits: Floats  # the mass in each cell
    factors: Floats  # the LDLᵀ factors of each fit's Hessian
    losses: Floats
    optimism: Floats

    def weights(self, caution: float) -> Floats:
        """Weights that add up to 1, and favour the fits whose risk is near the least."""
        risks = self.losses + caution * self.optimism
        best = risks.argmin()
        weights = np.exp((risks[best] - risks) / (_TEMPERATURE * max(self.optimism[best], 1e-15)))
        return np.asarray(weights / weights.sum())


class PenalisedFit:
    """A density of mass 1, with `heights` at the grid's nodes."""

    def __init__(self, grid: Grid) -> None:
        bandwidths = _BANDWIDTHS * max(_MANY_READINGS / grid.readings, 1) ** 0.15
        (rows, profiles), tolerance = penalty.lay_penalty(grid.nodes), _tolerance(grid)
        self._grid, self._ladders = (
            grid,
            [
                _Ladder(
                    *_fit_each_bandwidth(
                        bandwidths, rows, profile, grid.widths, grid.mass, grid.noise, tolerance
                    )
                )
                for profile in profiles
            ],
        )
        # Each penalty profile makes its own noisy choice of bandwidth, and their mean does better.
        fits = sum(ladder.weights(_CAUTION) @ ladder.fits for ladder in self._ladders)
        self.heights: Floats = fits / (len(profiles) * grid.widths)

    def rough(self, simultaneous: bool) -> tuple[Floats, Floats]:
        """The undersmoothed heights that a band surrounds, and the variance of their logarithm."""
        ladder = self._ladders[0]
        weights = ladder.weights(_BAND_CAUTION)
        rungs = np.maximum(np.arange(weights.size) - _RUNGS_FOR_KINKS * simultaneous, 0)
        # An average of fits has no Hessian, so use that of the single fit with the nearest
        # variance.
        alike = np.abs(ladder.optimism - weights @ ladder.optimism[rungs]).argmin()
        errors = newton.errors_of(ladder.factors[alike], self._grid.noise)
        return weights @ ladder.fits[rungs] / self._grid.widths, np.vecdot(errors, errors)


def _tolerance(grid: Grid) -> Floats:
    """How far a fit's cdf may be from the readings' after each cell. It is less in the tails.

    A drifting record has so much variance that cross-validation would accept almost any smooth
    curve, but users want to see where the time was spent. So the fewer independent readings a
    record is worth, the more closely the fit must follow it.
    """
    below, errors = _BELOW_CUTS @ grid.mass, _BELOW_CUTS @ grid.noise[:, :-1]
    independent = abs(below @ (1 - below)) / (np.vdot(errors, errors) + 1e-20)
    short, long = _CDF_TOLERANCE
    tolerance = short + (long - short) * min(independent / _LONG_RECORD, 1.0) ** 2
    # Independent readings' own cdf is ragged by this much, and smoothing must be free to remove it.
    tolerance += 0.7 * min(independent / grid.readings, 1.0) / grid.readings**0.5
    cdf = grid.mass.cumsum()
    return np.asarray(tolerance * (2 * np.sqrt(np.abs(cdf * (1 - cdf))) + 0.1) + 3 / grid.readings)


@compiled
def _fit_each_bandwidth(
    bandwidths: Floats,
    rows: Floats,
    profile: Floats,
    widths: Floats,
    mass: Floats,
    noise: Floats,
    tolerance: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The arrays of a `_Ladder`. Each fit is one Newton step from the one before."""
    size, rungs = mass.size, bandwidths.size
    fits, factors = np.empty((rungs, size)), np.empty((rungs, size, 4))
    losses, optimism, easing = np.empty(rungs), np.empty(rungs), np.empty(profile.size)
    fit, logs, variance = penalty.moving_average(mass, 0.5), np.empty(size), np.empty(size)
    for i in range(size):
        fit[i], squares = fit[i] + 1000 * newton.TRACE, 0.0
        for k in range(noise.shape[1]):
            squares += noise[i, k] * noise[i, k]
        logs[i], variance[i] = np.log(fit[i] / widths[i]), squares
    # The first fit has no earlier one to adapt to, so its weights are even.
    weights = np.empty(profile.size)
    for j in range(profile.size):
        weights[j], easing[j] = bandwidths[0] ** 6.0 / size, 1.0
    for rung in range(rungs):
        for _ in range(_ATTEMPTS):
            if rung:
                weights = penalty.weigh(bandwidths[rung], rows, profile, easing, logs, fit)
            newton.newton_step(logs, fit, widths, mass, rows, weights, factors[rung])
            if not penalty.relax(easing, fit, mass, variance):
                break
        total = loss = drift = stray = 0.0
        for i in range(size):
            total += fit[i]
        for i in range(size):
            fits[rung, i] = fit[i] * (1 / total)
            miss = fits[rung, i] - mass[i]
            loss, drift = loss + miss * miss / 2, drift + miss
            stray = max(stray, abs(drift) / tolerance[i])
        if rung and (stray > 1 or np.isnan(loss)):
            return fits[:rung], factors[:rung], losses[:rung], optimism[:rung]
        losses[rung], optimism[rung] = loss, newton.optimism(factors[rung], noise, fits[rung])
    return fits, factors, losses, optimism

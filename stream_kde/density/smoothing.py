"""The smooth density of one piece: the average of the fits whose risk is near the least.

A fit's risk is its squared error on readings that it has not seen. That is estimated as its error
on the record itself (the loss), plus what leaving out a block at a time would add (the optimism).
"""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.fits import Path, errors_of, fit_paths
from stream_kde.density.grid import NODES, lay_grid
from stream_kde.density.penalty import moving_average
from stream_kde.density.pieces import FINEST_GAP, Piece
from stream_kde.density.spread import centre, replicates

# The width of the kernel that each fit resembles, in cells. Fewer readings than so many widen all.
BANDWIDTHS = np.geomspace(1.8, 21.5, 10)
MANY_READINGS = 1000
# The weight of the optimism in the risk; 1 is unbiased. Cross-validation now and then undersmooths
# at great cost, so the density leans smooth. Bands lean rough, so that bias is small beside noise.
VARIANCE_WEIGHT = 1.8
BAND_VARIANCE_WEIGHT = 0.8
# A simultaneous band must hold at a kink too, where bias is largest, so its fits are rougher still.
RUNGS_FOR_KINKS = 2
# A fit's weight falls by e each time that its risk exceeds the least by this share of the optimism.
TEMPERATURE = 0.08
# How far a fit's cdf may be from the readings' at the median, on a short record and on a long one.
CDF_TOLERANCE = (0.003, 0.03)
LONG_RECORD = 100  # effective readings
# A knot's excess over its neighbours shows only about half of the ripple that binning leaves.
RIPPLE_MARGIN = 1.75


class PenalisedFit:
    """A density of mass 1 for a piece of two or more knots: `heights` at `nodes`.

    The piece holds each reading `turns` times: twice, where a circle was unrolled.
    """

    def __init__(self, piece: Piece, step: float, turns: int) -> None:
        # A lower bound: each block that has time at a knot took a reading there, or next to it.
        readings, seconds = piece.seconds.visits, replicates(piece.seconds)
        offsets, self._widths, noise = lay_grid(piece.knots, seconds, step, readings)
        self.nodes: Floats = np.minimum(piece.knots[0] + offsets, piece.knots[-1])
        held, mass, span = noise.sum(axis=0)[:-1], np.empty(NODES), offsets[-1]
        centre(noise, held, mass)
        tolerance = _tolerance(mass, noise[:, :-1], readings, turns)
        # All blocks share their knots, so their spread does not show the ripple that binning
        # leaves. Unless it counts as noise, the fit takes it for detail.
        excess = noise[:, -1]
        excess -= moving_average(excess, 6.0)
        excess *= RIPPLE_MARGIN / held.sum()
        ladder = BANDWIDTHS * max(MANY_READINGS / readings, 1) ** 0.25
        paths = list(fit_paths(offsets / span, self._widths / span, mass, noise, tolerance, ladder))
        self._path, self._noise = paths[0], noise
        # Each path's choice of bandwidth is noisy, so their mean is nearer the truth than either.
        fits = [_weights(path, VARIANCE_WEIGHT) @ path.fits for path in paths]
        self.heights: Floats = sum(fits) / (len(fits) * self._widths)

    def uncertainty(self, simultaneous: bool) -> tuple[Floats, Floats]:
        """The undersmoothed heights that a band surrounds, and the variance of their logarithm."""
        weights = self._band_weights(simultaneous)
        errors = self._errors(weights)
        return weights @ self._path.fits / self._widths, np.vecdot(errors, errors)

    def tube_length(self) -> float:
        """How far the direction of those heights' error turns, in radians (Hotelling, 1939)."""
        errors = self._errors(self._band_weights(True))
        directions = errors / (np.linalg.norm(errors, axis=1, keepdims=True) + 1e-300)
        return float(np.arccos(np.vecdot(directions[1:], directions[:-1]).clip(-1, 1)).sum())

    def _errors(self, weights: Floats) -> Floats:
        """`errors_of` the one fit whose variance is nearest to that of this average of them."""
        optimism = self._path.optimism
        rung = np.abs(optimism - weights @ optimism).argmin()
        return errors_of(self._path.factors[rung], self._noise)

    def _band_weights(self, simultaneous: bool) -> Floats:
        weights = _weights(self._path, BAND_VARIANCE_WEIGHT)
        rougher = np.maximum(np.arange(weights.size) - RUNGS_FOR_KINKS * simultaneous, 0)
        return np.asarray(np.bincount(rougher, weights, weights.size), float)


class Triangle:
    """A triangle of mass 1 for a knot far from any other, kept between `low` and `high`."""

    def __init__(self, value: float, reach: float, low: float, high: float) -> None:
        reach = max(reach, 4 * np.spacing(abs(value)), FINEST_GAP)
        nodes = np.clip([value - reach, value, value + reach], low, max(high, low + FINEST_GAP))
        self.nodes: Floats = np.unique(nodes)
        self.heights: Floats = (self.nodes == value) * 2 / (nodes[-1] - nodes[0])

    def uncertainty(self, simultaneous: bool) -> tuple[Floats, Floats]:
        return self.heights, np.zeros_like(self.heights)

    def tube_length(self) -> float:
        return 0.0


def _weights(path: Path, variance_weight: float) -> Floats:
    risks = path.losses + variance_weight * path.optimism
    best = risks.argmin()
    scale = TEMPERATURE * max(path.optimism[best], 1e-15)
    weights: Floats = np.exp((risks[best] - risks) / scale)
    return weights / float(weights.sum())


def _tolerance(mass: Floats, noise: Floats, readings: int, turns: int) -> Floats:
    """How far a fit's cdf may be from the readings' after each cell.

    A record of few correlation times has so much variance that the risk would accept almost any
    smooth curve, but its owner wants to see where the time was spent. So it is held closer.
    """
    below, errors = mass.cumsum(), noise.cumsum(axis=0).ravel()
    binomial = np.abs(below * (1 - below))
    effective_readings = binomial.sum() / (errors @ errors + 1e-20)
    short, long = CDF_TOLERANCE
    share = short + (long - short) * min(effective_readings / LONG_RECORD, 1.0) ** 2
    # Unrolling halves a circle's mass, and an arc of it can be off at both of its ends.
    share /= turns * turns
    # Independent readings' own cdf is ragged by this much, and smoothing must be free to remove it.
    share += 0.7 * min(effective_readings / readings, 1.0) / readings**0.5
    return np.asarray(2 * share * np.sqrt(binomial) + (share / 10 + 3 / readings))

"""The readings' own distribution function, weighted by time and not smoothed."""

import numpy as np

from stream_kde.arrays import Floats, Indices
from stream_kde.density.grid import spans
from stream_kde.sums.bank import Blocks
from stream_kde.sums.binning import ENOUGH_HITS

# The relative error in a knot that stands for a level, in steps, and in a sum of masses.
_ROUNDING = 1e-6
# Binning seldom leaves more than this share of the time on one knot.
_USUAL_SHARE = 0.004


class Empirical:
    """The cdf of sorted `knots` with `masses` that add to 1.

    The part `exact` of a knot's mass was spent on that very value, and the cdf jumps by it. The
    rest was binned from readings nearby, and is spread evenly over the knot's span.
    """

    def __init__(self, knots: Floats, masses: Floats, exact: Floats, step: float) -> None:
        starts, stops = spans(knots, 0.0) if knots.size > 1 else (knots, knots)
        binned, widths = masses * (1 - exact), stops - starts
        leading = binned * np.divide(knots - starts, widths, np.zeros(knots.size), where=widths > 0)
        through = masses.cumsum()
        before = through - masses
        heights = before, before + leading, through - (binned - leading), through
        # The graph of the cdf is a line through these corners. It is vertical at a jump.
        self.corners = np.maximum.accumulate(np.column_stack((starts, knots, knots, stops)).ravel())
        self._heights = np.maximum.accumulate(np.column_stack(heights).ravel()) / through[-1]
        self._slack = _ROUNDING * step

    def up_to(self, xs: Floats) -> Floats:
        """The mass at or below each value."""
        following = self.corners.searchsorted(xs + self._slack, "right")
        return _interpolated(xs, following, self.corners, self._heights)

    def below(self, xs: Floats) -> Floats:
        following = self.corners.searchsorted(xs - self._slack, "left")
        return _interpolated(xs, following, self.corners, self._heights)

    def quantile(self, shares: Floats) -> Floats:
        """The least value at which `up_to` reaches each share."""
        reached = shares - _ROUNDING * np.minimum(shares, 1 - shares)
        following = self._heights.searchsorted(reached, "left")
        return _interpolated(shares, following, self._heights, self.corners)


def _interpolated(at: Floats, following: np.ndarray, xs: Floats, ys: Floats) -> Floats:
    """Like `np.interp`, but `following`, the index of the next point, picks the side of a jump."""
    left, right = np.maximum(following - 1, 0), np.minimum(following, xs.size - 1)
    inside = np.minimum(np.maximum(at, xs[left]), xs[right])
    part = (inside - xs[left]) / np.where(right > left, xs[right] - xs[left], 1.0)
    return np.asarray(np.minimum(ys[left] + part * (ys[right] - ys[left]), ys[right]))


def exact_shares(
    knots: Floats, masses: Floats, hits: Indices, step: float, blocks: Blocks
) -> Floats:
    """The part of each knot's seconds, `masses`, that was spent exactly on it.

    The sums do not record this, so it is inferred from `hits`, the readings that equalled the knot.
    """
    if masses.size * _USUAL_SHARE < 1 or hits.sum() >= blocks.readings.sum():
        return np.ones(masses.size)
    # Binning gives neighbours similar masses, so a knot far above its own had one long hold.
    padded = np.concatenate(([0], masses, [0]))
    beside = np.maximum(padded[2:], padded[:-2]) * (hits < 2)
    held_long = masses - np.maximum(beside, _USUAL_SHARE * masses.sum() / 2)
    # No hold can be longer than the time in a block that its other readings leave over.
    longest = (blocks.seconds - (blocks.readings - 1) * blocks.spacings.min()).max()
    exact = np.maximum(hits * blocks.spacing, np.minimum(held_long, hits * longest)) / masses
    # A level whose two neighbouring levels are knots too has had nothing binned to it.
    next_level = np.abs(np.diff(knots, prepend=-np.inf, append=np.inf) - step) < 0.1 * step
    certain = (hits >= ENOUGH_HITS) | (next_level[:-1] & next_level[1:])
    return np.where(certain, 1.0, np.minimum(exact, 1.0))

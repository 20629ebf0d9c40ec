"""The readings' own distribution function, weighted by time and not smoothed."""

import numpy as np

from stream_kde.arrays import Floats, Indices
from stream_kde.jit import compiled
from stream_kde.sums.bank import Blocks
from stream_kde.sums.binning import ENOUGH_HITS

# Tolerance for rounding: of a knot's value, in steps, and of a sum of masses, relative to it.
_ROUNDING = 1e-6
# Binning seldom leaves more than this share of the time on one knot.
_USUAL_SHARE = 0.004
# A gap beside a knot counts as empty space, into which its mass is not spread, if it is this many
# times the mean of the `_RUN` gaps on the knot's other side.
_LOPSIDED = 8.3
_RUN = 8


class Empirical:
    """The cdf of sorted `knots` with these `masses`.

    The part `exact` of a knot's mass was spent on that very value, and the cdf jumps by it. The
    rest was binned from readings nearby, and is spread evenly over the knot's span.
    """

    def __init__(self, knots: Floats, masses: Floats, exact: Floats, step: float) -> None:
        starts, stops = spans(knots, 0.0)
        binned, through = masses * (1 - exact), masses.cumsum()
        leading = binned * ((knots - starts) / np.maximum(stops - starts, 5e-324))
        before = through - masses
        heights = before, before + leading, through - (binned - leading), through
        # The graph of the cdf is a line through these corners. It is vertical at a jump.
        self.corners = np.maximum.accumulate(np.array((starts, knots, knots, stops)).T.ravel())
        self._heights = np.maximum.accumulate(np.array(heights).T.ravel()) / through[-1]
        self._slack = _ROUNDING * step

    def up_to(self, xs: Floats) -> Floats:
        """The share at or below each value. At a jump, `np.interp` gives the last corner."""
        return np.asarray(np.minimum(np.interp(xs + self._slack, self.corners, self._heights), 1))

    def below(self, xs: Floats) -> Floats:
        return self.up_to(np.nextafter(xs - 2 * self._slack, -np.inf))

    def quantile(self, shares: Floats) -> Floats:
        """The least value at which `up_to` reaches each share."""
        reached = shares - _ROUNDING * np.minimum(shares, 1 - shares)
        return np.asarray(np.interp(reached, self._heights, self.corners))


@compiled
def spans(knots: Floats, step: float) -> tuple[Floats, Floats]:
    """Where the stretch of values that each knot stands for starts, and where it stops.

    It reaches halfway to each neighbour, but not into empty space, and is at least a step wide.
    """
    starts, stops, last = np.empty(knots.size), np.empty(knots.size), knots.size - 1
    for i in range(knots.size):
        before, after = knots[i] - knots[max(i - 1, 0)], knots[min(i + 1, last)] - knots[i]
        lower, upper = max(i - _RUN, 0), min(i + _RUN, last)
        if i < last and before * (upper - i) > _LOPSIDED * (knots[upper] - knots[i]):
            before = (knots[upper] - knots[i]) / (upper - i)
        elif i > 0 and after * (i - lower) > _LOPSIDED * (knots[i] - knots[lower]):
            after = (knots[i] - knots[lower]) / (i - lower)
        starts[i] = max(knots[i] - max(before, step) / 2, knots[0])
        stops[i] = min(knots[i] + max(after, step) / 2, knots[last])
    return starts, stops


def exact_shares(knots: Floats, hits: Indices, step: float, blocks: Blocks) -> Floats:
    """The part of each knot's time that was spent exactly on it.

    The sums do not record this, so it is inferred from `hits`, the readings that equalled the knot.
    """
    if knots.size * _USUAL_SHARE < 1 or hits.sum() >= blocks.readings.sum():
        return np.ones(knots.size)
    # Binning gives neighbours similar masses, so a knot far above theirs had one long hold.
    masses = blocks.sums.sum(axis=0)
    padded = np.concatenate(([0], masses, [0]))
    beside = np.maximum(padded[2:], padded[:-2]) * (hits < 2)
    held_long = masses - np.maximum(beside, _USUAL_SHARE * masses.sum() / 2)
    # A long hold can lie only in a block that lasted longer than its readings would take at the
    # fastest rate. Three readings are allowed for miscounting.
    fastest = blocks.spacings.min()
    longest = (blocks.seconds > (blocks.readings + 3) * fastest) @ blocks.sums
    exact = np.maximum(hits * blocks.spacing, np.minimum(held_long, hits * longest)) / masses
    certain = hits >= ENOUGH_HITS
    if step:
        # A level whose two neighbouring levels are knots too has had nothing binned to it.
        next_level = np.abs(knots[1:] - knots[:-1] - step) < 0.1 * step
        certain[1:-1] |= next_level[:-1] & next_level[1:]
    return np.where(certain, 1.0, np.minimum(exact, 1.0))

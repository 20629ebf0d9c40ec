"""Undoes the beat of values that were rounded twice.

A probe that resolves 1/16 °C and prints tenths gives some tenths two of its levels and some one. A
tenth of a degree shown in Fahrenheit skips some altogether. Either makes a comb that repeats every
few steps (its *beat*), and that no smoothing over a single step removes.
"""

import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.density.pieces import Piece
from stream_kde.density.spread import tally
from stream_kde.jit import compiled

_LONGEST_BEAT = 12
_MOST_LEVELS = 2000


def evened_out(whole: Piece, step: float) -> Piece:
    """The same seconds on levels of equal width, or the same knots if there is no beat."""
    knots, seconds = whole
    if not step or knots[-1] - knots[0] > _MOST_LEVELS * step:
        return whole
    levels = np.rint((knots - knots[0]) / step).astype(np.intp)
    if (widths := _widths(levels, seconds.by_knot / seconds.total)) is None:
        return whole
    # Each printed level is as wide as the probe's levels that round to it. The running sum of the
    # seconds over those uneven edges is then read off at even ones.
    edges = np.append(0, np.resize(widths, levels[-1] + 1).cumsum())
    edges -= np.mean(np.append(0, widths[:-1].cumsum()) - np.arange(widths.size))
    below = [np.append(0, np.bincount(levels, block).cumsum()) for block in seconds.blocks]
    reach = np.concatenate(([-np.inf], np.arange(1, levels[-1] + 1), [np.inf]))
    even = np.diff([np.interp(reach, edges, each) for each in below], axis=1)
    used = np.flatnonzero(even.sum(axis=0) > 0)
    return Piece(np.minimum(knots[0] + step * used, knots[-1]), tally(even.take(used, axis=1)))


def _widths(levels: Integers, shares: Floats) -> Floats | None:
    """For one beat, how wide each level is in steps, if their shares show such a pattern."""
    spread = np.sqrt(shares @ (levels - shares @ levels) ** 2)
    # Over fewer levels than this, a smooth density would favour some places in the beat too.
    longest = min(max(int(spread / 0.4), 1), _LONGEST_BEAT)
    patterns = np.zeros((longest, longest))
    _fold(levels, shares, patterns)
    unevenness = np.arange(1, longest + 1) * np.vecdot(patterns, patterns) - 1
    beat = int((unevenness >= 0.97 * unevenness.max()).argmax()) + 1
    by_place = patterns[beat - 1, :beat]
    if by_place.max() < 1.5 * by_place.min():
        return None
    # Look for a whole number of the probe's levels in a beat that gives this pattern. Rounding
    # deals them out almost evenly, so any other pattern is the signal's own.
    for sources in range(beat // 2 + 1, 3 * beat):
        counts = np.rint(sources * by_place)
        running = counts.cumsum() - sources / beat * np.arange(beat)
        whole = counts.sum() == sources and np.abs(sources * by_place - counts).max() < 0.2
        if whole and np.ptp(counts) == 1 and np.ptp(running) < 1.5:
            widths: Floats = counts * beat / sources
            return widths
    return None


@compiled
def _fold(levels: Integers, shares: Floats, patterns: Floats) -> None:
    """Row k gets the share of each place in a beat of k + 1 levels."""
    for i in range(levels.size):
        for row in range(len(patterns)):
            patterns[row, np.uint32(levels[i]) % np.uint32(row + 1)] += shares[i]

"""Cut the knots apart at wide empty gaps, so that a far value costs the rest no resolution."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.density.spread import Tally, tally
from stream_kde.jit import compiled

# A gap is a break if it is this many times both the median gap and the mean of the nearest gaps on
# one side. The ratio is not round, so that evenly spaced levels cannot tie with it.
BREAK_RATIO = 47.3
NEAREST_GAPS = 16
# Knots nearer than this many quantisation steps stand for one level.
SAME_LEVEL = 0.7
# Leaves some thousands of floats between two knots, for the nodes that may fall there.
RESOLUTION = 1e-12
# Over a smaller gap, the density's slope would overflow.
FINEST_GAP = 1e-140


class Piece(NamedTuple):
    """Knots with mass, and their columns of the blocks."""

    knots: Floats
    seconds: Tally


def gather_levels(whole: Piece, step: float) -> Piece:
    """Give each level of a quantised signal one knot: the heaviest of those that share it."""
    knots, seconds = whole
    if not step or not (knots[1:] - knots[:-1] < SAME_LEVEL * step).any():
        return whole
    starts, heaviest = mark_levels(knots, seconds.by_knot, SAME_LEVEL * step)
    return Piece(knots[heaviest], tally(np.add.reduceat(seconds.blocks, starts.nonzero()[0], 1)))


def split(whole: Piece) -> list[Piece]:
    """The stretches of `whole` between breaks, in order."""
    knots, seconds = whole
    if not (starts := _starts(knots)):
        return [_resolvable(whole)]
    cuts = (slice(*ends) for ends in pairwise([0, *starts, knots.size]))
    return [_resolvable(Piece(knots[cut], tally(seconds.blocks[:, cut]))) for cut in cuts]


def _resolvable(piece: Piece) -> Piece:
    """Join the knots that rounding would confuse, once they are measured from the first."""
    knots, offsets = piece.knots, piece.knots - piece.knots[0]
    apart = np.append(True, offsets[1:] - offsets[:-1] > RESOLUTION * offsets[1:] + FINEST_GAP)
    if apart.all():
        return piece
    return Piece(knots[apart], tally(np.add.reduceat(piece.seconds.blocks, apart.nonzero()[0], 1)))


def usual_gap(knots: Floats) -> float:
    """The median distance between knots; of two middle ones, the shorter."""
    gaps, middle = knots[1:] - knots[:-1], (knots.size - 2) // 2
    gaps.partition(middle)
    return float(gaps[middle])


def _starts(knots: Floats) -> list[int]:
    """The index of the first knot after each break."""
    if knots.size < 3:
        return []
    breaks = np.zeros(knots.size - 1, np.bool_)
    _mark_breaks(knots, usual_gap(knots), breaks)
    return (breaks.nonzero()[0] + 1).tolist()


@compiled
def _mark_breaks(knots: Floats, usual: float, breaks: Flags) -> None:
    found = True
    while found:  # one break can hide another
        found = False
        for gap in range(breaks.size):
            least = max(BREAK_RATIO * usual, RESOLUTION / 100 * abs(knots[gap + 1]), FINEST_GAP)
            if breaks[gap] or knots[gap + 1] - knots[gap] <= least:
                continue
            first = last = gap
            while first > 0 and gap - first < NEAREST_GAPS and not breaks[first - 1]:
                first -= 1
            while last + 1 < breaks.size and last - gap < NEAREST_GAPS and not breaks[last + 1]:
                last += 1
            limit = (knots[gap + 1] - knots[gap]) / BREAK_RATIO
            # Compare with a side only if it has two gaps or more: one may be small by chance.
            below = gap - first > 1 and knots[gap] - knots[first] < limit * (gap - first)
            above = last - gap > 1 and knots[last + 1] - knots[gap + 1] < limit * (last - gap)
            if below or above:
                breaks[gap] = found = True


@compiled
def mark_levels(knots: Floats, mass: Floats, reach: float) -> tuple[Flags, Flags]:
    """Group knots within `reach` into levels. Marks each level's first knot, and its heaviest."""
    starts, heaviest = np.zeros(knots.size, np.bool_), np.zeros(knots.size, np.bool_)
    leader = 0
    for i in range(knots.size):
        if i == 0 or knots[i] - knots[leader] >= reach:
            starts[i], heaviest[i], leader = True, True, i
        elif mass[i] > mass[leader]:
            heaviest[leader], heaviest[i], leader = False, True, i
    return starts, heaviest

"""Cuts the knots apart at wide empty gaps, so that a far value costs the rest no resolution."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.density.circle import Circle

# A gap is a break if it is this many times both the median gap and the mean of the nearest gaps on
# one side. The ratio is not round, so that evenly spaced levels cannot tie with it.
_BREAK_RATIO = 47.3
_NEAREST_GAPS = 16
# Knots must be this far apart, beside their distance from the first, for nodes to fit between.
_RESOLUTION = 1e-12
# Over a smaller gap, the density's slope would overflow.
FINEST_GAP = 1e-140


class Piece(NamedTuple):
    """Sorted knots, and the seconds held at them by (block, knot)."""

    knots: Floats
    blocks: Floats


def split(whole: Piece) -> list[Piece]:
    """The stretches between breaks, in order. One break can hide another, so each is cut again."""
    knots, blocks = whole
    if not (starts := _after_breaks(knots)):
        return [_resolvable(whole)]
    cuts = (slice(*ends) for ends in pairwise([0, *starts, knots.size]))
    return [piece for cut in cuts for piece in split(Piece(knots[cut], blocks[:, cut]))]


def level_starts(knots: Floats, masses: Floats, step: float) -> Flags:
    """Marks the first knot of each level. Levels lie a whole number of steps from the heaviest."""
    levels = np.rint((knots - knots[masses.argmax()]) / step)
    return np.append(True, levels[1:] > levels[:-1])


def by_level(whole: Piece, step: float) -> Piece:
    """One knot for each level of a quantised signal, at the mean of the knots that round to it."""
    knots, blocks = whole
    if not (knots[1:] - knots[:-1] < step / 2).any():
        return whole
    seconds = blocks.sum(axis=0)
    firsts = level_starts(knots, seconds, step).nonzero()[0]
    means = np.add.reduceat(knots * seconds, firsts) / np.add.reduceat(seconds, firsts)
    return Piece(means.clip(knots[0], knots[-1]), np.add.reduceat(blocks, firsts, axis=1))


def unrolled(whole: Piece, circle: Circle) -> Piece:
    """A circle as a line, with its knots repeated for half a turn beyond each end."""
    (low, high), knots = circle, whole.knots
    turn = high - low
    line = np.concatenate([knots - turn, knots, knots + turn])
    (kept,) = (np.abs(line - (low + high) / 2) <= turn).nonzero()
    kept = kept[line[kept].argsort()]
    return Piece(line[kept], whole.blocks[:, kept % knots.size])


def usual_gap(knots: Floats) -> float:
    """The median distance between knots; of two middle ones, the shorter."""
    gaps, middle = knots[1:] - knots[:-1], (knots.size - 2) // 2
    gaps.partition(middle)
    return float(gaps[middle])


def _after_breaks(knots: Floats) -> list[int]:
    """The index of the first knot after each break."""
    if knots.size < 4:
        return []
    limits = (knots[1:] - knots[:-1]) / _BREAK_RATIO
    (wide,) = (limits > max(usual_gap(knots), FINEST_GAP)).nonzero()
    starts = []
    for gap in wide.tolist():
        sides = knots[: gap + 1][-_NEAREST_GAPS - 1 :], knots[gap + 1 :][: _NEAREST_GAPS + 1]
        # A side needs two gaps or more, since one may be small by chance.
        if any(x.size > 2 and (x[-1] - x[0]) / (x.size - 1) < limits[gap] for x in sides):
            starts.append(gap + 1)
    return starts


def _resolvable(piece: Piece) -> Piece:
    """Joins knots that are so close together that rounding would confuse them."""
    offsets = piece.knots - piece.knots[0]
    apart = offsets[1:] - offsets[:-1] > _RESOLUTION * offsets[1:] + FINEST_GAP
    if apart.all():
        return piece
    (firsts,) = np.append(True, apart).nonzero()
    return Piece(piece.knots[firsts], np.add.reduceat(piece.blocks, firsts, axis=1))

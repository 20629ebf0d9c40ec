"""Cuts the knots apart at wide empty gaps, so that a far value costs the rest no resolution."""

import numpy as np

from stream_kde.arrays import Flags, Floats

# A gap is a break if it is this many times both the median gap and the mean of the nearest gaps on
# one side. The ratio is not round, so that evenly spaced levels cannot tie with it.
_BREAK_RATIO = 47.3
_NEAREST_GAPS = 16
# Knots are merged if their gap is under this share of their distance from the piece's first knot,
# since floats could not place grid nodes between them.
_RESOLUTION = 1e-12
# Over a smaller gap, the density's slope would overflow.
FINEST_GAP = 1e-140


class Piece:
    """Sorted knots, and the seconds held at them by (block, knot), with their sums each way."""

    def __init__(self, knots: Floats, blocks: Floats) -> None:
        self.knots, self.blocks = knots, blocks
        self.by_knot: Floats = np.ones(len(blocks)) @ blocks
        self.by_block: Floats = blocks @ np.ones(knots.size)
        self.seconds = float(self.by_block.sum())

    def take(self, indices: np.ndarray) -> "Piece":
        return Piece(self.knots[indices], self.blocks.take(indices, axis=1))

    def joined(self, firsts: Flags) -> "Piece":
        """With one knot for each run of knots, at their mean. `firsts` marks where runs begin."""
        if firsts.all():
            return self
        (starts,) = firsts.nonzero()
        sums, seconds = np.add.reduceat([self.knots * self.by_knot, self.by_knot], starts, axis=1)
        knots = (sums / seconds).clip(self.knots[starts], np.maximum.reduceat(self.knots, starts))
        return Piece(knots, np.add.reduceat(self.blocks, starts, axis=1))

    def level_starts(self, step: float) -> Flags:
        """Marks each level's first knot. Levels lie whole steps away from the heaviest knot."""
        levels = np.rint((self.knots - self.knots[self.by_knot.argmax()]) / step)
        return np.append(True, levels[1:] > levels[:-1])


def split(whole: Piece) -> list[Piece]:
    """The stretches between breaks, in order. One break can hide another, so each is cut again."""
    if starts := _after_breaks(whole.knots):
        parts = np.split(np.arange(whole.knots.size), starts)
        return [piece for part in parts for piece in split(whole.take(part))]
    offsets = whole.knots - whole.knots[0]
    apart = offsets[1:] - offsets[:-1] > _RESOLUTION * offsets[1:] + FINEST_GAP
    return [whole.joined(np.append(True, apart))]


def unrolled(whole: Piece, low: float, high: float) -> Piece:
    """A circle as a line, with its knots repeated for half a turn beyond each end."""
    line = np.add.outer([low - high, 0, high - low], whole.knots).ravel()
    (kept,) = (np.abs(line - (low + high) / 2) <= high - low).nonzero()
    kept = kept[line[kept].argsort()]
    return Piece(line[kept], whole.blocks.take(kept % whole.knots.size, axis=1))


def _after_breaks(knots: Floats) -> list[int]:
    """The index of the first knot after each break."""
    if knots.size < 4:
        return []
    gaps, middle = knots[1:] - knots[:-1], (knots.size - 2) // 2
    limits, median, starts = gaps / _BREAK_RATIO, np.partition(gaps, middle)[middle], []
    for gap in np.flatnonzero(limits > max(median, FINEST_GAP)).tolist():
        sides = knots[: gap + 1][-_NEAREST_GAPS - 1 :], knots[gap + 1 :][: _NEAREST_GAPS + 1]
        # A side needs two gaps or more, since one may be small by chance.
        if any(x.size > 2 and (x[-1] - x[0]) / (x.size - 1) < limits[gap] for x in sides):
            starts.append(gap + 1)
    return starts

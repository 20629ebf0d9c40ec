"""Moves a piece's seconds from its knots to a grid whose spacing follows the density.

Knots fall unevenly, at readings. The fit needs nodes that are spaced smoothly, and closest where
the most time was spent. A *cell* surrounds each node, and reaches halfway to the next.
"""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.empirical import spans
from stream_kde.density.pieces import Piece
from stream_kde.density.spread import deviations, replicates
from stream_kde.jit import vectorised

NODES = 160
# This share of the nodes is spaced by equal mass, and the rest by the square root of the density.
_BY_MASS = 0.25
_EVEN = np.linspace(0, 1, NODES)
# Multiplying by this matrix averages each inner node with its neighbours, ten times over.
_AVERAGING = np.eye(NODES)
for _ in range(10):
    _AVERAGING[1:-1] = (_AVERAGING[:-2] + 2 * _AVERAGING[1:-1] + _AVERAGING[2:]) / 4
# The excess that `_ripple` measures is only about half of the true ripple, so it is scaled up.
_RIPPLE_MARGIN = 1.75


class Grid(NamedTuple):
    """A histogram with its error. The nodes run from 0 to 1, and the cells' masses add up to 1."""

    nodes: Floats
    widths: Floats
    mass: Floats
    noise: Floats  # by (cell, block, then ripple); a row's squares add up to that cell's variance
    readings: int  # a lower bound


def lay_grid(piece: Piece, step: float) -> Grid:
    """For two or more knots. The grid ends where they do, which keeps a true edge sharp."""
    extent = piece.knots[-1] - piece.knots[0]
    knots, step = (piece.knots - piece.knots[0]) / extent, min(step, extent) / extent
    # Each (block, knot) that has any time took a reading, so their count bounds the readings.
    readings = int(np.count_nonzero(piece.blocks > 0))
    piece, (starts, stops) = replicates(piece), spans(knots, step)
    nodes = _nodes(knots, piece.by_knot / piece.seconds)
    edges, widths = _halfway(nodes), stops - starts
    # Ripple from binning is one more source of error, so it is added as a block of zero length.
    sources = np.concatenate((piece.blocks, _ripple(piece.by_knot, widths, step)[None]))
    cells = np.zeros((NODES, len(sources)))
    _deposit(sources, piece.by_knot / widths, starts, stops, edges, cells)
    mass = cells[:, :-1].sum(axis=1) / piece.seconds
    noise = deviations(cells, np.append(piece.by_block, 0))
    return Grid(nodes, edges[1:] - edges[:-1], mass, noise, readings)


def _halfway(points: Floats) -> Floats:
    return np.concatenate((points[:1], (points[:-1] + points[1:]) / 2, points[-1:]))


def _nodes(knots: Floats, mass: Floats) -> Floats:
    borders, places = _halfway(knots), np.zeros(knots.size + 1)
    roots = np.sqrt(mass * (borders[1:] - borders[:-1]))
    places[1:] = (_BY_MASS * mass + (1 - _BY_MASS) / roots.sum() * roots).cumsum()
    return np.asarray(_AVERAGING @ np.interp(_EVEN, places, borders))


def _ripple(seconds: Floats, widths: Floats, step: float) -> Floats:
    """The part of each knot's seconds that comes from binning or rounding, and not the signal.

    When knots are refined, the old ones keep more than their share, so the sums alternate high and
    low. So do those of a probe that resolves 1/16 °C and prints tenths: some tenths get two of its
    levels and some one. All blocks share this ripple, so the variance between them misses it.
    """
    excess, flows, left, right = seconds, np.zeros(seconds.size + 1), widths[:-1], widths[1:]
    # A knot's excess is what it would give to its neighbours if their densities were averaged.
    # Where each knot is a level, a true peak may be only a few knots wide. Taking the excess three
    # times over leaves just the sharpest alternation.
    for _ in range(3 if 1.2 * step * widths.size > 1 else 1):
        flows[1:-1] = (excess[:-1] * right - excess[1:] * left) / (1.5 * (left + right))
        excess = flows[1:] - flows[:-1]
    return _RIPPLE_MARGIN * excess


@vectorised
def _deposit(
    blocks: Floats, heights: Floats, starts: Floats, stops: Floats, edges: Floats, cells: Floats
) -> None:
    """Share each knot's column of `blocks` among the cells that its span covers.

    Within a span the density is a parabola that keeps the knot's mass and meets its neighbours'
    parabolas. So coarse levels make a smooth curve, and not a staircase.
    """
    cell, left = 0, 1.0  # `left` and `right` are the parabola's ends, over its mean height
    for i in range(heights.size):
        following = min(i + 1, heights.size - 1)
        width, next_width = stops[i] - starts[i], stops[following] - starts[following]
        joint = (heights[i] * next_width + heights[following] * width) / (width + next_width)
        # Past three times its mean, a parabola would dip below zero.
        joint = min(joint, 3 * heights[i], 3 * heights[following])
        right, given = joint / heights[i], 0.0
        while cell > 0 and edges[cell] > starts[i]:
            cell -= 1
        while True:
            t = min(max((edges[cell + 1] - starts[i]) / width, 0.0), 1.0)
            reached = t * t * (3 - 2 * t) + t * (1 - t) * (left * (1 - t) - right * t)
            for block in range(len(blocks)):
                cells[cell, block] += max(reached - given, 0.0) * blocks[block, i]
            if t == 1.0 or cell == len(cells) - 1:
                break
            cell, given = cell + 1, reached
        left = joint / heights[following]

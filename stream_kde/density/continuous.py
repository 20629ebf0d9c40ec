"""The smooth density of the time that is not spent at atoms.

The knots are cut into pieces at wide gaps. Each piece is laid on a grid and fitted at a ladder of
bandwidths. Its density is the average of the fits whose risk is near the least. The pieces are
then joined into one piecewise linear curve.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.circle import Circle
from stream_kde.density.fits import PenalisedFit
from stream_kde.density.grid import lay_grid
from stream_kde.density.pieces import FINEST_GAP, Piece, by_level, split, unrolled, usual_gap
from stream_kde.density.spread import deviations

Line = tuple[Floats, Floats]  # sorted nodes, and the heights at them


class _Triangle(NamedTuple):
    """Stands in for the fit of a lone knot."""

    heights: Floats

    def rough(self, simultaneous: bool) -> tuple[Floats, Floats]:
        return self.heights, np.zeros(self.heights.size)


class _Part(NamedTuple):
    """A piece and its fit, whose heights are for a line that runs from 0 to 1."""

    nodes: Floats
    seconds: Floats  # by block
    fit: PenalisedFit | _Triangle


class Continuous:
    """The density of some knots. Its area is their share of `seconds`, the whole time by block."""

    def __init__(self, smooth: Piece, seconds: Floats, step: float, circle: Circle | None) -> None:
        self._seconds, self._circle = seconds, circle
        self._area = smooth.blocks.sum() / (seconds.sum() or 1.0)
        whole = unrolled(smooth, circle) if circle else smooth
        pieces = split(by_level(whole, step)) if self._area else []
        self._parts = [_fitted(piece, whole, step) for piece in pieces]

    @cached_property
    def line(self) -> Line:
        if not self._parts:
            return np.empty(0), np.empty(0)
        nodes, heights = self._joined(
            [part.fit.heights * self._scale(part) for part in self._parts]
        )
        area = (nodes[1:] - nodes[:-1]) @ (heights[1:] + heights[:-1]) / 2
        return nodes, heights * (self._area / area)

    def pdf(self, xs: Floats) -> Floats:
        if not self._parts:
            return np.where(np.isnan(xs), np.nan, 0.0)
        return np.asarray(np.interp(xs, *self.line, left=0.0, right=0.0))

    def band(self, xs: Floats, errors: float, simultaneous: bool) -> tuple[Floats, Floats]:
        """So many standard `errors` to each side of a rough fit, widened to hold `pdf`."""
        pdf = self.pdf(xs)
        if not self._parts:
            return pdf, pdf
        lines = zip(*(self._rough_fit(part, simultaneous) for part in self._parts), strict=True)
        centres, spreads = (np.interp(xs, *self._joined(each), 0, 0) for each in lines)
        # The square root of a count has an error that is symmetric and does not grow with it.
        root, margin = np.sqrt(centres), errors * spreads
        low, high = np.square(np.maximum(root - margin, 0.0)), np.square(root + margin)
        return np.minimum(low, pdf), np.maximum(high, pdf)

    def outline(self, points: int) -> Line:
        """At most so many nodes of the line, without those that change its area least."""
        if points < 2:
            raise ValueError(f"a curve needs at least 2 points, not {points}")
        nodes, heights = self.line[0].copy(), self.line[1].copy()
        while nodes.size > points:
            across, up = np.diff(nodes), np.diff(heights)
            areas = np.abs(across[:-1] * up[1:] - across[1:] * up[:-1])
            # Dropping a node changes its neighbours' areas, so no two neighbours go in one round.
            lesser = np.arange(0, areas.size, 2)
            lesser += areas[np.minimum(lesser + 1, areas.size - 1)] < areas[lesser]
            lesser = lesser[np.diff(lesser, prepend=-2) > 1]
            count = min(nodes.size - points, lesser.size // 2 + 1)
            dropped = lesser[np.argsort(areas[lesser], kind="stable")[:count]] + 1
            nodes, heights = np.delete(nodes, dropped), np.delete(heights, dropped)
        return nodes, heights

    def _scale(self, part: _Part) -> float:
        """What turns a part's own heights into the whole density's."""
        return float(part.seconds.sum() / self._seconds.sum() / (part.nodes[-1] - part.nodes[0]))

    def _rough_fit(self, part: _Part, simultaneous: bool) -> tuple[Floats, Floats]:
        """The heights that a band surrounds, and the standard error of their square root."""
        heights, variances = part.fit.rough(simultaneous)
        # The piece's share of the time is uncertain too.
        share = part.seconds.sum() / self._seconds.sum()
        of_share, heights = (
            deviations(part.seconds, self._seconds) / share,
            heights * self._scale(part),
        )
        return heights, np.sqrt(heights * (variances + of_share @ of_share)) / 2

    def _joined(self, heights: Sequence[Floats]) -> Line:
        """One line through each part's `heights`, which drops to zero between the parts."""
        if len(heights) == 1 and not self._circle:
            return self._parts[0].nodes, heights[0]
        xs, ys, zero = [], [], np.zeros(1)
        for part, own in zip(self._parts, heights, strict=True):
            before, after = np.nextafter(part.nodes[[0, -1], None], [[-np.inf], [np.inf]])
            xs += [before, part.nodes, after]
            ys += [zero, own, zero]
        nodes, line = np.maximum.accumulate(np.concatenate(xs)), np.concatenate(ys)
        if not self._circle:
            return nodes[1:-1], line[1:-1]
        # Of the unrolled line one turn is kept. Its ends are the same direction, so they must meet.
        low, high = self._circle
        inside, seam = (
            (low < nodes) & (nodes < high),
            np.interp([low, high], nodes, line, 0, 0).mean(),
        )
        return np.r_[low, nodes[inside], high], np.r_[seam, line[inside], seam]


def _fitted(piece: Piece, whole: Piece, step: float) -> _Part:
    first, last, seconds = piece.knots[0], piece.knots[-1], piece.blocks.sum(axis=1)
    if piece.knots.size > 1:
        grid = lay_grid(piece, step)
        return _Part(
            np.minimum(first + (last - first) * grid.nodes, last), seconds, PenalisedFit(grid)
        )
    # A lone knot has no scale of its own. It becomes a triangle about as wide as a bandwidth.
    reach = (step or usual_gap(whole.knots) * math.sqrt(whole.knots.size)) / 2
    reach = max(reach, 4 * np.spacing(abs(first)), FINEST_GAP)
    low, high = whole.knots[0], max(whole.knots[-1], whole.knots[0] + FINEST_GAP)
    nodes = np.unique(np.clip([first - reach, first, first + reach], low, high))
    return _Part(nodes, seconds, _Triangle(2.0 * (nodes == first)))

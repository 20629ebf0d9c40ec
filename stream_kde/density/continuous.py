"""The smooth density of the time that is not spent at atoms.

The knots are cut into pieces at wide gaps. Each piece is laid on a grid and fitted at several
bandwidths. Its density is the average of the fits with nearly the least cross-validated error. The
pieces are then joined into one piecewise linear curve.
"""

from collections.abc import Sequence

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.circle import Circle
from stream_kde.density.fits import PenalisedFit
from stream_kde.density.grid import lay_grid
from stream_kde.density.pieces import FINEST_GAP, Piece, split, unrolled
from stream_kde.density.spread import deviations

Line = tuple[Floats, Floats]  # sorted nodes, and the heights at them


class _Part:
    """A piece's density: `heights` at `nodes`, with its share of the `whole` time as its area."""

    def __init__(self, piece: Piece, knots: Floats, whole: Piece, step: float) -> None:
        first, last = piece.knots[0], piece.knots[-1]
        self._share, self._fit = piece.seconds / whole.seconds, None
        self._by_block = piece.by_block, whole.by_block
        if piece.knots.size > 3:
            self._fit = PenalisedFit(grid := lay_grid(piece, step))
            self.nodes: Floats = np.minimum(first + (last - first) * grid.nodes, last)
        else:
            # Three knots or fewer show no shape, so they get a flat box. A lone knot's box is one
            # step wide, or else a tenth of the distance to the nearest other knot.
            nearest = np.abs(knots[knots != first] - first).min()
            reach = 0.0 if last > first else (step or nearest / 10) / 2
            reach = max(reach, np.spacing(abs(first)), FINEST_GAP)
            self.nodes = np.clip([first - reach, last + reach], knots[0], knots[-1] + FINEST_GAP)
        self._scale = self._share / (self.nodes[-1] - self.nodes[0])
        self.heights = self._scale * (self._fit.heights if self._fit else np.ones(2))

    def rough(self, simultaneous: bool) -> tuple[Floats, Floats]:
        """Undersmoothed heights to centre a band on, and their square root's standard error."""
        # The piece's share of the time is uncertain too.
        errors = deviations(*self._by_block) / self._share
        heights, variances = self.heights, errors @ errors
        if self._fit:
            heights, of_fit = self._fit.rough(simultaneous)
            heights, variances = self._scale * heights, variances + of_fit
        return heights, np.sqrt(heights * variances) / 2


class Continuous:
    """The density of the `smooth` knots. Its area is their share of the `whole` time."""

    def __init__(self, smooth: Piece, whole: Piece, step: float, circle: Circle | None) -> None:
        self._circle, self._parts, self.line = circle, [], (np.empty(0), np.empty(0))
        if not smooth.seconds:
            return
        line = unrolled(smooth, *circle) if circle else smooth
        pieces = split(line.joined(line.level_starts(step)) if step else line)
        self._parts = [_Part(piece, line.knots, whole, step) for piece in pieces]
        nodes, heights = self._joined([part.heights for part in self._parts])
        area = (nodes[1:] - nodes[:-1]) @ (heights[1:] + heights[:-1]) / 2
        self.line = nodes, heights * (smooth.seconds / whole.seconds / area)

    def pdf(self, xs: Floats) -> Floats:
        if not self._parts:
            return np.where(np.isnan(xs), np.nan, 0.0)
        return _heights_at(xs, self.line)

    def band(self, xs: Floats, errors: float, simultaneous: bool) -> tuple[Floats, Floats]:
        """A band of `errors` standard errors around an undersmoothed fit, widened to hold `pdf`."""
        pdf = self.pdf(xs)
        if not self._parts:
            return pdf, pdf
        lines = zip(*(part.rough(simultaneous) for part in self._parts), strict=True)
        centres, spreads = (_heights_at(xs, self._joined(each)) for each in lines)
        # Work on the square root, whose error is symmetric and does not grow with the density.
        root, margin = np.sqrt(centres), errors * spreads
        low, high = np.square(np.maximum(root - margin, 0.0)), np.square(root + margin)
        return np.minimum(low, pdf), np.maximum(high, pdf)

    def outline(self, points: int) -> Line:
        """The curve cut down to `points` nodes, by dropping those that change its area least."""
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
        # A circle was fitted over two turns: keep one. Its ends are one direction, so average them.
        low, high = self._circle
        inside, ends = (low < nodes) & (nodes < high), np.interp([low, high], nodes, line, 0, 0)
        return np.r_[low, nodes[inside], high], np.r_[ends.mean(), line[inside], ends.mean()]


def _heights_at(xs: Floats, line: Line) -> Floats:
    """0 beyond the line. Beside a node of height 0, rounding could otherwise give less."""
    return np.asarray(np.maximum(np.interp(xs, *line, left=0.0, right=0.0), 0.0))

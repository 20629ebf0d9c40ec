"""The density of the time that is not spent at atoms: a fit for each piece, joined in one line."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from stream_kde.arrays import Flags, Floats
from stream_kde.density.circle import Circle, fold, unroll
from stream_kde.density.pieces import Piece, gather_levels, split, usual_gap
from stream_kde.density.rounding import evened_out
from stream_kde.density.smoothing import PenalisedFit, Triangle
from stream_kde.density.spread import Tally, deviations, tally

Line = tuple[Floats, Floats]  # sorted nodes, and the heights at them


class Continuous:
    """A piecewise linear density for the knots of `whole` that are marked `smooth`.

    Its area is their share of the whole time.
    """

    def __init__(self, whole: Piece, smooth: Flags, step: float, circle: Circle | None) -> None:
        self._all, self._circle = whole.seconds, circle
        self._bands: dict[bool, tuple[Line, Line]] = {}
        if not smooth.all():
            whole = Piece(whole.knots[smooth], tally(whole.seconds.blocks.compress(smooth, 1)))
        self._seconds = whole.seconds.total
        self._parts = _fitted(whole, step, circle) if self._seconds else []

    @cached_property
    def line(self) -> Line:
        if not self._parts:
            return np.empty(0), np.empty(0)
        nodes, heights = self._joined([fit.heights * held.total for held, fit in self._parts])
        area = (nodes[1:] - nodes[:-1]) @ (heights[1:] + heights[:-1]) / 2
        return nodes, heights * (self._seconds / self._all.total / area)

    def pdf(self, xs: Floats) -> Floats:
        if not self._parts:
            return np.where(np.isnan(xs), np.nan, 0.0)
        return np.asarray(np.interp(xs, *self.line, left=0.0, right=0.0))

    def band(self, xs: Floats, errors: float, simultaneous: bool) -> tuple[Floats, Floats]:
        """So many standard `errors` to each side of an undersmoothed fit, widened to hold `pdf`."""
        pdf = self.pdf(xs)
        if not self._parts:
            return pdf, pdf
        if simultaneous not in self._bands:
            self._bands[simultaneous] = self._uncertainty(simultaneous)
        centres, spreads = (np.interp(xs, *line, 0, 0) for line in self._bands[simultaneous])
        # The square root of a count has an error that is symmetric and does not grow with it.
        root, margin = np.sqrt(centres), errors * spreads / 2
        low, high = np.square(np.maximum(root - margin, 0.0)), np.square(root + margin)
        return np.minimum(low, pdf), np.maximum(high, pdf)

    def independent_points(self) -> float:
        """For how many independent intervals a simultaneous band must allow (the tube formula)."""
        count = sum(1 + 1.2 * fit.tube_length() for _, fit in self._parts)
        return max(count / (2 if self._circle else 1), 1)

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

    def _uncertainty(self, simultaneous: bool) -> tuple[Line, Line]:
        """Lines of the band's centre, and of twice the standard error of its square root."""
        centres, spreads = [], []
        for held, fit in self._parts:
            share = held.total / self._all.total
            heights, variances = fit.uncertainty(simultaneous)
            of_share = deviations(held.by_block, self._all.by_block) / share
            centres.append(share * heights)
            spreads.append(np.sqrt(centres[-1] * (variances + of_share @ of_share)))
        return self._joined(centres), self._joined(spreads)

    def _joined(self, heights: Sequence[Floats]) -> Line:
        """One line through each piece's `heights`, which drops to zero between the pieces."""
        if len(heights) == 1 and not self._circle:
            return self._parts[0][1].nodes, heights[0]
        xs: list[ArrayLike] = []
        ys: list[ArrayLike] = []
        for (_, fit), piece in zip(self._parts, heights, strict=True):
            before = math.nextafter(fit.nodes[0], -math.inf)
            after = math.nextafter(fit.nodes[-1], math.inf)
            xs += [[before], fit.nodes, [after]]
            ys += [[0.0], piece, [0.0]]
        nodes, joined = np.maximum.accumulate(np.concatenate(xs)), np.concatenate(ys)
        return fold(nodes, joined, *self._circle) if self._circle else (nodes[1:-1], joined[1:-1])


def _fitted(
    whole: Piece, step: float, circle: Circle | None
) -> list[tuple[Tally, PenalisedFit | Triangle]]:
    """Each piece's seconds, and its density."""
    low, high = (-math.inf, math.inf) if circle else (whole.knots[0], whole.knots[-1])
    whole = evened_out(gather_levels(whole, step), step)
    parts: list[tuple[Tally, PenalisedFit | Triangle]] = []
    for piece in split(unroll(whole, *circle) if circle else whole):
        if piece.knots.size > 1:
            parts.append((piece.seconds, PenalisedFit(piece, step, 2 if circle else 1)))
        else:
            # A lone knot has no scale of its own, so it borrows a bandwidth from the others.
            reach = step or usual_gap(whole.knots) * math.sqrt(whole.knots.size)
            parts.append((piece.seconds, Triangle(piece.knots[0], reach / 2, low, high)))
    return parts

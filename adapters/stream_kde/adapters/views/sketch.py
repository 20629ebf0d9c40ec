"""A distribution drawn in characters."""

import math

import numpy as np

from stream_kde.adapters.pipeline.report import Atom, Density, Marginal
from stream_kde.arrays import Floats

BARS, ASCII_BARS = " ▁▂▃▄▅▆▇█", " ...::::#"


def sketch(
    marginal: Marginal, width: int, height: int, bars: str
) -> tuple[list[str], float, float]:
    """Rows of bars, top first, and the values at the two ends."""
    low, high = plotted_range(marginal)
    if not low < high < low + math.inf:
        return [], low, high
    edges = np.linspace(low, high, width + 1)
    smooth, exact = _masses(marginal.density, edges), _atom_masses(marginal.atoms, edges)
    # A heavy atom is cut off at the top, or the curve beside it would be flattened.
    top = 1.25 * smooth.max() if exact.max() > smooth.max() > 0.002 else (smooth + exact).max()
    if not top > 0:
        return [], low, high
    eighths = np.minimum((smooth + exact) / top, 1) * 8 * height
    levels = np.where(eighths > 0.1, np.maximum(np.round(eighths), 1), 0).astype(int)
    rows = [np.clip(levels - 8 * row, 0, 8) for row in reversed(range(height))]
    return ["".join(bars[level] for level in row) for row in rows], low, high


def plotted_range(marginal: Marginal) -> tuple[float, float]:
    """A range around 98% of the time, so that an outlier cannot squeeze the rest into one bar."""
    low, high = marginal.quantiles.get("0.01"), marginal.quantiles.get("0.99")
    if low is None or high is None:
        return 0.0, 0.0
    known = [*marginal.density.x, *(atom.value for atom in marginal.atoms)] or [low]
    if sorted(ordered := [x or 0.0 for x in marginal.quantiles.values()]) != ordered:
        return min(known), max(known)  # angles that lie on both sides of 0
    margin = 0.15 * (high - low)
    return max(low - margin, min(low, *known)), min(high + margin, max(high, *known))


def _masses(density: Density, edges: Floats) -> Floats:
    if not density.x:
        return np.zeros(len(edges) - 1)
    x, pdf = np.array(density.x), np.array(density.pdf)
    below = np.concatenate(([0], np.cumsum(np.diff(x) * (pdf[1:] + pdf[:-1]) / 2)))
    return np.diff(np.interp(edges, x, below))


def _atom_masses(atoms: list[Atom], edges: Floats) -> Floats:
    return np.histogram([a.value for a in atoms], edges, weights=[a.mass for a in atoms])[0]

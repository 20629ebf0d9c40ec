"""How unusual a value is: the share of the time spent at values that are more likely than it.

A short record has not seen everything. If it is worth N independent readings, it cannot tell a
share of the time below 3/N from none (the rule of three). For values that rare, the score also
grows with distance, and reaches 0.999 at Tukey's outer fence: three quartile ranges beyond the
quartiles of the nearest mode. So a young series flags a wild value, but not a slightly new one.
Under a thousand readings the fence lies further out, since whole modes may be yet to come.
"""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.estimate import Estimate

# Modes are made of the likeliest values, which hold a share of the time between these two.
_USUAL = (0.9, 0.99)
_FENCE, _ODDS_AT_FENCE = 3.0, 1000.0
_VISITS = 3  # independent readings that a mode must hold
_FEW = 10  # a record worth fewer independent readings cannot show its modes
_QUARTILES = np.array([0.25, 0.75])
_NODES = {1: 256, 2: 64, 3: 24}  # along each axis, by the number of axes
# An atom (one exact value with a share of the time) is ranked as if spread over a tenth of the
# density's width. With its true, infinite density, even a rare fault code would rank as normal.
_ATOM_SHARPNESS = 10


class Rarity(NamedTuple):
    """A table of scores from 0 to 1. It is small, and keeps no hold on the estimate."""

    doubt: float  # 1/(N + 1), for a record worth N independent readings
    axes: list[list[float]]
    shares: Any  # of the time spent at likelier values, for each point of the axes' grid
    atoms: dict[float, float]  # the same for each atom
    # Boxes around the usual values, by box and axis, and how far beyond each the fence lies.
    lows: Floats
    highs: Floats
    fences: Floats

    def score(self, value: Any) -> float:
        """The score of a number, or of a tuple with a number for each axis."""
        share = self.atoms[value] if value in self.atoms else self._interpolated(value)
        score = share * (1 - self.doubt)
        if share < 1 - _VISITS * self.doubt or share < _USUAL[0]:
            return score
        with np.errstate(over="ignore"):
            beyond = np.maximum(self.lows - value, value - self.highs).clip(0)
            squares = np.square(beyond / np.maximum(self.fences, 1e-300)).sum(axis=1).min()
            return float(1 - (1 - score) / (1 + (1 + _ODDS_AT_FENCE * (1 - score)) * squares**2))

    def _interpolated(self, value: Any) -> float:
        shares = self.shares
        for x, nodes in zip(value if type(value) is tuple else (value,), self.axes, strict=True):
            if not (nodes and nodes[0] <= x <= nodes[-1]):
                return 1.0
            after = bisect_left(nodes, x)
            back = (nodes[after] - x) / (nodes[after] - nodes[after - 1]) if after else 0.0
            shares = (1 - back) * shares[after] + back * shares[after - 1]
        return float(shares)


def rarity_of(estimate: Estimate) -> Rarity:
    doubt = 1 / (1 + (estimate.effective_readings or estimate.readings))
    if estimate.dimensions == 1:
        return _of_one_axis(estimate, doubt)
    axes, heights = estimate.grid(_NODES[estimate.dimensions])
    shares = _likelier(heights.ravel(), heights.ravel()).reshape(heights.shape)
    # Each usual grid point is a box. On each axis, the fence is half their extent beyond them.
    usual = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)[shares <= _USUAL[1]]
    steps = [np.ptp(axis[:2]) or 1.0 for axis in axes]
    fences = np.array([np.unique(along).size for along in usual.T]) * steps / 2
    return Rarity(doubt, [axis.tolist() for axis in axes], shares, {}, usual, usual, fences)


def _of_one_axis(estimate: Estimate, doubt: float) -> Rarity:
    xs, heights = estimate.marginal(0).curve(_NODES[1])
    if xs.size:
        # The curve has few points where it is straight, too few to interpolate scores between.
        more = np.union1d(xs, estimate.quantile(np.linspace(0, 1, _NODES[1])).clip(xs[0], xs[-1]))
        xs, heights = more, np.interp(more, xs, heights)
    places, weights = np.array(estimate.atoms).reshape(-1, 2).T
    lengths = np.convolve(np.diff(xs), [0.5, 0.5]) if xs.size > 1 else np.zeros(xs.size)
    masses, step = heights * lengths, estimate.step or 0.0
    spread = masses.sum() ** 2 / (masses @ heights) if masses.any() else 1.0
    atom_width = max(spread / _ATOM_SHARPNESS, step)
    shares = _likelier(np.append(heights, weights / atom_width), np.append(masses, weights))

    # A mode is a usual atom, or a run of usual points. Each has its quartiles and its mass.
    usual = shares <= np.clip(1 - doubt, *_USUAL)
    modes = [(x, x, mass) for x, mass in np.column_stack([places, weights])[usual[xs.size :]]]
    runs = np.flatnonzero(np.diff(usual[: xs.size], prepend=False, append=False))
    for first, last in runs.reshape(-1, 2):
        below = masses[first:last].cumsum()
        modes.append((*np.interp(below[-1] * _QUARTILES, below, xs[first:last]), below[-1]))
    # A short record has a false mode wherever it lingered, so its overall quartiles stand in.
    lower, upper = estimate.quantile(_QUARTILES)
    quartiles = [mode[:2] for mode in modes if mode[2] > _VISITS * doubt] or [(lower, upper)]
    lows, highs = np.hsplit(np.array(quartiles), 2)
    widths = np.maximum(highs - lows, max((upper - lower) * min(_FEW * doubt, 1.0), step))
    fences = _FENCE * max(_ODDS_AT_FENCE / estimate.readings, 1) * widths
    atoms = dict(zip(places.tolist(), shares[xs.size :].tolist(), strict=True))
    return Rarity(doubt, [xs.tolist()], shares[: xs.size].tolist(), atoms, lows, highs, fences)


def _likelier(heights: Floats, masses: Floats) -> Floats:
    """For each height, the share of the mass that lies at greater ones."""
    order = np.argsort(-heights)
    above = np.append(0.0, masses[order].cumsum())
    return np.asarray(above[np.searchsorted(-heights[order], -heights)] / (above[-1] or 1.0))

"""How unusual a value is: the share of the time spent at values that are more likely than it.

A short record has not seen everything. If it is worth N independent readings, it cannot tell a
share of the time below 3/N from none (the rule of three). For values that rare, the score also
grows with distance, and reaches 0.999 at Tukey's outer fence: three quartile ranges beyond the
quartiles of the nearest mode. So a young series flags a wild value, but not a slightly new one.
Under a thousand readings the fence lies further out, since whole modes may be yet to come.
"""

from bisect import bisect_right
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from stream_kde.arrays import Floats
from stream_kde.estimate import Estimate

LEAST_READINGS = 32
# Scores are refitted once the readings have grown by this share, within these limits.
_GROWTH, _MOST_BETWEEN_FITS, _FITS_IN_A_WINDOW = 0.125, 4096, 8
# Modes are made of the likeliest values, which hold a share of the time between these two.
_USUAL = (0.9, 0.99)
_FENCE, _ODDS_AT_FENCE = 3.0, 1000.0
_VISITS = 3  # independent readings that a mode must hold
_FEW = 10  # a record worth fewer independent readings cannot show its modes
_QUARTILES = np.array([0.25, 0.75])
_NODES = 256
_GRID_POINTS = {2: 64, 3: 24}
# An atom is ranked as a bump this many times narrower than the density beside it. Ranked above all
# else, a fault code would pass for normal as soon as it had come a few times.
_ATOM_SHARPNESS = 10


class _Table(msgspec.Struct, dict=True):
    """Scores from 0 to 1. It is small, and keeps no hold on the estimate."""

    doubt: float  # 1/(N + 1)
    # Boxes around the usual values, by (box, axis).
    centres: np.ndarray
    radii: np.ndarray
    fences: np.ndarray  # how far beyond each the fence lies

    def score(self, value: Any) -> float:
        """Of a finite number, or of one for each axis."""
        share = self.share(value)
        score = share * (1 - self.doubt)
        if share < 1 - _VISITS * self.doubt or share < _USUAL[0]:
            return score
        with np.errstate(over="ignore"):
            beyond = np.maximum(np.abs(self.centres - np.asarray(value)) - self.radii, 0)
            squares = np.square(beyond / np.maximum(self.fences, 1e-300)).sum(axis=1).min()
            return float(1 - (1 - score) / (1 + (1 + _ODDS_AT_FENCE * (1 - score)) * squares**2))

    def share(self, value: Any) -> float:
        """The share of the time so far that was spent at likelier values."""
        raise NotImplementedError


class _Line(_Table):
    xs: np.ndarray
    shares: np.ndarray
    atoms: dict[float, float]

    @cached_property
    def _views(self) -> tuple[Any, Any]:
        """Bisecting these is ten times as quick as numpy on one value."""
        return self.xs.data, self.shares.data

    def share(self, value: float) -> float:
        if value in self.atoms:
            return self.atoms[value]
        xs, shares = self._views
        after = bisect_right(xs, value)
        if not 0 < after < len(xs):
            return float(shares[-1]) if after and value == xs[-1] else 1.0
        along = (value - xs[after - 1]) / (xs[after] - xs[after - 1])
        return float(shares[after - 1] + along * (shares[after] - shares[after - 1]))


class _Grid(_Table):
    starts: list[float]
    steps: list[float]
    shares: np.ndarray

    def share(self, value: tuple[float, ...]) -> float:
        shares = self.shares
        cell, alongs = [], []
        for x, start, step, size in zip(value, self.starts, self.steps, shares.shape, strict=True):
            place = (x - start) / step
            if not 0 <= place < size - 1.999:
                return 1.0
            cell.append(slice(int(place), int(place) + 2))
            alongs.append(place % 1)
        corners: list[float] = shares[tuple(cell)].ravel().tolist()
        for along in reversed(alongs):
            pairs = zip(corners[::2], corners[1::2], strict=True)
            corners = [near + along * (far - near) for near, far in pairs]
        return corners[0]


Rarity = _Line | _Grid


def rarity_of(estimate: Estimate) -> Rarity | None:
    """The scores under an estimate, unless it is too young."""
    if estimate.readings < LEAST_READINGS:
        return None
    doubt = 1 / (1 + (estimate.effective_readings or estimate.readings))
    return (_line if estimate.dimensions == 1 else _grid)(estimate, doubt)


def readings_until_refit(estimate: Estimate) -> int:
    wait = min(_GROWTH * estimate.readings, _MOST_BETWEEN_FITS)
    if (window := estimate.settings.window) and estimate.spacing:
        wait = min(wait, window / estimate.spacing / _FITS_IN_A_WINDOW)
    return max(round(wait), LEAST_READINGS)


def _line(estimate: Estimate, doubt: float) -> _Line:
    xs, heights = estimate.marginal(0).curve(_NODES)
    if xs.size:
        # A straight stretch of the curve needs few points, but its scores do not lie straight.
        more = np.union1d(xs, estimate.quantile(np.linspace(0, 1, _NODES)).clip(xs[0], xs[-1]))
        xs, heights = more, np.interp(more, xs, heights)
    places, weights = np.array(estimate.atoms).reshape(-1, 2).T
    lengths = np.convolve(np.diff(xs), [0.5, 0.5]) if xs.size > 1 else np.zeros(xs.size)
    masses, step = heights * lengths, estimate.step or 0.0
    spread = masses.sum() ** 2 / (masses @ heights) if masses.any() else 1.0
    atom_width = max(spread / _ATOM_SHARPNESS, step)
    shares = _likelier(np.append(heights, weights / atom_width), np.append(masses, weights))
    usual = shares <= np.clip(1 - doubt, *_USUAL)
    modes = [(x, x, mass) for x, mass in np.column_stack([places, weights])[usual[xs.size :]]]
    for first, last in _runs(usual[: xs.size]):
        below = masses[first:last].cumsum()
        modes.append((*np.interp(below[-1] * _QUARTILES, below, xs[first:last]), below[-1]))
    # A short record has a bump wherever it lingered, so it is judged by its own quartiles.
    lower, upper = estimate.quantile(_QUARTILES)
    quartiles = [mode[:2] for mode in modes if mode[2] > _VISITS * doubt] or [(lower, upper)]
    low, high = np.hsplit(np.array(quartiles), 2)
    least = max((upper - lower) * min(_FEW * doubt, 1.0), step)
    return _Line(
        doubt,
        (low + high) / 2,
        (high - low) / 2,
        _FENCE * max(_ODDS_AT_FENCE / estimate.readings, 1) * np.maximum(high - low, least),
        np.ascontiguousarray(xs),
        shares[: xs.size].copy(),
        dict(zip(places.tolist(), shares[xs.size :].tolist(), strict=True)),
    )


def _grid(estimate: Estimate, doubt: float) -> _Grid:
    axes, heights = estimate.grid(_GRID_POINTS[estimate.dimensions])
    shares = _likelier(heights.ravel(), heights.ravel()).reshape(heights.shape)
    starts = [float(axis[0]) for axis in axes]
    steps = [float(np.ptp(axis[:2])) or 1.0 for axis in axes]
    # Each usual cell is a box, and the fence lies half as far beyond them as they reach.
    usual = np.argwhere(shares <= _USUAL[1])
    fences = np.array([np.unique(cells).size for cells in usual.T]) * steps / 2
    padded = np.pad(shares, (0, 1), "edge")  # so that the last value begins a cell too
    return _Grid(doubt, starts + usual * steps, np.zeros(1), fences, starts, steps, padded)


def _runs(flags: np.ndarray) -> np.ndarray:
    """The start and the end of each run of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _likelier(heights: Floats, masses: Floats) -> Floats:
    """For each height, the share of the mass that lies at greater ones."""
    order = np.argsort(-heights)
    above = np.append(0.0, masses[order].cumsum())
    return np.asarray(above[np.searchsorted(-heights[order], -heights)] / (above[-1] or 1.0))

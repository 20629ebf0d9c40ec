"""Notices, from slow readings alone, that a signal no longer behaves as it did when it was fast.

Three features of each reading's rank are compared with their means at the time: how far it moved,
its level, and its distance from the median. Each has a cumulative sum test in both directions.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats

# For movement, level and spread, in standard deviations. Levels are the most correlated.
_ALLOWANCES, _THRESHOLDS = (0.25, 0.6, 0.35), (40.0, 60.0, 40.0)
_MOST_SCORE, _LEAST_DEVIATION = 4.0, 1e-3
_QUANTILES = 128
_PARTS, _UNEVEN = 8, 5.0


class Behaviour(msgspec.Struct):
    """Of one axis, read `lag` seconds apart."""

    quantiles: list[float]
    means: list[float]
    deviations: list[float]
    sums: list[float]
    rank: float | None = None

    @classmethod
    def of(cls, values: Floats, times: Floats, lag: float) -> Self:
        quantiles = np.quantile(values, (np.arange(_QUANTILES) + 0.5) / _QUANTILES, method="lower")
        ranks = _ranks(quantiles, values)
        moves, weights = _moves(ranks, times, lag)
        moved = (weights * moves).sum(axis=0).mean()
        scatter = np.sqrt((weights * (moves - moved) ** 2).sum(axis=0).mean())
        spreads = np.abs(ranks - 0.5)
        return cls(
            quantiles.tolist(),
            [float(mean) for mean in (moved, ranks.mean(), spreads.mean())],
            [max(float(each), _LEAST_DEVIATION) for each in (scatter, ranks.std(), spreads.std())],
            [0.0] * 6,
        )

    def departs(self, value: float, *, follows: bool) -> bool:
        """Take a reading, which `follows` if it came one lag after the last. Has it changed?"""
        rank = bisect_left(self.quantiles, value) + bisect_right(self.quantiles, value)
        before, self.rank = self.rank, rank / (2 * _QUANTILES)
        if before is None or not follows:
            return False
        for index, feature in enumerate((abs(self.rank - before), self.rank, abs(self.rank - 0.5))):
            score = (feature - self.means[index]) / self.deviations[index]
            score = min(max(score, -_MOST_SCORE), _MOST_SCORE)
            for slot, signed in ((2 * index, score), (2 * index + 1, -score)):
                self.sums[slot] = max(self.sums[slot] + signed - _ALLOWANCES[index], 0.0)
        return any(total > _THRESHOLDS[slot // 2] for slot, total in enumerate(self.sums))


def changed_pace(values: Floats, times: Floats, lag: float) -> bool:
    """Whether the signal moved clearly faster in an earlier part than in the later, or slower."""
    moves, weights = _moves(_ranks(np.sort(values), values), times, lag)
    moved = (weights * moves).sum(axis=0)
    if moved.size < 8 * _PARTS:
        return False
    means: Sequence[float] = [part.mean() for part in np.array_split(moved, 4 * _PARTS)]
    noise = np.sqrt(np.square(np.diff(means)).mean() / 2)
    for cut in range(4, len(means), 4):
        early, late = np.mean(means[:cut]), np.mean(means[cut:])
        error = noise * np.sqrt(1 / cut + 1 / (len(means) - cut))
        if abs(early - late) > max(_UNEVEN * error, 0.1 * (early + late)):
            return True
    return False


def _ranks(ordered: Floats, values: Floats) -> Floats:
    both = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    ranks: Floats = both / (2 * ordered.size)
    return ranks


def _moves(ranks: Floats, times: Floats, lag: float) -> tuple[Floats, Floats]:
    """From each reading to the two around one lag later, with weights that interpolate them."""
    starts = np.arange(max(int(times.searchsorted(times[-1] - lag)), 1))
    after = np.minimum(times.searchsorted(times[starts] + lag), times.size - 1)
    before = np.maximum(after - 1, 0)
    late = (times[starts] + lag - times[before]) / np.maximum(times[after] - times[before], 1e-12)
    late = late.clip(0, 1)
    return np.abs(ranks[[before, after]] - ranks[starts]), np.array([1 - late, late])

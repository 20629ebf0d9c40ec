"""Notices, from slow readings alone, that a signal no longer behaves as it did when it was fast.

Three features of each reading's rank are compared with their means at the time: how far it moved,
its level, and its distance from the median. Each has a cumulative sum test in both directions.
"""

from bisect import bisect_left, bisect_right
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats

# Changes of movement, level and spread that are let pass, in standard deviations.
_ALLOWANCES = 0.3, 0.6, 0.35
# A false alarm takes about exp(2 × this) readings, if the means are exact.
_EVIDENCE = 9.0
_MOST_SCORE, _LEAST_DEVIATION = 4.0, 1e-3
_QUANTILES = 128
_PARTS, _UNEVEN = 32, 5.0


class Behaviour(msgspec.Struct):
    """Of one axis, read `lag` seconds apart."""

    quantiles: list[float]
    means: list[float]
    deviations: list[float]
    thresholds: list[float]
    sums: list[float]
    rank: float | None = None

    @classmethod
    def of(cls, values: Floats, times: Floats, lag: float) -> Self:
        quantiles = np.quantile(values, (np.arange(_QUANTILES) + 0.5) / _QUANTILES, method="lower")
        ranks = _ranks(quantiles, values)
        moves, weights = _moves(ranks, times, lag)
        features = (weights * moves).sum(axis=0), ranks, np.abs(ranks - 0.5)
        means = [float(feature.mean()) for feature in features]
        scatter = np.sqrt((weights * (moves - means[0]) ** 2).sum(axis=0).mean())
        deviations = np.maximum([scatter, ranks.std(), features[2].std()], _LEAST_DEVIATION)
        # The long-run variance of each score: a feature that lingers needs more evidence.
        lags = (times[-1] - times[0]) / (_PARTS * lag)
        lingering = np.array([lags * _part_means(each).var() for each in features]) / deviations**2
        thresholds = _EVIDENCE * np.maximum(lingering, 1.5) / _ALLOWANCES
        return cls(quantiles.tolist(), means, deviations.tolist(), thresholds.tolist(), [0.0] * 6)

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
        return any(total > self.thresholds[slot // 2] for slot, total in enumerate(self.sums))


def changed_pace(values: Floats, times: Floats, lag: float) -> bool:
    """Whether the signal moved clearly faster in an earlier part than in the later, or slower."""
    moves, weights = _moves(_ranks(np.sort(values), values), times, lag)
    moved = (weights * moves).sum(axis=0)
    if moved.size < 2 * _PARTS:
        return False
    means = _part_means(moved)
    noise = np.sqrt(np.square(np.diff(means)).mean() / 2)
    for cut in range(4, len(means), 4):
        early, late = np.mean(means[:cut]), np.mean(means[cut:])
        error = noise * np.sqrt(1 / cut + 1 / (len(means) - cut))
        if abs(early - late) > max(_UNEVEN * error, 0.1 * (early + late)):
            return True
    return False


def _part_means(feature: Floats) -> Floats:
    return np.array([part.mean() for part in np.array_split(feature, min(_PARTS, feature.size))])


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

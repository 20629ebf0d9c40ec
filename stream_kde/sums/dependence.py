"""What the spread between blocks of time says about error, and whether they are independent.

Blocks are compared through a few *signals*, such as the level and the spread of their readings.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats, Singles
from stream_kde.jit import compiled, vectorised

# A change between earlier and later blocks that is under this many standard deviations of a reading
# is too small to call drift, even where a long record makes it significant.
_LEAST_CHANGE = 0.3


class Dependence(NamedTuple):
    blocks: float  # how many equal blocks the unequal ones are worth
    independent: float = 1.0  # the independent readings that the slowest signal is worth
    memory: float = 0.0  # the correlation of neighbouring blocks
    shift: float = 0.0  # the largest change between earlier and later blocks, in standard errors
    modes: float = 2.0  # in how many independent ways a kernel estimate varies

    @property
    def shortfall(self) -> float:
        """The factor by which blocks that resemble their neighbours understate a variance."""
        chance: float = self.blocks**-0.5
        memory = min(max(self.memory - chance, 0.0) / max(1 - chance, 0.1), 0.9)
        return (1 + memory) / (1 - memory)


def mean_and_long_run(sums: np.ndarray, seconds: Floats) -> tuple[Floats, Floats]:
    """From sums whose first index is the block: their mean per second, and its long-run variance.

    The long-run variance is the variance of that mean, times the blocks' total seconds.
    """
    flat = np.ascontiguousarray(sums, np.float32).reshape(seconds.size, -1)
    mean, long_run = _mean_and_long_run(flat, seconds)
    return mean.reshape(sums.shape[1:]), long_run.reshape(sums.shape[1:])


@vectorised
def _mean_and_long_run(sums: Singles, seconds: Floats) -> tuple[Floats, Floats]:
    mean, long_run, observed = np.zeros(sums.shape[1]), np.zeros(sums.shape[1]), 0.0
    for block in range(seconds.size):
        observed += seconds[block]
        for i in range(mean.size):
            mean[i] += sums[block, i]
    for i in range(mean.size):
        mean[i] /= observed
    for block in range(seconds.size):
        length, weight = seconds[block], 1 / (seconds[block] * max(seconds.size - 1, 1))
        for i in range(mean.size):
            long_run[i] += weight * (sums[block, i] - mean[i] * length) ** 2
    return mean, long_run


def rank_signals(sums: Floats) -> Floats:
    """Each block's level and spread, from sums by (block, knot).

    They are measured in ranks, so that no wild value can dominate them, and scaled so that a single
    reading has variance 1.
    """
    signals: Floats = sums @ _rank_scores(sums.sum(axis=0, dtype=np.float64))
    return signals


@compiled
def _rank_scores(masses: Floats) -> Floats:
    scores, total, below = np.empty((masses.size, 2)), 0.0, 0.0
    for mass in masses:
        total += mass
    for i in range(masses.size):
        level = math.cos(math.pi * (below + masses[i] / 2) / total)
        scores[i, 0], scores[i, 1], below = level, level * level, below + masses[i]
    for signal in range(2):
        mean = squares = 0.0
        for i in range(masses.size):
            mean += scores[i, signal] * masses[i]
        mean /= total
        for i in range(masses.size):
            squares += (scores[i, signal] - mean) ** 2 * masses[i]
        scale = math.sqrt(total / squares) if squares > 1e-12 * total else 0.0
        for i in range(masses.size):
            scores[i, signal] = (scores[i, signal] - mean) * scale
    return scores


def measure(signals: Floats, seconds: Floats) -> Dependence:
    """How far the blocks depend on each other, and whether they drift.

    `signals` is by (block, signal): the block's seconds times its deviation from the overall mean.
    """
    if seconds.size < 3 or not signals.any():
        return Dependence(float(1 / np.square(seconds / seconds.sum()).sum()))
    return Dependence(*_measure(np.ascontiguousarray(signals), np.ascontiguousarray(seconds)))


@compiled
def _measure(signals: Floats, seconds: Floats) -> tuple[float, float, float, float, float]:
    count, observed, squares = seconds.size, 0.0, 0.0
    for length in seconds:
        observed, squares = observed + length, squares + length * length
    total = total_squares = total_local = largest = shift = 0.0
    memory = -math.inf
    for signal in range(signals.shape[1]):
        long_run, local, previous = 0.0, 1e-9 * observed / count, 0.0
        for k in range(count):
            mean = signals[k, signal] / seconds[k]
            long_run += seconds[k] * mean * mean / (count - 1)
            # `local` is the same variance from neighbours' differences, which a trend hardly moves.
            if k:
                local += (
                    (mean - previous) ** 2 / (1 / seconds[k] + 1 / seconds[k - 1]) / (count - 1)
                )
            previous = mean
        before = so_far = 0.0
        for k in range(count - 1):
            before, so_far = before + seconds[k], so_far + signals[k, signal]
            evidence = max(before * (1 - before / observed), 1e-12 * observed)
            change = abs(so_far) / evidence
            if change > _LEAST_CHANGE:
                shift = max(shift, change * math.sqrt(evidence / local))
        # 1 - local/long_run is the correlation of neighbouring blocks. Pooling the signals could
        # hide a slow one, so each is also judged alone, less 0.15 for its greater noise.
        memory = max(memory, 1 - local / (long_run + 1e-12 * observed / count) - 0.15)
        total, total_squares = total + long_run, total_squares + (long_run / observed) ** 2
        total_local, largest = total_local + local, max(largest, long_run)
    # Kernel estimates vary in about twice as many ways as these signals do.
    modes = 2 * (total / observed) ** 2 / total_squares if total_squares else 2.0
    return (
        observed**2 / squares,
        observed / largest,
        max(memory, 1 - total_local / total),
        shift,
        modes,
    )


def standard_errors(blocks: Floats, level: float) -> float:
    """How many standard errors an interval needs on each side, from sums by (block, knot).

    It is Student's quantile, widened where neighbouring blocks resemble each other.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")
    seconds = blocks.sum(axis=1)
    found = measure(rank_signals(blocks)[seconds > 0], seconds[seconds > 0])
    freedom = max(found.blocks / found.shortfall - 1, 2.0)
    return student_quantile((1 + level) / 2, freedom) * math.sqrt(found.shortfall)


def student_quantile(chance: float, freedom: float) -> float:
    """For a chance above ½ and 2 or more degrees of freedom. It spares importing scipy.special.

    Hill's Algorithm 395 (1970) turns t into a normal deviate, and is inverted here by iteration.
    """
    a, normal = freedom - 0.5, NormalDist().inv_cdf(min(chance, 1 - 1e-16))
    b, y = 48 * a * a, normal**2
    for _ in range(8):
        higher = (((0.4 * y + 3.3) * y + 24) * y + 85.5) / (0.8 * y * y + 100 + b)
        y = (normal / (1 + (y + 3 - higher) / b)) ** 2
    return math.sqrt(freedom * math.expm1(y / a))

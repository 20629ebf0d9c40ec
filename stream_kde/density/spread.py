"""What the spread between blocks of time says about error, dependence included."""

import numpy as np
from scipy.special import stdtrit

from stream_kde.arrays import Floats

FEWEST_BLOCKS = 2.5
DEALT_BLOCKS = 16


def effective_blocks(seconds: Floats) -> float:
    """How many equal blocks these unequal ones are worth."""
    shares = seconds / seconds.sum()
    return float(1 / (shares @ shares))


def enough_blocks(blocks: Floats) -> Floats:
    """`blocks`, or where too few hold the time, their knots dealt out as independent readings."""
    if effective_blocks(blocks.sum(axis=1)) >= FEWEST_BLOCKS:
        return blocks
    count = blocks.shape[1]
    hands = np.random.default_rng(0).permutation(count) % DEALT_BLOCKS
    dealt = np.zeros((DEALT_BLOCKS, count))
    dealt[hands, np.arange(count)] = blocks.sum(axis=0)
    return dealt


def deviations(sums: Floats, seconds: Floats) -> Floats:
    """Centre `sums` (anything, block), so that a row's squares add to the variance of its share."""
    total = seconds.sum()
    shares = seconds / total
    scale = 1 / (total * np.sqrt(np.maximum(1 - shares, 1e-3)))
    return np.asarray((sums - sums.sum(axis=-1, keepdims=True) * shares) * scale)


def standard_errors(blocks: Floats, level: float) -> float:
    """How many standard errors an interval needs on each side.

    This is Student's quantile, widened where neighbouring blocks resemble each other: they are
    then shorter than the signal's memory, and their spread understates the error.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")
    seconds = blocks.sum(axis=1)
    count = effective_blocks(seconds)
    below = deviations(np.cumsum(blocks, axis=1).T, seconds)
    likeness = float(np.sum(below[:, 1:] * below[:, :-1]) / (np.sum(below**2) + 1e-20)) + 1 / count
    # Independent blocks show about this much by chance.
    likeness = min(max(likeness - 1 / np.sqrt(count), 0.0) / max(1 - 1 / np.sqrt(count), 0.1), 0.9)
    inflation = (1 + likeness) / (1 - likeness)
    return float(stdtrit(max(count / inflation - 1, 2.0), (1 + level) / 2) * np.sqrt(inflation))

"""The error of an answer, as the spread between blocks of time shows it.

Each block holds the seconds that were spent at each knot during one stretch of the record. Long
blocks are nearly independent of each other, however much the readings within them repeat.
"""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.sums.dependence import effective_blocks

_FEWEST_BLOCKS = 2.5
_DEALT_BLOCKS = 16


def replicates(blocks: Floats) -> Floats:
    """Seconds by (block, knot), in enough blocks for their spread to show the error.

    If only one or two blocks hold all the time, their knots are dealt at random into new blocks,
    as if the readings were independent.
    """
    if effective_blocks(blocks.sum(axis=1)) >= _FEWEST_BLOCKS:
        return blocks
    hands = np.random.default_rng(0).permutation(blocks.shape[1]) % _DEALT_BLOCKS
    return np.asarray((np.arange(_DEALT_BLOCKS)[:, None] == hands) * blocks.sum(axis=0))


def deviations(sums: Floats, seconds: Floats) -> Floats:
    """How far each block is from the mean per second, for `sums` whose last index is the block.

    The deviations are scaled so that their squares add up to the variance of that mean.
    """
    total = seconds.sum()
    shares = seconds / total
    centred = sums - sums.sum(axis=-1, keepdims=True) * shares
    return np.asarray(centred / (total * np.sqrt(np.maximum(1 - shares, 1e-3))))


def regrouped(blocks: Floats, groups: int) -> Floats:
    """Neighbouring blocks joined into at most so many, of about equal time."""
    seconds = blocks.sum(axis=1)
    places = ((seconds.cumsum() - seconds / 2) * (groups / seconds.sum())).astype(int)
    return np.add.reduceat(blocks, np.unique(places, return_index=True)[1])

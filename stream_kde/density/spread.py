"""The error of an answer, as the spread between blocks of time shows it.

Each block holds the seconds that were spent at each knot during one stretch of the record. Long
blocks are nearly independent of each other, however much the readings within them repeat.
"""

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.density.pieces import Piece

_FEWEST_BLOCKS = 2.5
_DEALT_BLOCKS = 16


def replicates(piece: Piece) -> Piece:
    """The piece, with enough blocks for the variance between them to estimate the error.

    If only one or two blocks hold all the time, the knots are shuffled into 16 artificial blocks,
    as if the readings were independent.
    """
    if _FEWEST_BLOCKS * (piece.by_block @ piece.by_block) <= piece.seconds**2:
        return piece
    hands = np.random.default_rng(0).permutation(piece.knots.size) % _DEALT_BLOCKS
    return Piece(piece.knots, (np.arange(_DEALT_BLOCKS)[:, None] == hands) * piece.by_knot)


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

"""Seconds by block and knot, and the error that the spread between blocks shows."""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import vectorised
from stream_kde.sums.dependence import effective_blocks

FEWEST_BLOCKS = 2.5
DEALT_BLOCKS = 16


class Tally(NamedTuple):
    """A table of seconds by (block, knot), with its sums each way."""

    blocks: Floats
    by_block: Floats
    by_knot: Floats
    total: float
    visits: int  # how many of its entries are not 0


def tally(blocks: Floats) -> Tally:
    blocks = np.ascontiguousarray(blocks, np.float64)
    by_block, by_knot = np.empty(len(blocks)), np.zeros(blocks.shape[1])
    return Tally(blocks, by_block, by_knot, *_add_up(blocks, by_block, by_knot))


def replicates(seconds: Tally) -> Tally:
    """Blocks whose spread can stand for the error.

    Where two or so hold all the time, the knots are dealt at random to new ones, as if the readings
    were independent.
    """
    if effective_blocks(seconds.by_block) >= FEWEST_BLOCKS:
        return seconds
    count = seconds.by_knot.size
    hands = np.random.default_rng(0).permutation(count) % DEALT_BLOCKS
    dealt = np.zeros((DEALT_BLOCKS, count))
    dealt[hands, np.arange(count)] = seconds.by_knot
    return tally(dealt)


def deviations(sums: Floats, seconds: Floats) -> Floats:
    """Each block's departure from its row's mean rate, for `sums` whose last index is the block.

    They are scaled so that a row's squares add to the variance of that mean.
    """
    centred = np.array(sums, np.float64, order="C")
    rows = centred.reshape(-1, seconds.size)
    centre(rows, np.ascontiguousarray(seconds), np.empty(len(rows)))
    return centred


@vectorised
def centre(rows: Floats, seconds: Floats, shares: Floats) -> None:
    """`deviations` in place, of as many columns as there are blocks. `shares` gets the means."""
    total, scales = 0.0, np.empty(seconds.size)
    for block in range(seconds.size):
        total += seconds[block]
    for block in range(seconds.size):
        scales[block] = 1 / (total * np.sqrt(max(1 - seconds[block] / total, 1e-3)))
    for row in range(shares.size):
        share = 0.0
        for block in range(seconds.size):
            share += rows[row, block]
        shares[row] = share = share / total
        for block in range(seconds.size):
            rows[row, block] = (rows[row, block] - share * seconds[block]) * scales[block]


@vectorised
def _add_up(blocks: Floats, by_block: Floats, by_knot: Floats) -> tuple[float, int]:
    total, visits = 0.0, 0
    for block in range(by_block.size):
        seconds = 0.0
        for knot in range(by_knot.size):
            held = blocks[block, knot]
            by_knot[knot] += held
            seconds, visits = seconds + held, visits + (held > 0)
        by_block[block], total = seconds, total + seconds
    return total, visits

"""Keeping, merging and forgetting blocks: stretches of observed time with full-rate sums.

Closed blocks are most of a state, so each sum is packed into a whole number, its *code*: the sum is
the code squared, times the block's `unit`. In 16 bits, a cell with a thousandth of a block's time
is kept to 0.05%. The exact total of each cell is kept too, until a window forgets part of it.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Record
from stream_kde.jit import compiled, vectorised

BLOCKS = 32
# Entry k describes the k-th oldest block. The one after the closed blocks is open.
BLOCK = np.dtype(
    [
        ("clock", "f8"),  # when it began, on the observed clock
        ("time", "f8"),  # the same moment as a timestamp, in which outages count too
        ("readings", "f8"),
        ("unit", "f8"),
    ]
)
PROGRESS = np.dtype(
    [
        ("closed", "i8"),
        ("clock", "f8"),
        ("due", "f8"),  # the clock at which the open block closes; 0 before it has begun
        ("window", "f8"),
    ]
)


@compiled
def close(
    open_block: Floats, codes: np.ndarray, totals: Floats, blocks: Record, state: Record
) -> None:
    """Make the open block the newest closed one. To make room, two short neighbours merge."""
    if state["closed"] == BLOCKS:
        first, both = shortest_pair(blocks, BLOCKS), np.zeros(totals.size)
        for k in range(first, first + 2):
            _add_unpacked(codes[k], blocks[k]["unit"], both)
        blocks[first]["unit"] = _pack(both, codes[first])
        blocks[first]["readings"] += blocks[first + 1]["readings"]
        remove(first + 1, codes, blocks, state)
    blocks[state["closed"]]["unit"] = _pack(open_block, codes[state["closed"]])
    for cell in range(totals.size):
        totals[cell], open_block[cell] = totals[cell] + open_block[cell], 0
    state["closed"] += 1
    blocks[state["closed"]]["clock"], blocks[state["closed"]]["readings"] = state["clock"], 0


@compiled
def shortest_pair(blocks: Record, closed: int) -> int:
    """The first of the two neighbouring closed blocks that are shortest together."""
    best, least = 0, math.inf
    for k in range(closed - 1):
        seconds = blocks[k + 2]["clock"] - blocks[k]["clock"]
        # The margin picks the oldest of equal pairs, whichever way their lengths were rounded.
        if seconds < least * (1 - 1e-4):
            best, least = k, seconds
    return best


@compiled
def remove(index: int, codes: np.ndarray, blocks: Record, state: Record) -> None:
    for k in range(index, state["closed"]):
        blocks[k], row, later = blocks[k + 1], codes[k], codes[min(k + 1, BLOCKS - 1)]
        for cell in range(row.size):
            row[cell] = later[cell]
    state["closed"] -= 1


@compiled
def pack_table(table: Floats, codes: np.ndarray, blocks: Record) -> None:
    for k in range(len(table)):
        blocks[k]["unit"] = _pack(table[k], codes[k])


@compiled
def unpack_table(codes: np.ndarray, blocks: Record, exact: Floats, table: Floats) -> None:
    """Fill the table. If `exact` totals are given, its columns are scaled to add up to them."""
    scales = np.zeros(table.shape[1])
    for k in range(len(table) if exact.size else 0):
        _add_unpacked(codes[k], blocks[k]["unit"], scales)
    for cell in range(scales.size):
        scales[cell] = exact[cell] / max(scales[cell], 1e-300) if exact.size else 1.0
    for k in range(len(table)):
        unit = blocks[k]["unit"]
        for cell in range(scales.size):
            table[k, cell] = unit * codes[k, cell] * abs(float(codes[k, cell])) * scales[cell]


@vectorised
def _pack(sums: Floats, codes: np.ndarray) -> float:
    """Write the sums into `codes` as whole numbers, and return the unit that unpacks them.

    No sum is rounded to 0, since this block may come to be all that a window has of a value.
    """
    size = 1e-280
    for cell in range(sums.size):
        size += abs(sums[cell])
    per_unit = float(np.iinfo(codes.dtype).max) ** 2 / size
    for cell in range(sums.size):
        code = max(np.rint(math.sqrt(abs(sums[cell]) * per_unit)), 1.0 if sums[cell] else 0.0)
        codes[cell] = np.int32(math.copysign(code, sums[cell]))
    return 1 / per_unit


@compiled
def _add_unpacked(codes: np.ndarray, unit: float, sums: Floats) -> None:
    for cell in range(sums.size):
        sums[cell] += unit * codes[cell] * abs(float(codes[cell]))

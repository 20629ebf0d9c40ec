"""The sums of the closed blocks, which are most of a state, packed into 16 bits each.

Each cell's total over the blocks is kept exactly. How it divides among them is kept as whole
numbers, its *parts*, in a row (a *slot*) for each block. Parts of 30,000 and 10,000 in a total of
8 s stand for 6 s and 2 s. A cell's largest part is at least 16,000, which sets the precision.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Indices, Integers, Singles
from stream_kde.jit import compiled

SLOTS = 32
_TILE = 64  # cells
# The parts by (slot, cell), 0 in a free slot, and the total of each cell's absolute sums.
Closed = tuple[np.ndarray, Floats]


@compiled
def store(closed: Closed, slot: int, open_block: Floats) -> None:
    """Empty the open block into a free slot."""
    (parts, totals), most = closed, _most(closed[0])
    wholes = np.empty((2, _TILE), np.uint32)
    for first in range(0, totals.size, _TILE):
        # With several axes a block reaches few cells, so whole tiles can be skipped.
        count, reached = min(_TILE, totals.size - first), False
        for i in range(count):
            reached |= open_block[np.uint64(first + i)] != 0
        count *= reached
        _add_up(parts, first, count, wholes)
        for i in range(count):
            cell, whole, largest = np.uint64(first + i), wholes[0, i], wholes[1, i]
            added, total = open_block[cell], totals[cell]
            if added:
                part = added / total * whole if whole else np.sign(added) * most / 2
                top = max(abs(part), largest)
                if top < most / 4 or top > most:
                    part = _rescale(parts, first + i, part, top)
                parts[slot, cell], open_block[cell] = _rounded(part), 0
                totals[cell] = total + abs(added)


@compiled
def drop(closed: Closed, slot: int) -> None:
    """Take a block out of the totals, and free its slot."""
    parts, totals = closed
    whole = _wholes(parts)
    for cell in range(totals.size):
        totals[cell] *= 1 - abs(float(parts[slot, cell])) / max(whole[cell], 1)
        parts[slot, cell] = 0


@compiled
def unpack(closed: Closed, slots: Integers, sums: Floats) -> None:
    """Write the sums of these slots to the first rows."""
    parts, totals = closed
    whole, units = _wholes(parts), np.empty(totals.size)
    for cell in range(totals.size):
        units[cell] = totals[cell] / max(whole[cell], 1)
    for row in range(slots.size):
        slot = slots[row]
        for cell in range(totals.size):
            sums[row, cell] = parts[slot, cell] * units[cell]


@compiled
def pack(sums: Singles, blocks: int, closed: Closed) -> None:
    """Write sums by (cell, block) to empty parts, with each block in the slot of its number."""
    parts, totals = closed
    for cell in range(np.uint64(totals.size)):
        total = largest = 0.0
        for slot in range(np.uint64(blocks)):
            total, largest = total + abs(sums[cell, slot]), max(largest, abs(sums[cell, slot]))
        totals[cell], scale = total, _most(parts) / 2 / max(largest, 1e-290)
        for slot in range(np.uint64(blocks if total else 0)):
            parts[slot, cell] = _rounded(sums[cell, slot] * scale)


@compiled
def merge(closed: Closed, kept: int, freed: int) -> None:
    """Add one slot's parts to another's."""
    parts, totals = closed
    if np.iinfo(parts.dtype).min < 0:
        # What cancels between parts of opposite sign is no longer in the total.
        whole = _wholes(parts)
        for cell in range(totals.size):
            a, b = float(parts[kept, cell]), float(parts[freed, cell])
            totals[cell] *= 1 - (abs(a) + abs(b) - abs(a + b)) / max(whole[cell], 1)
    both, most, top = np.empty(parts.shape[1], np.int32), _most(parts), np.int32(0)
    for cell in range(both.size):
        both[cell], parts[freed, cell] = np.int32(parts[kept, cell]) + parts[freed, cell], 0
        top = max(top, np.int32(abs(both[cell])))
    for cell in range(both.size if top > most else 0):
        if abs(both[cell]) > most:
            both[cell] = _rescale(parts, cell, float(both[cell]), abs(float(both[cell])))
    for cell in range(both.size):
        parts[kept, cell] = both[cell]


@compiled
def _wholes(parts: np.ndarray) -> Indices:
    wholes = np.empty((2, parts.shape[1]), np.uint32)
    _add_up(parts, 0, parts.shape[1], wholes)
    return wholes[0, :]


@compiled
def _add_up(parts: np.ndarray, first: int, count: int, wholes: Indices) -> None:
    """Write the sum and the largest of the absolute parts, for so many cells from the first."""
    for i in range(count):
        total = top = np.uint32(0)
        for slot in range(SLOTS):
            part = np.uint32(abs(parts[slot, np.uint64(first + i)]))
            total, top = np.uint32(total + part), max(top, part)
        wholes[0, i], wholes[1, i] = total, top


@compiled
def _rescale(parts: np.ndarray, cell: int, part: float, largest: float) -> float:
    """Scale a cell's parts so that the largest has room to double. Returns `part` scaled alike."""
    scale = _most(parts) / 2 / largest
    for slot in range(SLOTS):
        parts[slot, cell] = _rounded(parts[slot, cell] * scale)
    return _rounded(part * scale)


@compiled
def _most(parts: np.ndarray) -> int:
    return min(int(np.iinfo(parts.dtype).max), 2**31 // SLOTS)


@compiled
def _rounded(part: float) -> float:
    """A part is never rounded to 0, since a window may come to hold only that block."""
    return math.copysign(max(np.rint(abs(part)), 1.0 if part else 0.0), part)

"""Where items fall among the cells of a basis, and carrying sums from the items to the cells.

An item is a reading, or a cell of another basis: an old knot when the knots move, say.
"""

from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats, Indices, Singles
from stream_kde.jit import compiled, vectorised


class Placement(NamedTuple):
    """A sparse linear map: item i is shared among the cells `cells[i] + offsets[k]`, out of `size`.

    On a lattice the offsets lead to the knots around the item, and are a tuple so that the compiler
    unrolls their loop. `shares` then has the upper knot's share, by (axis, item). At given points
    the offsets are an array, and `shares` is by (item, k).
    """

    cells: Indices
    shares: Singles
    offsets: tuple[int, ...] | Indices
    size: int

    def move_rows(self, sums: np.ndarray) -> Floats:
        """From sums by (row, item) to sums by (row, cell)."""
        return _move_rows(np.ascontiguousarray(sums, np.float64), self)


@compiled
def add_item(sums: np.ndarray, placed: Placement, item: int | np.uint64, weight: float) -> None:
    """Share an item's weight among the sums of its cells."""
    cell, axes = placed.cells[item], len(placed.offsets) // 4 + 1
    for k in range(len(placed.offsets)):
        part = weight
        if isinstance(placed.offsets, tuple):
            for axis in range(axes):
                upper = part * np.float64(placed.shares[axis, item])
                part = upper if k >> (axes - 1 - axis) & 1 else part - upper
        else:
            part *= placed.shares[item, k]
        sums[np.uint64(cell + placed.offsets[k])] += part


@vectorised
def carry(sums: np.ndarray, placed: Placement, moved: Floats) -> None:
    """Add the items' sums to those of their cells in `moved`."""
    cells, first, stop = placed.cells, np.uint64(0), np.uint64(0)
    # Where long runs of items on one axis share a cell, it is quicker to add each run up first.
    while len(placed.offsets) == 2 and 8 * placed.size < cells.size and stop < cells.size:
        first, whole, upper = stop, 0.0, 0.0
        while stop < cells.size and cells[stop] == cells[first]:
            stop += np.uint64(1)
        for item in range(first, stop):
            whole, upper = whole + sums[item], upper + sums[item] * placed.shares[0, item]
        moved[cells[first]] += whole - upper
        moved[cells[first] + 1] += upper
    for item in range(stop, np.uint64(cells.size)):
        if sums[item]:
            add_item(moved, placed, item, float(sums[item]))


@compiled
def _move_rows(sums: Floats, placed: Placement) -> Floats:
    moved = np.zeros((len(sums), placed.size))
    for row in range(len(sums)):
        carry(sums[row], placed, moved[row])
    return moved

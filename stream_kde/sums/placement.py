"""Where items fall among the cells of a basis, and carrying sums from the items to the cells.

An item is a reading, or a cell of another basis: an old knot when the knots move, say.
"""

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Indices, Singles
from stream_kde.jit import compiled

# On a lattice the offsets are a cell's corners, in a tuple so that the compiler unrolls their loop.
Offsets = tuple[int, ...] | Indices
Placed = tuple[Indices, Singles, Offsets]
Item = int | np.uint64
_ONE = np.uint64(1)


class Placement(msgspec.Struct, frozen=True):
    """Item i adds its kth share (`share_of`) to sum cells[i] + offsets[k], among `size`.

    On a lattice, `shares` is by (axis, item) and has the upper knot's share on each axis. At given
    points it is by (item, k).
    """

    cells: np.ndarray
    shares: np.ndarray
    offsets: Offsets
    size: int

    @property
    def arrays(self) -> Placed:
        return self.cells, self.shares, self.offsets

    def move(self, sums: np.ndarray) -> Singles:
        """Carry sums by (item, column) over to the cells."""
        moved = np.zeros((self.size, sums.shape[1]), np.float32)
        carry(sums.astype(np.float32, "C", copy=False), np.empty(0), self.arrays, moved)
        return moved

    def move_rows(self, sums: Floats) -> Singles:
        """The same for sums with a column for each item, as blocks have them."""
        return self.move(sums.T).T


@compiled
def share_of(weight: float, shares: Singles, offsets: Offsets, item: Item, k: int) -> float:
    """The part of an item's weight that goes to its kth cell."""
    if not isinstance(offsets, tuple):
        return float(weight * shares[item, k])
    axes = len(offsets) // 4 + 1
    for axis in range(axes):
        upper = weight * np.float64(shares[axis, item])
        weight = upper if k >> (axes - 1 - axis) & 1 else weight - upper
    return weight


@compiled
def carry(sums: Singles, masses: Floats, placed: Placed, moved: Singles) -> None:
    """Add each item's row of sums to the rows of its cells in `moved`.

    If any `masses` are given, items that have none are skipped.
    """
    cells, shares, offsets = placed
    columns = np.uint64(sums.shape[1])
    for item in range(np.uint64(cells.size)):
        occupied = masses.size > 0 and masses[item] != 0
        for column in range(np.uint64(0) if masses.size else columns):
            occupied |= sums[item, column] != 0
        for k in range(len(offsets) if occupied else 0):
            share = np.float32(share_of(1.0, shares, offsets, item, k))
            target = np.uint64(cells[item] + offsets[k])
            for column in range(columns if share else np.uint64(0)):
                moved[target, column] += share * sums[item, column]


@compiled
def project(sums: Floats, placed: Placed, size: int) -> Floats:
    """`Placement.move` for a single column, in double precision."""
    cells, shares, offsets = placed
    terms = np.zeros(size)
    if not isinstance(offsets, tuple):
        for i in range(np.uint64(cells.size)):
            for k in range(len(offsets)):
                terms[cells[i] + offsets[k]] += sums[i] * shares[i, k]
        return terms
    # Many neighbouring items fall between the same terms, so each such run is summed first. The
    # loop does that without a branch, since the processor cannot predict where a run ends.
    last, whole, upper, run = len(offsets) // 4, 0.0, 0.0, np.uint64(0)
    totals, items = np.empty((cells.size + 1, 2)), np.empty(cells.size + 1, np.uint32)
    totals[0, 0], totals[0, 1], cell, previous = 0.0, 0.0, -1, np.uint64(0)
    for i in range(np.uint64(cells.size)):
        if last and not sums[i]:  # most cells of several axes are empty
            continue
        begins, cell = cells[i] != cell, cells[i]
        for axis in range(last):
            begins |= shares[axis, i] != shares[axis, previous]
        run += np.uint64(begins)
        whole, upper = whole + sums[i], upper + sums[i] * shares[last, i]
        totals[run, 0], totals[run, 1], items[run], previous = whole, upper, i, np.uint64(i)
    for j in range(run):
        whole, upper = totals[j + _ONE, 0] - totals[j, 0], totals[j + _ONE, 1] - totals[j, 1]
        item = np.uint64(items[j + _ONE])
        for k in range(0, len(offsets) if whole else 0, 2):
            both = share_of(1.0, shares, offsets, item, k) + share_of(
                1.0, shares, offsets, item, k + 1
            )
            terms[np.uint64(cells[item] + offsets[k])] += both * (whole - upper)
            terms[np.uint64(cells[item] + offsets[k + 1])] += both * upper
    return terms


@compiled
def term_variance(means: Floats, placed: Placed, size: int) -> float:
    """The summed variances of a reading's terms, if it falls on item i with chance means[i]."""
    _, shares, offsets = placed
    variance = 0.0
    for i in range(np.uint64(means.size)):
        squares = 0.0
        for k in range(len(offsets)):
            share = share_of(1.0, shares, offsets, i, k)
            squares += share * share
        variance += means[i] * squares
    for mean in project(means, placed, size):
        variance -= mean * mean
    return variance

"""Linear binning on unevenly spaced knots, and noticing when the knots no longer fit.

A reading between two knots is shared between them, and the nearer one gets more. The knots stop
fitting a batch of readings in three ways:

- a reading lies beyond the outermost knots;
- a *stray* lies in a *void*, a cell too wide to share it, as between a fault code and the signal;
- one cell has become *crowded*: it holds so much of the time that it blurs the density.
"""

import numpy as np
from numpy.typing import NDArray

from stream_kde.arrays import Flags, Floats, Indices, Integers, Record, Singles
from stream_kde.jit import compiled
from stream_kde.sums.points import holding

AXIS = np.dtype(
    [
        ("knots", "i8"),
        ("middle", "f8"),  # the table that finds a reading's cell is finest around this value,
        ("reach", "f8"),  # and has half of its buckets within this distance of it
        ("stray", "f8"),  # the newest reading that fell in a void cell
        ("chosen", "f8"),  # the observed clock when the knots were chosen
        ("lowest", "f8"),  # of all readings ever, as is the highest
        ("highest", "f8"),
        ("credit", "f8"),  # from 0 to 1: what is left to spend on moving the knots for a few strays
    ]
)
# The credit that a move costs, by the number of axes: more axes have more cells to move.
_COST_OF_A_MOVE = (0.0, 1 / 24, 1 / 6, 1 / 2)
_CREDIT_PER_BATCH = 1 / 1500
# A stray value that recurs is a code, and needs a knot. Others are a tail, and cost this much.
_COST_OF_A_TAIL = 0.5
# Readings that are sampled while a cell could go from empty to crowded.
_SAMPLES = 64
# How many times its even share of the time makes a cell crowded. The second number is for fresh
# knots, or a trend would have them moved for every cell that it fills.
_CROWDED = 4.0, 12.0
# A single axis keeps to closer limits for its first batches, which settle its quantiles.
_FIRST_BATCHES, _CROWDED_AT_FIRST = 300, (2.5, 4.0)
# Readings that fall exactly on a knot are counted up to this many, to tell values that recur.
ENOUGH_HITS = 16
_ONE = np.uint64(1)
_NORMAL = 2.0**54  # scales the tiniest gap between floats to one whose reciprocal is finite
# By axis: the cell of the last knot below each bucket, and the reciprocal of each cell's width.
Lookup = tuple[NDArray[np.uint16], Floats]
# A batch is passed as its first and last row. Slices of arrays would cost a tenth more time.
Rows = tuple[np.uint64, np.uint64]


@compiled
def _lookup(knots: Floats, axes: Record, readings: int) -> Lookup:
    """Tables for `_locate`. They are larger for more readings, which changes only its speed."""
    size = min(max(readings, 256), 8192)
    below, inverse = np.zeros((len(knots), size), np.uint16), np.empty(knots.shape)
    buckets = np.empty(knots.shape[1], np.uint32)
    for a in range(len(knots)):
        count, cell = axes[a]["knots"] - 1, np.uint16(0)
        _bucket(knots, a, (np.uint64(0), np.uint64(count)), axes[a], size, buckets)
        for i in range(count):
            below[a, buckets[i] + 1] = i
            inverse[a, i] = 1 / ((knots[a, i + 1] - knots[a, i]) * _NORMAL)
        for bucket in range(size):
            below[a, bucket] = cell = max(cell, below[a, bucket])
    return below, inverse


@compiled
def _bucket(columns: Floats, a: int, rows: Rows, axis: Record, size: int, buckets: Indices) -> None:
    """Give each value a bucket. Buckets widen away from the middle, and keep the values' order."""
    middle, scale, half = axis["middle"], 1 / max(axis["reach"], 1e-150), (size - 2) / 2
    for i in range(rows[1] - rows[0]):
        offset = (columns[a, rows[0] + i] - middle) * scale
        place = half - half / (1 + abs(offset))
        buckets[i] = np.int32(half + (place if offset > 0 else -place))


@compiled
def _locate(
    columns: Floats,
    a: int,
    rows: Rows,
    knots: Floats,
    tables: Lookup,
    buckets: Indices,
    cells: Indices,
    shares: Singles,
) -> None:
    """Each value's cell, and the share of it that the upper knot gets. None may lie outside."""
    (below, inverse), (start, stop), missed = tables, rows, False
    # Most values are in their bucket's first cell or the next. The rest need a binary search.
    for i in range(start, stop):
        value, cell = columns[a, i], np.uint64(below[a, buckets[i - start]])
        cell += np.uint64(value >= knots[a, cell + _ONE])
        cells[a, i], shares[a, i] = cell, (value - knots[a, cell]) * _NORMAL * inverse[a, cell]
    for i in range(start, stop):
        missed |= shares[a, i] >= 1
    for i in range(start, stop if missed else start):
        if shares[a, i] >= 1:
            value, cell = columns[a, i], np.uint64(cells[a, i])
            high = np.uint64(below[a, buckets[i - start] + _ONE])
            while cell < high:
                middle = (cell + high + _ONE) >> _ONE
                above = value >= knots[a, middle]
                cell, high = middle if above else cell, high if above else middle - _ONE
            cells[a, i], shares[a, i] = cell, (value - knots[a, cell]) * _NORMAL * inverse[a, cell]


@compiled
def relocate(values: Floats, knots: Floats, axes: Record) -> tuple[Indices, Singles]:
    """The cells and shares of values by (axis, item). Any outside go to the outermost knots."""
    inside, buckets = np.empty(values.shape), np.empty(values.shape[1], np.uint32)
    cells, shares = np.empty(values.shape, np.uint32), np.empty(values.shape, np.float32)
    tables, rows = _lookup(knots, axes, values.size), (np.uint64(0), np.uint64(values.shape[1]))
    for a in range(len(values)):
        for i in range(values.shape[1]):
            inside[a, i] = min(max(values[a, i], knots[a, 0]), knots[a, axes[a]["knots"] - 2])
        _bucket(inside, a, rows, axes[a], tables[0].shape[1], buckets)
        _locate(inside, a, rows, knots, tables, buckets, cells, shares)
    return cells, shares


@compiled
def place(
    columns: Floats,
    extremes: Floats,
    clocks: Floats,
    edges: Integers,
    knots: Floats,
    axes: Record,
    voids: Flags,
    hits: Indices,
    blur: Singles,
    memory: float,
    forced: bool,
) -> tuple[Indices, Singles, int]:
    """The cells and shares of the readings, up to the first batch that does not fit, and its index.

    With `forced` the knots were just chosen for the first batch, which therefore fits.
    """
    dimensions, size = columns.shape
    cells, shares = np.empty(columns.shape, np.uint32), np.empty(columns.shape, np.float32)
    tables, buckets = _lookup(knots, axes, size), np.empty(size, np.uint32)
    batch, fits = 0, True
    while fits and batch < edges.size - 1:
        rows = start, stop = np.uint64(edges[batch]), np.uint64(edges[batch + 1])
        exact = a = 0
        while fits and a < dimensions:
            axis, low, high = axes[a], extremes[batch, a, 0], extremes[batch, a, 1]
            axis["lowest"], axis["highest"] = min(low, axis["lowest"]), max(high, axis["highest"])
            fits = knots[a, 0] <= low and high <= knots[a, axis["knots"] - 2]
            if fits:
                _bucket(columns, a, rows, axis, tables[0].shape[1], buckets)
                _locate(columns, a, rows, knots, tables, buckets, cells, shares)
                strays, recurs, on_knots = _count(
                    columns, a, rows, cells, shares, voids, hits, axis
                )
                exact += on_knots
                if forced and batch == 0:
                    axis["chosen"] = clocks[stop]
                else:
                    fits = not (
                        _pays_to_move(axis, dimensions, strays, recurs)
                        or _crowded(a, rows, cells, shares, clocks, blur, axis, memory)
                        or 16 * strays > stop - start
                    )
            a += 1
        if fits:
            for a in range(dimensions if exact else 0):
                _add_hits(a, rows, cells, shares, hits)
            for a in range(1, dimensions):
                for i in range(start, stop):
                    cells[0, i] = cells[0, i] * knots.shape[1] + cells[a, i]
            batch += 1
    return cells[0], shares, batch


@compiled
def _pays_to_move(axis: Record, dimensions: int, strays: int, recurs: bool) -> bool:
    """Whether a few strays move the knots. A credit limits that, since heavy tails always stray."""
    axis["credit"] = min(axis["credit"] + _CREDIT_PER_BATCH, 1.0)
    cost = _COST_OF_A_MOVE[dimensions] if recurs else _COST_OF_A_TAIL
    paid = strays > 0 and axis["credit"] >= cost
    axis["credit"] -= cost * paid
    return bool(paid)


@compiled
def _count(
    columns: Floats,
    a: int,
    rows: Rows,
    cells: Indices,
    shares: Singles,
    voids: Flags,
    hits: Indices,
    axis: Record,
) -> tuple[int, bool, int]:
    """The strays, whether one repeats the stray before it, and the readings that may be hits."""
    start, stop = rows
    strays, on_knots, lowest, highest = 0, np.int32(0), cells[a, start], cells[a, start]
    for i in range(start, stop):
        on_knots = np.int32(on_knots + (shares[a, i] == 0))
        lowest, highest = min(lowest, cells[a, i]), max(highest, cells[a, i])
    near_void = recurs = wanting = False
    for cell in range(np.uint64(lowest), highest + _ONE):
        near_void |= voids[a, cell]
        wanting |= hits[a, cell] < ENOUGH_HITS
    for i in range(start, stop if near_void else start):
        if voids[a, cells[a, i]] and shares[a, i] != 0:
            strays, recurs = strays + 1, recurs or columns[a, i] == axis["stray"]
            axis["stray"] = columns[a, i]
    return strays, recurs, int(on_knots) * wanting


@compiled
def _add_hits(a: int, rows: Rows, cells: Indices, shares: Singles, hits: Indices) -> None:
    for i in range(rows[0], rows[1]):
        if (shares[a, i] == 0) & (hits[a, cells[a, i]] < ENOUGH_HITS):
            hits[a, cells[a, i]] += 1


@compiled
def _crowded(
    a: int,
    rows: Rows,
    cells: Indices,
    shares: Singles,
    clocks: Floats,
    blur: Singles,
    axis: Record,
    memory: float,
) -> bool:
    """Add a sample of the batch's time between knots to `blur`, and say if a cell is crowded."""
    start, stop = int(np.int64(rows[0])), int(np.int64(rows[1]))
    seconds, remembered = clocks[stop] - clocks[start], min(clocks[stop], memory)
    fresh = clocks[stop] - axis["chosen"] < remembered / 3
    young = len(cells) == 1 and clocks[stop] < _FIRST_BATCHES * seconds
    limit = remembered * (_CROWDED_AT_FIRST if young else _CROWDED)[int(fresh)] / blur.shape[1]
    samples = 2 + int(min(_SAMPLES * seconds / limit, _SAMPLES))
    pace, stride, crowded = seconds / samples, (stop - start) / samples, False
    limit, kept = max(limit, 5 * pace), np.float32(max(1 - seconds / memory, 0.0))
    for cell in range(blur.shape[1] if kept < 1 else 0):
        blur[a, cell] = blur[a, cell] * kept if blur[a, cell] > 1e-30 else 0
    for sample in range(samples):
        due, i = clocks[start] + (sample + 0.5) * pace, start + int((sample + 0.5) * stride)
        if clocks[i] > due or clocks[i + 1] <= due:
            i = holding(clocks, due, start, stop - 1)
        if shares[a, i] != 0:
            blur[a, cells[a, i]] += pace
            crowded |= blur[a, cells[a, i]] > limit
    return crowded

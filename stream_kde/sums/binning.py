"""Linear binning on unevenly spaced knots, and noticing when the knots no longer fit."""

import numpy as np
from numpy.typing import NDArray

from stream_kde.arrays import Flags, Floats, Indices, Integers, Record, Singles
from stream_kde.jit import compiled
from stream_kde.sums.points import holding

AXIS = np.dtype(
    [
        ("knots", "i8"),
        ("middle", "f8"),  # readings are found through a table that is finest around here,
        ("reach", "f8"),  # and has half of its buckets within this distance
        ("stray", "f8"),  # the newest reading that fell in a void cell
        ("chosen", "f8"),  # the observed clock when the knots were chosen
        ("lowest", "f8"),  # of all readings ever
        ("highest", "f8"),
        ("credit", "f8"),  # from 0 to 1: what is left to spend on moving the knots for a few strays
    ]
)
# By dimension, since a move costs in proportion to the cells.
_COST_OF_A_MOVE = (0.0, 1 / 24, 1 / 6, 1 / 2)
_CREDIT_PER_BATCH = 1 / 1500
# A stray that recurs is a code that needs a knot. Others are a tail, which matters less, and still
# less after the first batches.
_COST_OF_A_TAIL = 12, 4
_SAMPLES = 64
# How many times its even share a cell may hold, and while the knots are fresh. One axis keeps to
# closer limits for its first batches, where the moves that this takes cost little in all.
_CROWDED, _CROWDED_AT_FIRST, _FIRST_BATCHES = (4.0, 12.0), (2.5, 4.0), 300
ENOUGH_HITS = 16
_ONE = np.uint64(1)
_NORMAL = 2.0**54  # times the least gap between floats, a number that has a reciprocal
# By axis: the cell of the last knot below each bucket, and the reciprocal of each cell's width.
Lookup = tuple[NDArray[np.uint16], Floats]
# Batches go by their rows and not as slices, whose reference counts would take a tenth of the time.
Rows = tuple[np.uint64, np.uint64]


@compiled
def _lookup(knots: Floats, axes: Record, readings: int) -> Lookup:
    """Tables for `_locate`, whose size suits the readings and changes only its speed."""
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
    """The buckets widen as a heavy tail thins. Every step here keeps the values' order."""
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
    """Each value's cell, and the share of the knot at its top. No value may be outside them."""
    (below, inverse), (start, stop), missed = tables, rows, False
    # One step without a branch reaches nearly every value's cell.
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
def relocate(old: Floats, knots: Floats, axes: Record) -> tuple[Indices, Singles]:
    """The cells and shares, by (axis, knot), of other knots, which may be outside these."""
    inside, buckets = np.empty(old.shape), np.empty(old.shape[1], np.uint32)
    cells, shares = np.empty(old.shape, np.uint32), np.empty(old.shape, np.float32)
    tables, rows = _lookup(knots, axes, old.size), (np.uint64(0), np.uint64(old.shape[1]))
    for a in range(len(old)):
        for i in range(old.shape[1]):
            inside[a, i] = min(max(old[a, i], knots[a, 0]), knots[a, axes[a]["knots"] - 2])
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
    """Locate batches until one does not fit, by cell and by (axis, share). And how many did.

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
                    young = clocks[stop] < _FIRST_BATCHES * (clocks[stop] - clocks[start])
                    fits = not (
                        _pays_to_move(axis, dimensions, strays, recurs, young)
                        or _crowded(a, rows, cells, shares, clocks, blur, axis, memory, young)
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
def _pays_to_move(axis: Record, dimensions: int, strays: int, recurs: bool, young: bool) -> bool:
    """Heavy tails stray all the time, so a few strays move the knots only on credit."""
    axis["credit"] = min(axis["credit"] + _CREDIT_PER_BATCH, 1.0)
    cost = min(_COST_OF_A_MOVE[dimensions] * (1 if recurs else _COST_OF_A_TAIL[int(young)]), 0.5)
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
    """How many readings are inside a void cell, whether one recurs, and how many may add a hit."""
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
    young: bool,
) -> bool:
    """Add a sample of the time spent between knots to `blur`: has one cell had too much of it?"""
    start, stop = int(np.int64(rows[0])), int(np.int64(rows[1]))
    seconds, remembered = clocks[stop] - clocks[start], min(clocks[stop], memory)
    # Fresh knots get leeway, or a trend would have them moved for every cell it fills.
    fresh = clocks[stop] - axis["chosen"] < remembered / 3
    most = _CROWDED_AT_FIRST if young and len(cells) == 1 else _CROWDED
    limit = remembered * most[int(fresh)] / blur.shape[1]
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

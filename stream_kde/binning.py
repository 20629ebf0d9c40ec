"""Linear binning on unevenly spaced knots, and noticing when the knots no longer fit."""

import numpy as np

from stream_kde.arrays import Flags, Floats, Indices, Integers, Record, Singles
from stream_kde.jit import compiled

AXIS = np.dtype(
    [
        ("knots", "i8"),
        ("core_low", "f8"),  # readings in the core are found through a table, others by bisection
        ("core_high", "f8"),
        ("credit", "f8"),  # how many more times a stray reading may have the knots moved
    ]
)
CREDIT = 24.0
_CREDIT_PER_BATCH = 1 / 64
_SAMPLES = 64
_CROWDED = 5.0


@compiled
def locate(
    values: Floats, knots: Floats, axis: Record, table: Indices, cells: Indices, shares: Singles
) -> int:
    """Each value's cell, and the shares of the knots at its ends. Returns how many were outside."""
    last, outside = np.uint32(axis["knots"] - 2), 0
    low, high, buckets = axis["core_low"], axis["core_high"], table.size - 2
    scale = buckets / (high - low) if high - low > 1e-300 else 0.0
    for i in range(values.size):
        value = values[i]
        if low <= value < high:
            bucket = np.uint32((value - low) * scale)
            cell = table[bucket]
            cell += np.uint32(value >= knots[cell + np.uint32(1)])
            if value >= knots[cell + np.uint32(1)]:
                cell = _bisect(knots, value, cell, table[bucket + np.uint32(1)])
        else:
            outside += not knots[0] <= value <= knots[last]
            value = min(max(value, knots[0]), knots[last])
            cell = _bisect(knots, value, np.uint32(0), last)
        share = np.float32((value - knots[cell]) / (knots[cell + np.uint32(1)] - knots[cell]))
        cells[i], shares[i, 0], shares[i, 1] = cell, np.float32(1) - share, share
    return outside


@compiled
def _bisect(knots: Floats, value: float, low: np.uint32, high: np.uint32) -> np.uint32:
    while low < high:
        middle = np.uint32((low + high + 1) >> 1)
        above = value >= knots[middle]
        low, high = middle if above else low, high if above else np.uint32(middle - 1)
    return low


@compiled
def lookup_table(knots: Floats, axis: Record, readings: int) -> Indices:
    """For each of the core's buckets, the cell of the last knot in any bucket below it."""
    buckets = min(max(readings, 256), 8192)
    low, high = axis["core_low"], axis["core_high"]
    scale = buckets / (high - low) if high - low > 1e-300 else 0.0
    table = np.zeros(buckets + 2, np.uint32)
    for cell in range(axis["knots"] - 1):
        if knots[cell] < high:
            table[0 if knots[cell] < low else int((knots[cell] - low) * scale) + 1] = cell
    for bucket in range(1, table.size):
        table[bucket] = max(table[bucket], table[bucket - 1])
    return table


@compiled
def place(
    columns: Floats,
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
    """Locate batches on every axis until one does not fit. Returns how many did, too.

    With `forced` the knots were just chosen for the first batch, which therefore fits.
    """
    dimensions, size = columns.shape
    cells = np.empty((dimensions, size), np.uint32)
    shares = np.empty((dimensions, size, 2), np.float32)
    tables = [lookup_table(knots[a], axes[a], size) for a in range(dimensions)]
    for batch in range(edges.size - 1):
        start, stop = edges[batch], edges[batch + 1]
        exact = 0
        for a in range(dimensions):
            here, parts, axis = cells[a, start:stop], shares[a, start:stop], axes[a]
            outside = locate(columns[a, start:stop], knots[a], axis, tables[a], here, parts)
            strays, on_knots = _count(here, parts, voids[a])
            exact += on_knots
            if forced and batch == 0:
                continue
            # Heavy tails stray all the time, so a few strays move the knots only on credit.
            axis["credit"] = min(axis["credit"] + _CREDIT_PER_BATCH, CREDIT)
            if strays and axis["credit"] >= 1:
                axis["credit"] -= 1
                return cells, shares, batch
            crowded = _crowded(here, parts, clocks[start : stop + 1], blur[a], memory)
            if outside or crowded or 16 * strays > stop - start:
                return cells, shares, batch
        for a in range(dimensions if exact else 0):
            for i in range(start, stop):
                hits[a, cells[a, i]] += shares[a, i, 1] == 0 and hits[a, cells[a, i]] < 1 << 30
    return cells, shares, edges.size - 1


@compiled
def _count(cells: Indices, shares: Singles, voids: Flags) -> tuple[int, int]:
    """How many readings are inside a void cell, and how many are exactly on a knot."""
    strays = on_knots = 0
    for i in range(cells.size):
        on_knot = shares[i, 1] == 0
        strays += voids[cells[i]] > on_knot
        on_knots += on_knot
    return strays, on_knots


@compiled
def _crowded(cells: Indices, shares: Singles, clocks: Floats, blur: Singles, memory: float) -> bool:
    """Add a sample of the time spent between knots to `blur`: has one cell had too much of it?"""
    pace = (clocks[-1] - clocks[0]) / _SAMPLES
    limit = max(_CROWDED / blur.size * min(clocks[-1], memory), 5 * pace)
    i, crowded, stride = 0, False, cells.size // _SAMPLES
    for sample in range(_SAMPLES):
        due = clocks[0] + (sample + 0.5) * pace
        if i + stride < cells.size and clocks[i + stride] <= due:
            i += stride
        while i + 1 < cells.size and clocks[i + 1] <= due:
            i += 1
        if shares[i, 1] != 0:
            blur[cells[i]] += pace
            crowded |= blur[cells[i]] > limit
    return crowded


@compiled
def combine(cells: Indices, shares: Singles, count: int, side: int) -> tuple[Indices, Singles]:
    """From each axis's cell and two shares, the cell of the whole lattice and its corners'."""
    dimensions = cells.shape[0]
    joint = np.zeros(count, np.uint32)
    corners = np.ones((count, 1 << dimensions), np.float32)
    for a in range(dimensions):
        shift = dimensions - 1 - a
        for i in range(count):
            joint[i] = joint[i] * side + cells[a, i]
        for corner in range(1 << dimensions):
            end = (corner >> shift) & 1
            for i in range(count):
                corners[i, corner] *= shares[a, i, end]
    return joint, corners

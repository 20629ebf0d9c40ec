"""Linear binning on unevenly spaced knots, and noticing when the knots no longer fit.

A reading between two knots is shared between them, and the nearer one gets more. The knots stop
fitting a batch of readings in three ways:

- a reading lies beyond the outermost knots;
- a *stray* lies in a *void*, a cell too wide to share it, as between a fault code and the signal;
- one cell has become *crowded*: it holds so much of the time that it blurs the density.
"""

import numpy as np

from stream_kde.arrays import Flags, Floats, Indices, Integers, Record, Singles
from stream_kde.jit import compiled
from stream_kde.sums.points import holding

AXIS = np.dtype(
    [
        ("knots", "i8"),
        ("middle", "f8"),  # the median, around which the look-up table of cells is finest
        ("reach", "f8"),  # half of that table's buckets lie within this distance of the median
        ("stray", "f8"),  # the newest reading that fell in a void cell
        ("chosen", "f8"),  # the observed clock when the knots were chosen
        ("lowest", "f8"),  # of all readings ever, as is the highest
        ("highest", "f8"),
        ("credit", "f8"),  # from 0 to 1: what is left to spend on moving the knots for a few strays
    ]
)
_CREDIT_PER_BATCH = 1 / 1500
# The credit that it costs to choose new knots for an outlier. One that recurs exactly, such as the
# fault code -999, is cheap, though dearer with more axes. Any other is taken for a heavy tail.
_COST_OF_A_CODE, _COST_OF_A_TAIL = (0.0, 1 / 24, 1 / 6, 1 / 2), 0.5
# Crowding is judged from a sample: this many readings in the time that would crowd an empty cell.
_SAMPLES = 64
# A cell is crowded once it holds 4 times the time of an average cell. For recently chosen knots it
# is 12 times, or a trending signal would have them chosen again for every cell that it fills.
_CROWDED = 4.0, 12.0
# With one axis the limits are stricter for the first batches, whose blur would stay in the sums.
_FIRST_BATCHES, _CROWDED_AT_FIRST = 300, (2.5, 4.0)
# Readings that fall exactly on a knot are counted up to this many, to tell values that recur.
ENOUGH_HITS = 16
_ONE = np.uint64(1)
_NORMAL = 2.0**54  # scales the tiniest gap between floats to one whose reciprocal is finite


@compiled
def place(
    columns: Floats,
    extremes: Floats,
    clocks: Floats,
    edges: Integers,
    lattice: tuple[Floats, Record, Flags, Indices, Singles],
    memory: float,
    forced: bool,
) -> tuple[Indices, Singles, int]:
    """Bin the readings, batch by batch, until a batch does not fit the knots.

    Returns each reading's cell, its upper knot's share by axis, and how many batches did fit.
    `memory` is the window. With `forced`, the knots were just chosen for the first batch: it fits.
    """
    knots, axes, voids, hits, blur = lattice
    all_cells, all_shares = np.empty(columns.shape, np.uint32), np.empty(columns.shape, np.float32)
    below, inverse = _lookup(knots, axes, columns.shape[1])
    for batch in range(edges.size - 1):
        start, stop = edges[batch], edges[batch + 1]
        for a in range(len(axes)):
            axis, low, high = axes[a], extremes[batch, a, 0], extremes[batch, a, 1]
            axis["lowest"], axis["highest"] = min(low, axis["lowest"]), max(high, axis["highest"])
            if not (knots[a, 0] <= low and high <= knots[a, axis["knots"] - 2]):
                return all_cells[0], all_shares, batch
            values, cells = columns[a, start:stop], all_cells[a, start:stop]
            shares = all_shares[a, start:stop]
            _locate(values, knots[a], axis, below[a], inverse[a], cells, shares)
            near_void, new_hits = _survey(cells, shares, voids[a], hits[a])
            axis["credit"] = min(axis["credit"] + _CREDIT_PER_BATCH, 1.0)
            if forced and batch == 0:
                axis["chosen"] = clocks[stop]
            elif (
                near_void and _strays_need_knots(values, cells, shares, voids[a], axis, len(axes))
            ) or _crowded(
                cells, shares, clocks[start : stop + 1], blur[a], axis, len(axes), memory
            ):
                return all_cells[0], all_shares, batch
            for i in range(cells.size * new_hits):
                if shares[i] == 0 and hits[a, cells[i]] < ENOUGH_HITS:
                    hits[a, cells[i]] += 1
            for i in range(start, stop if a else start):
                all_cells[0, i] = all_cells[0, i] * knots.shape[1] + all_cells[a, i]
    return all_cells[0], all_shares, edges.size - 1


@compiled
def _lookup(knots: Floats, axes: Record, readings: int) -> tuple[np.ndarray, Floats]:
    """Tables that spare `_locate` a binary search for most readings.

    By axis, they hold the last knot below each bucket of values, and 1 over each cell's width.
    There are more buckets for more readings, which changes the speed but not the result.
    """
    size = min(max(readings, 256), 8192)
    below, inverse = np.zeros((len(knots), size), np.uint16), np.empty(knots.shape)
    for a in range(len(knots)):
        buckets, cell = _buckets(knots[a, : axes[a]["knots"]], axes[a], size), np.uint16(0)
        for i in range(buckets.size - 1):
            below[a, buckets[i] + 1] = i
            inverse[a, i] = 1 / ((knots[a, i + 1] - knots[a, i]) * _NORMAL)
        for bucket in range(size):
            below[a, bucket] = cell = max(cell, below[a, bucket])
    return below, inverse


@compiled
def _buckets(values: Floats, axis: Record, size: int) -> Indices:
    """Give each value a bucket. Buckets widen away from the middle, and keep the values' order."""
    middle, scale, half = axis["middle"], 1 / max(axis["reach"], 1e-150), np.float32(size / 2 - 1)
    buckets = np.empty(values.size, np.uint32)
    for i in range(values.size):
        offset = np.float32((values[i] - middle) * scale)
        place = half - half / (np.float32(1) + abs(offset))
        buckets[i] = np.int32(half + (place if offset > 0 else -place))
    return buckets


@compiled
def _locate(
    values: Floats,
    knots: Floats,
    axis: Record,
    below: np.ndarray,
    inverse: Floats,
    cells: Indices,
    shares: Singles,
) -> None:
    """Write each value's cell, and the share of it that the upper knot gets."""
    buckets, missed = _buckets(values, axis, below.size), False
    # Most values are in their bucket's first cell or the next. The rest need a search.
    for i in range(values.size):
        value, cell = values[i], np.uint64(below[buckets[i]])
        cell += np.uint64(value >= knots[cell + _ONE])
        cells[i], shares[i] = cell, (value - knots[cell]) * _NORMAL * inverse[cell]
    for i in range(values.size):
        missed |= shares[i] >= 1
    for i in range(values.size if missed else 0):
        if shares[i] >= 1:
            low, high = int(np.int64(cells[i])), int(np.int64(below[buckets[i] + 1]))
            found = holding(knots, values[i], low, high)
            cells[i], shares[i] = found, (values[i] - knots[found]) * _NORMAL * inverse[found]


@compiled
def _survey(cells: Indices, shares: Singles, voids: Flags, hits: Indices) -> tuple[bool, bool]:
    """Two quick tests that let most batches skip slower loops.

    Does a void lie within the readings' range? May one be on a knot whose hits are still counted?
    """
    lowest, highest, on_knots = cells[0], cells[0], np.int32(0)
    for i in range(cells.size):
        lowest, highest = min(lowest, cells[i]), max(highest, cells[i])
        on_knots = np.int32(on_knots + (shares[i] == 0))
    near_void = wanting = False
    for cell in range(np.uint64(lowest), highest + _ONE):
        near_void |= voids[cell]
        wanting |= hits[cell] < ENOUGH_HITS
    return near_void, bool(on_knots) and wanting


@compiled
def _strays_need_knots(
    values: Floats, cells: Indices, shares: Singles, voids: Flags, axis: Record, dimensions: int
) -> bool:
    """Whether to choose new knots for this batch's strays: readings in gaps too wide to bin in.

    Always, if they are over 1/16 of the batch. Heavy tails give a few all the time, so for fewer it
    is rationed: each time costs credit, which builds up slowly again.
    """
    strays, cost = 0, _COST_OF_A_TAIL
    for i in range(values.size):
        if voids[cells[i]] and shares[i] != 0:
            cost = _COST_OF_A_CODE[dimensions] if values[i] == axis["stray"] else cost
            strays, axis["stray"] = strays + 1, values[i]
    paid = strays > 0 and axis["credit"] >= cost
    axis["credit"] -= cost * paid
    return bool(paid or 16 * strays > values.size)


@compiled
def _crowded(
    cells: Indices,
    shares: Singles,
    clocks: Floats,
    blur: Singles,
    axis: Record,
    dimensions: int,
    memory: float,
) -> bool:
    """Whether a cell now holds so much of the time that it needs more knots.

    `blur` has each cell's seconds, and a sample of this batch is added to it. Readings exactly on a
    knot are left out, since binning does not blur them.
    """
    seconds, remembered = clocks[-1] - clocks[0], min(clocks[-1], memory)
    fresh = clocks[-1] - axis["chosen"] < remembered / 3
    young = dimensions == 1 and clocks[-1] < _FIRST_BATCHES * seconds
    limit = remembered * (_CROWDED_AT_FIRST if young else _CROWDED)[int(fresh)] / blur.size
    samples = 2 + int(min(_SAMPLES * seconds / limit, _SAMPLES))
    pace, stride, crowded = seconds / samples, cells.size / samples, False
    kept = np.float32(max(1 - seconds / memory, 0.0))
    for cell in range(blur.size if kept < 1 else 0):
        blur[cell] = blur[cell] * kept if blur[cell] > 1e-30 else 0
    for sample in range(samples):
        due, i = clocks[0] + (sample + 0.5) * pace, int((sample + 0.5) * stride)
        if not clocks[i] <= due < clocks[i + 1]:  # that guess is for evenly spaced readings
            i = holding(clocks, due, 0, cells.size - 1)
        if shares[i] != 0:
            blur[cells[i]] += pace
            crowded |= blur[cells[i]] > max(limit, 5 * pace)
    return crowded

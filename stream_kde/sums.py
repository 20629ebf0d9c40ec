"""The hot loop: adds placed readings to the open block and to the lanes, and closes blocks.

A block is a stretch of observed time with full-rate sums of its own. A lane takes the held value
once per cadence. When a block closes, each lane's share of it is compared with the full-rate sums.
Sums have a row for each cell, and a column for each block's slot or each lane.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Indices, Integers, Record, Singles
from stream_kde.jit import compiled, vectorised
from stream_kde.placement import Offsets, carry

BLOCKS = 32
# Entry k describes the k-th oldest block. The one after the closed blocks is open.
BLOCK = np.dtype(
    [
        ("slot", "i8"),
        ("clock", "f8"),  # when it began, on the observed clock
        ("time", "f8"),  # and on the readings' own
        ("readings", "f8"),
    ]
)
PROGRESS = np.dtype(
    [
        ("closed", "i8"),
        ("clock", "f8"),
        ("due", "f8"),  # the clock at which the open block closes; 0 before it has begun
        ("window", "f8"),
        # Two blocks that merge leave behind how much they differed, an estimate of S/C₀.
        ("contrast_weight", "f8"),  # Σ length²
        ("contrast_length", "f8"),  # Σ length³
        ("contrast", "f8"),  # Σ length²·S/C₀
    ]
)
# Tick k of a lane falls at origin + k·cadence on the observed clock.
LANE = np.dtype(
    [
        ("cadence", "f8"),
        ("origin", "f8"),
        ("quota", "f8"),  # how many ticks it takes; 0 for a lane at rest
        ("first", "f8"),  # the first tick that its sums hold
        ("opened", "f8"),  # the first tick of the open block
        ("next", "f8"),
        ("excess", "f8"),  # Σ seconds·m·‖f̂_lane - f̂_full‖²/C₀ over blocks with m ticks
        ("compared", "f8"),  # Σ seconds over the same blocks
    ]
)

Placed = tuple[Indices, Singles, Offsets]
Sums = tuple[Floats, Singles, Singles, Singles]  # open block, blocks, open lanes, lanes
Measure = tuple[Indices, Singles, Indices, int, float]  # a gauge

# A new block is this share of what is remembered, and all then stay within 2× of each other.
_GROWTH = 1 / 24
_ONE = np.uint64(1)
_BLOCKS_PER_WINDOW = 56


@compiled
def accumulate(
    placed: Placed,
    times: Floats,
    clocks: Floats,
    edges: Integers,
    sums: Sums,
    blocks: Record,
    lanes: Record,
    progress: Record,
    gauge: Measure,
) -> None:
    state = progress[0]
    window = state["window"]
    for batch in range(edges.size - 1):
        i, stop = edges[batch], edges[batch + 1]
        shortest = (clocks[stop] - clocks[i]) / BLOCKS if clocks[i] == 0 else 0.0
        horizon = times[stop - 1] + (clocks[stop] - clocks[stop - 1]) - window
        if times[i] < horizon:
            while times[i] + (clocks[i + 1] - clocks[i]) < horizon:
                i += 1
            _start_afresh(clocks[i] + max(horizon - times[i], 0.0), sums, blocks, lanes, state)
            shortest = (clocks[stop] - state["clock"]) / BLOCKS
        while i < stop:
            block = blocks[state["closed"]]
            if state["due"] == 0:
                block["clock"], block["readings"] = state["clock"], 0
                block["time"] = times[i] + (state["clock"] - clocks[i])
                length = max((state["clock"] - blocks[0]["clock"]) * _GROWTH, shortest)
                length = max(min(length, window / _BLOCKS_PER_WINDOW), 1e-12 * clocks[stop])
                state["due"] = state["clock"] + length
            # Reading `last` holds at `until`. An outage must not stretch a window's block.
            until = min(state["due"], clocks[stop])
            last = _holding(clocks, until, i, stop)
            late = _holding(times, block["time"] + window / 16, i - 1, stop) + 1
            if late <= last and late < stop:
                last, until = late, max(clocks[late], state["clock"])
                state["due"] = until
            _add_held(placed, clocks, i, last, state["clock"], until, sums[0])
            _add_ticks(placed, clocks, i, min(last + 1, stop), until, lanes, sums[2])
            block["readings"] += last - i
            i, state["clock"] = last, until
            if until == state["due"]:
                _close(sums, blocks, lanes, state, gauge)
        _forget(horizon, sums, blocks, lanes, state)


@compiled
def _holding(marks: Floats, moment: float, low: int, high: int) -> int:
    """The last index up to `high` whose mark is not after the moment, or else `low`."""
    high = min(high, marks.size - 1)
    if marks[high] <= moment:
        return high
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if marks[middle] <= moment else (low, middle - 1)
    return low


@compiled
def _add_held(
    placed: Placed, clocks: Floats, first: int, last: int, since: float, until: float, sums: Floats
) -> None:
    cells, shares, offsets = placed
    flat, width = shares.reshape(-1), np.uint64(len(offsets))
    for i in range(np.uint64(first), np.uint64(last + (until > clocks[last]))):
        end = clocks[i + _ONE] if clocks[i + _ONE] < until else until
        cell, held, since = cells[i], end - since, end
        for k in range(len(offsets)):
            sums[cell + offsets[k]] += held * flat[i * width + np.uint64(k)]


@compiled
def _add_ticks(
    placed: Placed,
    clocks: Floats,
    first: int,
    stop: int,
    until: float,
    lanes: Record,
    sums: Singles,
) -> None:
    cells, shares, offsets = placed
    flat, width, columns = shares.reshape(-1), np.uint64(len(offsets)), np.uint64(lanes.size)
    rate = (stop - first) / max(clocks[stop] - clocks[first], 1e-300)
    low, high = np.uint64(first), np.uint64(stop - 1)
    for column in range(lanes.size):
        lane, own = lanes[column], sums.reshape(-1)[column:]
        if not lane["quota"]:
            continue
        cadence, origin, tick = lane["cadence"], lane["origin"], lane["next"]
        end = min(np.ceil((until - origin) / cadence), lane["quota"])
        # The lane jumps to where its reading would be at an even pace, and learns from a wide miss.
        shift, repeats = first - clocks[first] * rate, cadence * rate < 0.25
        while tick < end:
            due = origin + tick * cadence
            i, ticks = min(np.uint64(max(np.int64(due * rate + shift), 0)), high), np.float32(1)
            if repeats or not clocks[i] <= due < clocks[i + _ONE]:
                guess = i = max(i, low)
                while i > low and due < clocks[i]:
                    i -= _ONE
                while i < high and due >= clocks[i + _ONE]:
                    i += _ONE
                if i > guess + _ONE or guess > i + _ONE:
                    shift = i + 0.5 - due * rate
                # A hold of many cadences takes one step, not many.
                more = min(np.floor((clocks[i + _ONE] - due) / cadence) - 1, end - tick - 1)
                if more > 4:
                    tick, ticks = tick + more, np.float32(more + 1)
            cell = cells[i]
            for k in range(len(offsets)):
                own[(cell + offsets[k]) * columns] += ticks * flat[i * width + np.uint64(k)]
            tick += 1
        lane["next"] = tick


@compiled
def _close(sums: Sums, blocks: Record, lanes: Record, state: Record, gauge: Measure) -> None:
    open_block, closed, open_lanes, lane_sums = sums
    block = blocks[state["closed"]]
    seconds = state["clock"] - block["clock"]
    state["due"] = 0
    if seconds <= 0:
        return
    ticked = False
    for column in range(lanes.size):
        ticked |= lanes[column]["next"] > lanes[column]["opened"]
    if ticked:
        _compare(open_block, open_lanes, lanes, block["clock"], seconds, state["window"], gauge)
        _empty_into(open_lanes.reshape(-1), lane_sums.reshape(-1))
    for column in range(lanes.size):
        lanes[column]["opened"] = lanes[column]["next"]
    if state["closed"] == BLOCKS:
        merge_shortest(closed, blocks, state, gauge)
    slot = blocks[state["closed"]]["slot"] = _free_slot(blocks, state["closed"])
    for cell in range(open_block.size):
        closed[cell, slot], open_block[cell] = open_block[cell], 0
    state["closed"] += 1
    blocks[state["closed"]]["clock"], blocks[state["closed"]]["readings"] = state["clock"], 0


@vectorised
def _compare(
    open_block: Floats,
    open_lanes: Singles,
    lanes: Record,
    began: float,
    seconds: float,
    window: float,
    gauge: Measure,
) -> None:
    cells, shares, offsets, size, variance = gauge
    taken, full = np.zeros((size, lanes.size), np.float32), np.zeros(size)
    carry(open_lanes, cells, shares, offsets, taken)
    _add_terms(open_block, gauge, full)
    fade = math.exp(-2 * seconds / window)
    for column in range(lanes.size):
        lane = lanes[column]
        ticks = lane["next"] - lane["opened"]
        # A lane that woke during the block has not seen all of it.
        if size and ticks and lane["origin"] - lane["cadence"] <= began:
            squares = 0.0
            for term in range(size):
                squares += (taken[term, column] - full[term] * (ticks / seconds)) ** 2
            lane["excess"] = fade * lane["excess"] + seconds * squares / (ticks * variance)
            lane["compared"] = fade * lane["compared"] + seconds


@compiled
def _add_terms(sums: Floats, gauge: Measure, terms: Floats) -> None:
    cells, shares, offsets = gauge[:3]
    for i in range(cells.size):
        if sums[i] != 0:
            for k in range(offsets.size):
                terms[cells[i] + offsets[k]] += sums[i] * shares[i, k]


@compiled
def _empty_into(source: Singles, target: Singles) -> None:
    for i in range(source.size):
        target[i] += source[i]
        source[i] = 0


@compiled
def merge_shortest(closed: Singles, blocks: Record, state: Record, gauge: Measure) -> None:
    """Make one block of the two neighbours that are shortest together."""
    best, least = 0, math.inf
    for k in range(state["closed"] - 1):
        seconds = blocks[k + 2]["clock"] - blocks[k]["clock"]
        # Among equals the oldest, whatever the rounding.
        if seconds < least * (1 - 1e-4):
            best, least = k, seconds
    kept, freed = blocks[best]["slot"], blocks[best + 1]["slot"]
    first = blocks[best + 1]["clock"] - blocks[best]["clock"]
    second = least - first
    size, variance = gauge[3:]
    change, difference = np.empty(closed.shape[0]), np.zeros(size)
    for cell in range(change.size):
        change[cell] = closed[cell, kept] * (1 / first) - closed[cell, freed] * (1 / second)
        closed[cell, kept] += closed[cell, freed]
    _add_terms(change, gauge, difference)
    length, fade = 2 * first * second / least, math.exp(-2 * least / state["window"])
    squares = 0.0
    for term in difference:
        squares += term * term
    weight = length**2 if size else 0.0
    state["contrast_weight"] = fade * state["contrast_weight"] + weight
    state["contrast_length"] = fade * state["contrast_length"] + weight * length
    state["contrast"] = fade * state["contrast"] + weight * length / 2 * squares / variance
    blocks[best]["readings"] += blocks[best + 1]["readings"]
    _remove(blocks, best + 1, state)


@compiled
def _forget(horizon: float, sums: Sums, blocks: Record, lanes: Record, state: Record) -> None:
    while state["closed"] and blocks[0]["time"] < horizon - 1e-3 * state["window"]:
        _remove(blocks, 0, state)
    for column in range(lanes.size):
        lane = lanes[column]
        # A lane's sums cannot give a block back, so they begin again.
        forgotten = lane["origin"] + lane["first"] * lane["cadence"] < blocks[0]["clock"]
        if forgotten and lane["first"] < lane["opened"]:
            lane["first"] = lane["opened"]
            for cell in range(sums[3].shape[0]):
                sums[3][cell, column] = 0


@compiled
def _start_afresh(clock: float, sums: Sums, blocks: Record, lanes: Record, state: Record) -> None:
    sums[0].fill(0)
    sums[2].fill(0)
    sums[3].fill(0)
    state["closed"], state["due"], state["clock"], blocks[0]["clock"] = 0, 0, clock, clock
    state["contrast_weight"] = state["contrast_length"] = state["contrast"] = 0
    for column in range(lanes.size):
        lane = lanes[column]
        lane["excess"] = lane["compared"] = 0
        tick = max(np.ceil((clock - lane["origin"]) / lane["cadence"]), lane["next"])
        lane["first"] = lane["opened"] = lane["next"] = min(tick, lane["quota"])


@compiled
def _remove(blocks: Record, index: int, state: Record) -> None:
    for k in range(index, state["closed"]):
        blocks[k] = blocks[k + 1]
    state["closed"] -= 1


@compiled
def _free_slot(blocks: Record, closed: int) -> int:
    used = 0
    for k in range(closed):
        used |= 1 << blocks[k]["slot"]
    slot = 0
    while used >> slot & 1:
        slot += 1
    return slot

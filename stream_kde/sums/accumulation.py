"""The hot loop: adds placed readings to the open block and to the lanes."""

import math

import numpy as np

from stream_kde.arrays import Floats, Integers, Record, Singles
from stream_kde.jit import compiled
from stream_kde.sums import batch_means
from stream_kde.sums.blocks import BLOCKS, forget, keep
from stream_kde.sums.lanes import FINEST, add_ticks, any_due, compare, forget_ticks
from stream_kde.sums.parts import Closed
from stream_kde.sums.placement import Placed, project, share_of
from stream_kde.sums.points import holding

Sums = tuple[Floats, Closed, Singles, Singles]  # open block, blocks, lanes, the lanes' pilot terms

# A new block lasts this share of what is remembered. Since the shortest neighbours merge, no block
# is then more than about twice as long as another.
_GROWTH = 1 / 24
_ONE = np.uint64(1)
_BLOCKS_PER_WINDOW = BLOCKS - 1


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
    pilot: Placed,
    means: batch_means.Arrays,
) -> None:
    """Add each batch's readings to the open block and to the lanes.

    Each step runs to whichever ends first: the block, the batch, or the stretch of time that
    `batch_means` is averaging.
    """
    state, piece, measured = progress[0], means[2][0], means[0].size > 0
    open_block, closed, columns, _ = sums
    for batch in range(edges.size - 1):
        i, stop = edges[batch], edges[batch + 1]
        window = max(state["window"], FINEST * clocks[stop])
        # The window begins at `horizon` in the readings' time, and at `earliest` on the clock.
        horizon = times[stop - 1] + (clocks[stop] - clocks[stop - 1]) - window
        earliest = clocks[stop] - window
        if times[i] < horizon or clocks[i] < earliest:
            # The batch alone outlasts the window, so only its end matters.
            while i < stop - 1 and times[i] + (clocks[i + 1] - clocks[i]) < horizon:
                i += 1
            earliest = max(earliest, clocks[i] + max(horizon - times[i], 0.0))
            earliest = min(earliest, clocks[stop] * (1 - FINEST / 2))
            i = holding(clocks, earliest, edges[batch], stop - 1)
            _start_afresh(max(earliest, clocks[i]), sums, blocks, lanes, state, means)
        # The very first batch is cut into a full set of blocks.
        is_first = state["closed"] == 0 and state["due"] == 0
        shortest = (clocks[stop] - state["clock"]) / BLOCKS if is_first else 0.0
        ticked = i
        while i < stop:
            block = blocks[state["closed"]]
            if state["due"] == 0:
                block["clock"], block["readings"] = state["clock"], 0
                block["time"] = times[i] + (state["clock"] - clocks[i])
                length = max((state["clock"] - blocks[0]["clock"]) * _GROWTH, shortest)
                length = max(min(length, window / _BLOCKS_PER_WINDOW), FINEST / 100 * clocks[stop])
                state["due"] = state["clock"] + length
            if measured and piece["due"] <= state["clock"]:
                readings = 0.0
                for k in range(state["closed"] + 1):
                    readings += blocks[k]["readings"]
                seconds = state["clock"] - blocks[0]["clock"]
                batch_means.next_piece(means, open_block, pilot, state["clock"], seconds, readings)
            # Reading `last` is the one that holds at the next event.
            until = min(state["due"], piece["due"] or math.inf, clocks[stop])
            last = holding(clocks, until, i, stop)
            if times[min(last, stop - 1)] > block["time"] + window / 16:
                # A block that spanned an outage could not leave the window in time, so it ends.
                late = holding(times, block["time"] + window / 16, i, stop - 1)
                late += times[late] <= block["time"] + window / 16
                last, until = late, max(clocks[late], state["clock"])
                state["due"] = until
            _add_held(placed, clocks, i, last, state["clock"], until, open_block)
            if until == state["due"] or last == stop:
                if any_due(until, lanes):
                    add_ticks(placed, clocks, ticked, min(last + 1, stop), until, lanes, columns)
                ticked = last
            block["readings"] += last - i
            i, state["clock"] = last, until
            if until == state["due"]:
                _close(sums, blocks, lanes, state, pilot, means)
        if window < math.inf:
            forget_ticks(forget(horizon, earliest, closed, blocks, state), lanes, columns)


@compiled
def _close(
    sums: Sums,
    blocks: Record,
    lanes: Record,
    state: Record,
    pilot: Placed,
    means: batch_means.Arrays,
) -> None:
    seconds, before = state["clock"] - blocks[state["closed"]]["clock"], means[3]
    state["due"] = 0
    if seconds > 0:
        terms = project(sums[0], pilot, before.size)
        for term in range(terms.size):
            before[term] -= terms[term]
        compare(lanes, sums[2], sums[3], sums[0], terms, seconds, state["window"], pilot)
        batch_means.fade_levels(means[0], math.exp(-2 * seconds / state["window"]))
        keep(sums[0], sums[1], blocks, state)


@compiled
def _start_afresh(
    clock: float,
    sums: Sums,
    blocks: Record,
    lanes: Record,
    state: Record,
    means: batch_means.Arrays,
) -> None:
    """Forget everything, and carry on from this moment of the clock."""
    sums[0].fill(0)
    sums[1][0].fill(0)
    sums[1][1].fill(0)
    state["closed"], state["due"], state["clock"], blocks[0]["clock"] = 0, 0, clock, clock
    state["lag"], means[2][0]["level"], means[2][0]["due"] = -math.inf, -1, 0
    batch_means.fade_levels(means[0], 0.0)
    forget_ticks(clock, lanes, sums[2])
    for index in range(lanes.size):
        lanes[index]["excess"] = lanes[index]["compared"] = lanes[index]["compared_squares"] = 0


@compiled
def _add_held(
    placed: Placed, clocks: Floats, first: int, last: int, since: float, until: float, sums: Floats
) -> None:
    """Add each reading's time between `since` and `until`. Reading `last` is cut short there."""
    cells, shares, offsets = placed
    for i in range(np.uint64(first), np.uint64(last)):
        cell, held, since = cells[i], clocks[i + _ONE] - since, clocks[i + _ONE]
        for k in range(len(offsets)):
            sums[np.uint64(cell + offsets[k])] += share_of(held, shares, offsets, i, k)
    for k in range(len(offsets) if until > clocks[last] else 0):
        share = share_of(until - since, shares, offsets, np.uint64(last), k)
        sums[np.uint64(cells[last] + offsets[k])] += share

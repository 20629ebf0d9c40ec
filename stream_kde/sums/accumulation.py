"""The hot loop: adds placed readings to the open block and to the lanes."""

import math

import numpy as np

from stream_kde.arrays import Floats, Integers, Record
from stream_kde.jit import compiled
from stream_kde.sums import batch_means, lanes
from stream_kde.sums.blocks import BLOCKS, close, remove
from stream_kde.sums.lanes import FINEST
from stream_kde.sums.placement import Placement, add_item, carry
from stream_kde.sums.points import holding

# A new block lasts this share of what is remembered. Since the shortest neighbours merge, no block
# is then more than about twice as long as another.
_GROWTH = 1 / 24
_ONE = np.uint64(1)


@compiled
def accumulate(
    placed: Placement,
    times: Floats,
    clocks: Floats,
    edges: Integers,
    full_rate: tuple[Floats, np.ndarray, Floats, Record, Record],
    thinned: lanes.Arrays,
    means: batch_means.Arrays,
    pilot: Placement,
) -> None:
    """Add each batch in steps. A step ends with the block, the batch or `batch_means`' piece."""
    open_block, codes, totals, blocks, progress = full_rate
    state, piece = progress[0], means[2][0]
    for batch in range(edges.size - 1):
        i, stop = edges[batch], edges[batch + 1]
        spacing = (clocks[stop] - clocks[i]) / (stop - i)
        window = max(state["window"], FINEST * clocks[stop])
        horizon, earliest = _window_start(times, clocks, i, stop, window)
        # A batch that is all that will be remembered, as the first is, fills a whole set of blocks.
        shortest = (clocks[stop] - max(clocks[i], earliest)) / BLOCKS
        while i < stop:
            now = state["clock"]
            if state["due"] == 0:
                block = blocks[state["closed"]]
                block["clock"], block["time"], block["readings"] = (
                    now,
                    times[i] + now - clocks[i],
                    0,
                )
                length = max((now - blocks[0]["clock"]) * _GROWTH, shortest)
                length = max(min(length, window / (BLOCKS - 1)), FINEST / 100 * clocks[stop])
                # One block will do for all that this batch is about to push out of the window.
                state["due"] = max(now + length, earliest)
            if window < math.inf:
                fade = _forget(codes, blocks, state, horizon, earliest)
                lanes.forget_ticks(thinned, blocks[0]["clock"], window, fade)
                batch_means.fade_levels(means[0], fade)
            if pilot.size and piece["due"] <= now:
                batch_means.next_piece(
                    means, open_block, pilot, now, now - blocks[0]["clock"], spacing
                )

            # The step ends at `until`, while reading `last` holds.
            block, until = (
                blocks[state["closed"]],
                min(state["due"], piece["due"] or math.inf, clocks[stop]),
            )
            last, latest = (
                holding(clocks, until, i, stop),
                max(block["time"] + window / 16, horizon),
            )
            if times[min(last, stop - 1)] > latest:
                # A block that spanned an outage could not leave the window in time, so it ends.
                last = holding(times, latest, i, stop - 1)
                last += times[last] <= latest
                state["due"] = until = max(clocks[last], now)
            _add_held(open_block, placed, clocks, i, last, now, until)
            lanes.add_ticks(thinned, placed, clocks, i, min(last, stop - 1), until)
            block["readings"] += last - i
            i, state["clock"] = last, until

            if until == state["due"]:
                state["due"], terms = 0, np.zeros(pilot.size)
                if until > block["clock"]:
                    carry(open_block, pilot, terms)
                    lanes.compare(thinned, pilot, terms, until - block["clock"], window)
                    for term in range(terms.size):
                        means[3][term] -= terms[term]
                    close(open_block, codes, totals, blocks, state)


@compiled
def _add_held(
    sums: Floats,
    placed: Placement,
    clocks: Floats,
    first: int,
    last: int,
    since: float,
    until: float,
) -> None:
    """Add each reading's time between `since` and `until`. Reading `last` is cut short there."""
    for i in range(np.uint64(first), np.uint64(last)):
        add_item(sums, placed, i, clocks[i + _ONE] - since)
        since = clocks[i + _ONE]
    if until > clocks[last]:
        add_item(sums, placed, np.uint64(last), until - since)


@compiled
def _window_start(
    times: Floats, clocks: Floats, first: int, stop: int, window: float
) -> tuple[float, float]:
    """Where the window will begin after this batch: in the readings' time, and on the clock."""
    horizon = times[stop - 1] + (clocks[stop] - clocks[stop - 1]) - window
    i = holding(times, horizon, first, stop - 1)
    clock = max(min(clocks[i] + (horizon - times[i]), clocks[i + 1]), clocks[stop] - window)
    return horizon, min(clock, clocks[stop] * (1 - FINEST / 2))


@compiled
def _forget(codes: np.ndarray, blocks: Record, state: Record, time: float, clock: float) -> float:
    """Drop the blocks that began before this time or clock. Returns the weight left to the past."""
    slack, before = 1e-3 * state["window"], state["clock"] - blocks[0]["clock"]
    while state["closed"] and (
        blocks[0]["time"] < time - slack or blocks[0]["clock"] < clock - slack
    ):
        remove(0, codes, blocks, state)
    return float((state["clock"] - blocks[0]["clock"]) / before) ** 2 if before else 1.0

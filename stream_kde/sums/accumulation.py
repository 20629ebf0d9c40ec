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
    """Add the readings to the open block and the lanes, and close each block that falls due.

    Each step runs until a block, a batch or a piece ends, whichever is first. A *piece* is the
    shortest stretch of time that `batch_means` averages.
    """
    open_block, codes, totals, blocks, progress = full_rate
    levels, _, pieces, piece_began = means
    state, piece = progress[0], pieces[0]
    for batch in range(edges.size - 1):
        i, stop = edges[batch], edges[batch + 1]
        spacing = (clocks[stop] - clocks[i]) / (stop - i)
        window = max(state["window"], FINEST * clocks[stop])
        horizon, earliest = _window_start(times, clocks, i, stop, window)
        # The least length of a block, so that one batch opens no more blocks than are kept.
        shortest = (clocks[stop] - max(clocks[i], earliest)) / BLOCKS
        while i < stop:
            now = state["clock"]
            if state["due"] == 0:
                block = blocks[state["closed"]]
                block["clock"], block["readings"] = now, 0
                block["time"] = times[i] + (now - clocks[i])
                length = max((now - blocks[0]["clock"]) * _GROWTH, shortest)
                length = max(min(length, window / (BLOCKS - 1)), FINEST / 100 * clocks[stop])
                # Readings that this same batch will push out of the window go in one long block.
                state["due"] = max(now + length, earliest)
            if window < math.inf:
                fade = _forget(codes, blocks, state, horizon, earliest)
                lanes.forget_ticks(thinned, blocks[0]["clock"], window, fade)
                batch_means.fade_levels(levels, fade)
            if pilot.size and piece["due"] <= now:
                remembered = now - blocks[0]["clock"]
                batch_means.next_piece(means, open_block, pilot, now, remembered, spacing)

            # The step ends at `until`, while reading `last` holds.
            until = min(state["due"], piece["due"] or math.inf, clocks[stop])
            block, last = blocks[state["closed"]], holding(clocks, until, i, stop)
            latest = max(block["time"] + window / 16, horizon)
            if times[min(last, stop - 1)] > latest:
                # End the block at an outage. A window drops whole blocks, so one that spanned the
                # outage would take recent readings out along with the old ones.
                last = holding(times, latest, i, stop - 1)
                last += times[last] <= latest
                state["due"] = until = max(clocks[last], now)
            _add_held(open_block, placed, clocks, i, last, now, until)
            if lanes.any_due(thinned[0], until):
                lanes.add_ticks(thinned, placed, clocks, i, min(last, stop - 1), until)
            block["readings"] += last - i
            i, state["clock"] = last, until

            if until == state["due"]:
                state["due"], terms = 0, np.zeros(pilot.size)
                if until > block["clock"]:
                    carry(open_block, pilot, terms)
                    lanes.compare(thinned, pilot, terms, until - block["clock"], window)
                    # Closing empties the open block, so lower the unfinished piece's baseline too.
                    for term in range(terms.size):
                        piece_began[term] -= terms[term]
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
    """Add readings `first` to `last`, each weighted by how long it held from `since` to `until`."""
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
    """Drop the blocks that began before this time, or before this moment of the observed clock.

    Returns the factor by which lanes and batch means should discount what they have measured: the
    square of the share of the record that is left.
    """
    slack, before = 1e-3 * state["window"], state["clock"] - blocks[0]["clock"]
    while state["closed"] and (
        blocks[0]["time"] < time - slack or blocks[0]["clock"] < clock - slack
    ):
        remove(0, codes, blocks, state)
    return float((state["clock"] - blocks[0]["clock"]) / before) ** 2 if before else 1.0

"""Lanes: each takes the held value once per cadence, and is compared with the full-rate sums.

Each time that a lane takes a reading is a *tick*. When a block closes, the lane's density over that
block is compared with the full-rate one, and the squared difference is the lane's *excess*.

A lane has two columns of sums. Under a window they take turns, each for half of it, so that the
lane always holds between half a window and a whole one. Otherwise the first has the open block's
ticks, and is emptied into the second when that closes.
"""

import math

import numpy as np

from stream_kde.arrays import Floats, Record, Singles
from stream_kde.jit import compiled, vectorised
from stream_kde.sums.placement import Placed, carry, share_of

# Tick k of a lane falls at origin + k·cadence on the observed clock.
LANE = np.dtype(
    [
        ("cadence", "f8"),
        ("origin", "f8"),
        ("quota", "f8"),  # the number of ticks after which it stops
        ("first", "f8"),  # the first tick that its sums hold
        ("opened", "f8"),  # its first tick in the open block; infinite if it missed any of them
        ("next", "f8"),
        ("turn", "f8"),  # the ticks in each column's turn
        ("excess", "f8"),  # Σ seconds·m·‖f̂_lane - f̂_full‖² over blocks with m ticks
        ("compared", "f8"),  # Σ seconds over the same blocks
        ("compared_squares", "f8"),  # Σ seconds²
    ]
)
# A float cannot measure a stretch of time that is less than this share of the clock.
FINEST = 1e-12
# How far a reading is from even spacing is counted in whole 64ths of a spacing.
_PARTS = 64
_ONE, _SPARE = np.uint64(1), np.uint64(15)


@compiled
def any_due(until: float, lanes: Record) -> bool:
    due = False
    for index in range(lanes.size):
        lane = lanes[index]
        due |= lane["next"] < min((until - lane["origin"]) / lane["cadence"], lane["quota"])
    return due


@compiled
def add_ticks(
    placed: Placed,
    clocks: Floats,
    first: int,
    stop: int,
    until: float,
    lanes: Record,
    sums: Singles,
) -> None:
    """Add the lanes' ticks before `until`, which all fall on the readings from `first` to `stop`.

    A tick's reading is guessed from the mean spacing, and then found by a short binary search.
    """
    cells, shares, offsets = placed
    start, size, newest = clocks[first], stop - first, np.uint32(stop - 1)
    rate = size / max(clocks[stop] - start, 1e-300)
    behind, span = _unevenness(clocks, first, size, rate)
    room = size + np.int64(_SPARE)
    rows, dues, counts = np.empty(room, np.uint32), np.empty(room), np.empty(room)
    for index in range(lanes.size):
        lane = lanes[index]
        cadence, origin = lane["cadence"], lane["origin"]
        last = min(np.ceil((until - origin) / cadence), lane["quota"])
        while lane["next"] < last and cadence > FINEST * until:
            tick, end, column = lane["next"], last, np.uint64(2 * index)
            if lane["turn"] < math.inf:
                turns = np.floor(tick / lane["turn"])
                end, column = min(last, (turns + 1) * lane["turn"]), column + np.uint64(turns % 2)
                if turns and tick == turns * lane["turn"]:
                    _empty(sums, int(column), lane, tick - lane["turn"])
            taken, left = np.uint64(min(end - tick, size)), span
            if end - tick > size:  # more ticks than readings, so count each reading's
                for j in range(size):
                    reached = min(
                        max(np.ceil((clocks[first + j + 1] - origin) / cadence), tick), end
                    )
                    reached = reached if j < size - 1 else end
                    rows[j], counts[j], tick, left = first + j, reached - tick, reached, 0
            else:
                # Rounded up to whole SIMD vectors, since a remainder would take as long again.
                for k in range((taken + _SPARE) & ~_SPARE):
                    dues[k], counts[k] = origin + (tick + np.int32(k)) * cadence, 1.0
                    guess = min(max((dues[k] - start) * rate - behind, 0.0), size - 1.0)
                    rows[k] = first + np.int32(guess)
            # No loop here branches on a clock, so the processor can look for many ticks at once.
            while left > 1:
                for k in range(taken):
                    ahead = min(np.uint32(rows[k] + np.uint32(left >> 1)), newest)
                    rows[k] += (ahead - rows[k]) * np.uint32(clocks[ahead] <= dues[k])
                left -= left >> 1
            for k in range(taken):
                i, ticks = np.uint64(rows[k]), counts[k]
                cell = cells[i]
                for corner in range(len(offsets)):
                    added = np.float32(share_of(ticks, shares, offsets, i, corner))
                    sums[np.uint64(cell + offsets[corner]), column] += added
            lane["next"] = end


@compiled
def _unevenness(clocks: Floats, first: int, size: int, rate: float) -> tuple[float, int]:
    """How far before the guess from an even `rate` a search must begin, and its length."""
    start, lowest, highest = clocks[first], np.int32(0), np.int32(0)
    for k in range(size):
        ahead = np.int32(((clocks[np.uint64(first + k)] - start) * rate - k) * _PARTS)
        lowest, highest = min(lowest, ahead), max(highest, ahead)
    return (highest + 2) / _PARTS, min(int(highest - lowest + 4) // _PARTS + 2, size)


@vectorised
def compare(
    lanes: Record,
    sums: Singles,
    before: Singles,
    block: Floats,
    full: Floats,
    seconds: float,
    window: float,
    pilot: Placed,
) -> None:
    """Add each lane's excess over a block that is closing, whose pilot terms are `full`.

    Under a window, `before` has the lanes' own terms from when the block began.
    """
    now, fade = np.zeros((full.size, 2 * lanes.size), np.float32), math.exp(-2 * seconds / window)
    folds = window == math.inf
    # Without a window the first columns hold this block's ticks, so only its cells need a look.
    touched = block[: block.size * (folds and lanes.size > 0)]
    carry(sums, touched, pilot, now)
    for cell in range(np.uint64(touched.size)):
        for index in range(np.uint64(lanes.size if touched[cell] else 0)):
            sums[cell, index + index + _ONE] += sums[cell, index + index]
            sums[cell, index + index] = 0
    for index in range(lanes.size):
        lane, squares = lanes[index], 0.0
        ticks = lane["next"] - lane["opened"]
        for term in range(full.size):
            added = now[term, 2 * index]
            if not folds:
                total = added + now[term, 2 * index + 1]
                added, before[term, index] = total - before[term, index], total
            squares += (added - full[term] * (ticks / seconds)) ** 2
        if full.size and ticks > 0:
            lane["excess"] = fade * lane["excess"] + seconds * squares / ticks
            lane["compared"] = fade * lane["compared"] + seconds
            lane["compared_squares"] = fade * fade * lane["compared_squares"] + seconds * seconds
        lane["opened"] = lane["next"]


@compiled
def forget_ticks(clock: float, lanes: Record, sums: Singles) -> None:
    """Empty each column that holds a tick from before this moment, and skip any such to come."""
    for index in range(lanes.size):
        lane = lanes[index]
        kept = np.ceil((clock - lane["origin"]) / lane["cadence"])
        if lane["first"] < kept:
            turns = np.floor((lane["next"] - 1) / lane["turn"])
            _empty(sums, 2 * index + int(turns + 1) % 2, lane, turns * lane["turn"])
            if lane["first"] < kept:
                lane["next"] = max(lane["next"], kept)
                _empty(sums, 2 * index + int(turns) % 2, lane, lane["next"])


@compiled
def _empty(sums: Singles, column: int, lane: Record, first: float) -> None:
    lane["first"], lane["opened"] = max(lane["first"], first), math.inf
    for cell in range(sums.shape[0]):
        sums[cell, column] = 0

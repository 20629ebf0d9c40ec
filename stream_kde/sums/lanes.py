"""Lanes: each takes the held value once per cadence, as a slower sensor would, and sums it.

Each time that a lane takes a reading is a *tick*. When a block closes, the lane's density over that
block is compared with the full-rate one. Their squared difference is what thinning has cost.

A lane has a newer and an older row of sums. Under a window, the newer replaces the older every half
window. Without one, it is added to the older after each block, since a single tick would be lost to
rounding in a sum of many millions.
"""

import math
from typing import Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Record, Singles
from stream_kde.jit import compiled
from stream_kde.sums.placement import Placement, add_item, carry

# Tick k of a lane falls at origin + k·cadence on the observed clock.
LANE = np.dtype(
    [
        ("cadence", "f8"),
        ("origin", "f8"),
        ("quota", "f8"),  # the number of ticks after which it stops
        ("first", "f8"),  # the number of the first tick in the older row of sums
        ("middle", "f8"),  # that of the first tick in the newer row
        ("opened", "f8"),  # that of the first in the open block; inf if the lane lacks part of it
        ("next", "f8"),
        ("squares", "f8"),  # the total squared difference from the full-rate sums, block by block
        ("ticks", "f8"),  # how many ticks were in those comparisons
        ("blocks", "f8"),  # and how many blocks
    ]
)
# A float cannot measure a stretch of time that is less than this share of the clock.
FINEST = 1e-12
# How far a reading is from even spacing is counted in whole 64ths of a spacing.
_PARTS = 64
_NEWER, _OLDER = 0, 1
Arrays = tuple[Record, Singles, Singles]


class Lanes(msgspec.Struct):
    table: np.ndarray
    sums: np.ndarray  # by (lane, newer or older, cell)
    before: np.ndarray  # by (lane, term): the newer row's pilot terms when the open block began

    @classmethod
    def new(cls, count: int, cells: int, terms: int = 0) -> Self:
        table = np.zeros(count, LANE)
        table["quota"] = table["opened"] = math.inf
        return cls(table, np.zeros((count, 2, cells), "f4"), np.zeros((count, terms), "f4"))

    @property
    def counts(self) -> Floats:
        """How many readings each lane's sums hold."""
        return np.asarray(self.table["next"] - self.table["first"])

    def total(self, lane: int) -> Floats:
        return np.asarray(self.sums[lane].sum(axis=0, dtype=np.float64))

    def at(self, cadences: Floats, origins: Floats) -> "Lanes":
        """Lanes at just these cadences. Those that are not running yet first tick at `origins`."""
        lanes = Lanes.new(cadences.size, self.sums.shape[2], self.before.shape[1])
        lanes.table["cadence"], lanes.table["origin"] = cadences, origins
        new, old = np.equal.outer(cadences, self.table["cadence"]).nonzero()
        lanes.table[new], lanes.sums[new] = self.table[old], self.sums[old]
        lanes.before[new] = self.before[old]
        return lanes


@compiled
def any_due(table: Record, until: float) -> bool:
    """Whether any lane has a tick before `until`. This is much cheaper than calling `add_ticks`."""
    due = False
    for index in range(table.size):
        lane = table[index]
        due |= lane["next"] < min((until - lane["origin"]) / lane["cadence"], lane["quota"])
    return due


@compiled
def add_ticks(
    lanes: Arrays, placed: Placement, clocks: Floats, first: int, last: int, until: float
) -> None:
    """Add the ticks before `until`, which all fall on the readings from `first` to `last`.

    A tick's reading is guessed from the mean spacing, and then found by a short binary search.
    """
    table, start, size = lanes[0], clocks[first], last + 1 - first
    rate = size / max(clocks[last + 1] - start, 1e-300)
    behind, span = _unevenness(clocks[first : last + 1], rate)
    rows, dues = np.empty(size + 16, np.uint32), np.empty(size + 16)
    for index in range(table.size):
        lane, sums, left = table[index], lanes[1][index, _NEWER], span
        cadence, origin, tick = lane["cadence"], lane["origin"], lane["next"]
        stop = min(np.ceil((until - origin) / cadence), lane["quota"])
        if stop <= tick or cadence <= FINEST * until:
            continue
        lane["next"] = stop
        if stop - tick > size:  # the lane outruns the sensor: weight each reading by its ticks
            for i in range(first, last + 1):
                reached = min(max(np.ceil((clocks[i + 1] - origin) / cadence), tick), stop)
                add_item(sums, placed, np.uint64(i), (reached if i < last else stop) - tick)
                tick = reached
            continue
        # Rounded up to whole SIMD vectors, since a remainder would take as long again.
        for k in range(np.uint64((int(stop - tick) + 15) & ~15)):
            dues[k] = origin + (tick + np.int32(k)) * cadence
            rows[k] = first + np.int32(min(max((dues[k] - start) * rate - behind, 0.0), size - 1.0))
        # No loop here branches on a clock, so the processor can look for many ticks at once.
        while left > 1:
            for k in range(np.uint64(stop - tick)):
                ahead = min(np.uint32(rows[k] + np.uint32(left >> 1)), np.uint32(last))
                rows[k] += (ahead - rows[k]) * np.uint32(clocks[ahead] <= dues[k])
            left -= left >> 1
        for k in range(np.uint64(stop - tick)):
            add_item(sums, placed, np.uint64(rows[k]), 1.0)


@compiled
def _unevenness(clocks: Floats, rate: float) -> tuple[float, int]:
    """Bound the error of guessing a moment's reading as if readings came at an even `rate`.

    Returns how many readings before the guess a search must begin, and how many it must cover.
    """
    lowest = highest = np.int32(0)
    for k in range(clocks.size):
        ahead = np.int32(((clocks[k] - clocks[0]) * rate - k) * _PARTS)
        lowest, highest = min(lowest, ahead), max(highest, ahead)
    return (highest + 2) / _PARTS, min(int(highest - lowest + 4) // _PARTS + 2, clocks.size)


@compiled
def compare(lanes: Arrays, pilot: Placement, full: Floats, seconds: float, window: float) -> None:
    """As a block closes, add up how far each lane's density in it is from the full-rate density.

    Both are reduced to the pilot's terms. `full` has the block's, and `seconds` is its length.
    """
    table, sums, before = lanes
    for index in range(table.size):
        lane, newer, older = table[index], sums[index, _NEWER], sums[index, _OLDER]
        ticks, terms, squares = lane["next"] - lane["opened"], np.zeros(full.size), 0.0
        carry(newer, pilot, terms)
        for term in range(full.size):
            squares += (terms[term] - before[index, term] - full[term] * ticks / seconds) ** 2
            before[index, term] = terms[term] if window < math.inf else 0.0
        if full.size and ticks > 0:
            lane["squares"] += squares
            lane["ticks"] += ticks
            lane["blocks"] += 1
        lane["opened"] = lane["next"]
        if window == math.inf:
            lane["middle"] = lane["next"]
            for cell in range(newer.size):
                older[cell], newer[cell] = older[cell] + newer[cell], 0


@compiled
def forget_ticks(lanes: Arrays, start: float, window: float, fade: float) -> None:
    """Move the lanes' window on, so that their sums hold no tick from before `start`.

    Ticks go a whole row of sums at a time. Past comparisons with blocks are multiplied by `fade`.
    """
    table, sums, _ = lanes
    for index in range(table.size):
        lane, newer, older = table[index], sums[index, _NEWER], sums[index, _OLDER]
        wanted = min(np.ceil((start - lane["origin"]) / lane["cadence"]), lane["next"])
        while (
            lane["first"] < wanted or (lane["next"] - lane["middle"]) * lane["cadence"] > window / 2
        ):
            lane["first"], lane["middle"], lane["opened"] = lane["middle"], lane["next"], math.inf
            for cell in range(newer.size):
                older[cell], newer[cell] = newer[cell], 0
        lane["squares"] *= fade
        lane["ticks"] *= fade
        lane["blocks"] *= fade

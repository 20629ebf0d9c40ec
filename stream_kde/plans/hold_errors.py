"""What holding the last kept reading would have lost, and how the values move from one to the next.

Level j keeps one reading in 2^j. Every batch counts through its extremes. Only some are examined
reading by reading: the first ones, ever fewer of the later, and any that is wider than all before.
"""

import math
from typing import Any, Self

import msgspec
import numpy as np

from stream_kde.arrays import Floats, Integers, Record, Records
from stream_kde.clock.timeline import Held
from stream_kde.jit import compiled, vectorised
from stream_kde.state import duplicate

LEVELS, WITHIN_A_BATCH = 18, 10
_FIRST_EXAMINED, _RAREST, _WIDER = 32, 64, 1.05
# A fall to less than this share of the value before is a counter's reset.
_RESET = 0.1
# Whether a peak is caught is luck, so each level has the highest value kept from several starts.
_STARTS = 3
# What becomes of a batch.
_KEPT, _FORGOTTEN, _PACED = range(3)
_MAGNITUDE = 2**63 - 1  # the bits of a number, but for its sign

_SUMS = [
    ("readings", "f8"),
    ("seconds", "f8"),
    ("batches", "f8"),
    ("examined", "f8"),  # readings, each counted as often as it stands for others
    ("rises", "f8"),
    ("falls", "f8"),  # resets apart, but any that ends below zero
    ("resets", "f8"),
    ("errors", "f8", LEVELS),  # within a batch of those examined, and beyond it one to a batch
]
_MAXIMA = [
    ("widest", "f8"),  # of a batch
    ("longest", "f8"),  # the most readings that stayed at one value and then moved on
    ("worst", "f8", LEVELS),
    ("peaks", "f8", (LEVELS, _STARTS)),
]
_SUMMED = np.dtype(_SUMS).itemsize // 8  # numbers
_EMPTY = np.zeros(1, _SUMS + _MAXIMA)
_EMPTY["peaks"] = -math.inf
_PRESENT = np.dtype(
    [
        ("batches", "i8"),
        ("last", "f8"),
        ("run", "f8"),  # readings in a row at the last value,
        ("still", "f8"),  # and their seconds
        ("held", "f8", LEVELS - WITHIN_A_BATCH),  # by the levels that are longer than a batch
    ]
)


class Holding(msgspec.Struct):
    """Of a series of single values. Of others it counts only the readings and seconds."""

    tally: np.ndarray  # of this window
    present: np.ndarray
    origin: float  # of the windows, on the observed clock
    window: float = 0.0  # the number of this one
    earlier: np.ndarray | None = None  # the tally of the window before

    @classmethod
    def new(cls, origin: float) -> Self:
        return cls(duplicate(_EMPTY), np.zeros(1, _PRESENT), origin)

    def absorb(self, held: Held, window: float | None) -> None:
        """A batch belongs to the window in which it begins."""
        edges = held.edges
        if window:
            numbers = (held.clocks[edges[:-1]] - self.origin) // window
            last = int(numbers.searchsorted(numbers[-1]))
            before = int(numbers.searchsorted(numbers[max(last - 1, 0)]))
            if before:
                self._take(held, edges[: before + 1], _FORGOTTEN)
            if last:
                self._turn_to(numbers[before])
                self._take(held, edges[before : last + 1], _KEPT)
            self._turn_to(numbers[-1])
            edges = edges[last:]
        self._take(held, edges, _KEPT)

    def absorb_paced(self, held: Held) -> None:
        """Such readings tell only whether the value stands still."""
        self._take(held, held.edges, _PACED)

    def total(self) -> Record:
        """Of both windows."""
        return self._both()[0]

    def include(self, other: "Holding") -> None:
        """Count another stretch's readings too."""
        self.tally = _joined(self.tally, other._both())

    def _both(self) -> Records:
        return self.tally if self.earlier is None else _joined(self.tally, self.earlier)

    def _take(self, held: Held, edges: Integers, fate: int) -> None:
        _absorb(held.values, held.clocks, edges, self.tally, self.present, fate)

    def _turn_to(self, window: float) -> None:
        if window != self.window:
            self.window, self.earlier, self.tally = float(window), self.tally, duplicate(_EMPTY)


def _joined(first: Records, second: Records) -> Records:
    a, b = first.view(np.float64), second.view(np.float64)
    return np.where(np.arange(a.size) < _SUMMED, a + b, np.maximum(a, b)).view(first.dtype)


@compiled
def _absorb(
    rows: Floats, clocks: Floats, edges: Integers, tallies: Records, present: Records, fate: int
) -> None:
    values, tally, now = rows.reshape(-1), tallies[0], present[0]
    held, errors, worst = now["held"], tally["errors"], tally["worst"]
    highs, oldest = np.empty(edges.size - 1), now["batches"]
    for index in range(highs.size):
        first, stop, number = edges[index], edges[index + 1], oldest + index
        if fate != _PACED:
            tally["readings"] += stop - first
            tally["seconds"] += clocks[stop] - clocks[first]
            tally["batches"] += 1
            now["batches"] += 1
        if rows.shape[1] > 1:
            continue
        batch = values[first:stop]
        _follow_run(batch, clocks[first : stop + 1], now, tally)
        for power in range(0 if fate == _PACED else held.size):
            if number & ((1 << power) - 1) == 0:
                held[power] = batch[0]
        if fate != _KEPT:
            continue
        low, high = _extremes(batch)
        highs[index], middle = high, batch[batch.size // 2]
        for power in range(held.size):
            level = WITHIN_A_BATCH + power
            errors[level] += abs(middle - held[power])
            worst[level] = max(worst[level], high - held[power], held[power] - low)
        rarity = min(1 + number // _FIRST_EXAMINED, _RAREST)
        weight = rarity if number % rarity == 0 else int(not tally["examined"])
        if weight or high - low > _WIDER * tally["widest"]:
            tally["widest"] = max(tally["widest"], high - low)
            tally["examined"] += weight * batch.size
            _count_moves(batch, tally)
            _add_hold_errors(batch, weight, errors, worst)
    if fate == _KEPT and rows.shape[1] == 1:
        _raise_peaks(tally["peaks"], values, edges, highs, oldest)


@compiled
def _extremes(batch: Floats) -> tuple[float, float]:
    """Only a maximum of integers uses SIMD, so the bits are put in the order of the numbers."""
    low, high = _MAGNITUDE, -_MAGNITUDE
    for row in range(batch.size):
        key = _ordered(np.float64(batch[row]).view(np.int64))
        low, high = min(low, key), max(high, key)
    return np.int64(_ordered(low)).view(np.float64), np.int64(_ordered(high)).view(np.float64)


@compiled
def _ordered(bits: Any) -> Any:
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@compiled
def _raise_peaks(
    peaks: Floats, values: Floats, edges: Integers, highs: Floats, oldest: int
) -> None:
    """The newest batch goes first, so that a rising signal raises each peak only once."""
    highest = -math.inf
    for high in highs:
        highest = max(highest, high)
    for start in range(_STARTS):
        peaks[0, start] = max(peaks[0, start], highest) + 0.0  # never -0.0
        for power in range(1, LEVELS):
            stride, peak = 1 << power, peaks[power, start]
            # A level that is longer than a batch takes from one batch in so many.
            place, every = start * stride // _STARTS, max(stride >> WITHIN_A_BATCH, 1)
            index = highs.size - 1
            index -= (oldest + index - (place >> WITHIN_A_BATCH)) & (every - 1)
            while index >= 0 and highest > peak:
                if highs[index] > peak:
                    row = edges[index] + (place & ((1 << WITHIN_A_BATCH) - 1))
                    while row < edges[index + 1]:
                        peak, row = max(peak, values[np.uint64(row)]), row + stride
                index -= every
            peaks[power, start] = peak + 0.0


@compiled
def _follow_run(batch: Floats, clocks: Floats, now: Record, tally: Record) -> None:
    same = 0
    while same < batch.size and batch[same] == now["last"]:
        same += 1
    now["run"] += same
    now["still"] += clocks[same] - clocks[0]
    if same < batch.size:
        tally["longest"] = max(tally["longest"], now["run"])
        start = batch.size - 1
        while start and batch[start - 1] == batch[-1]:
            start -= 1
        now["last"], now["run"] = batch[-1], batch.size - start
        now["still"] = clocks[-1] - clocks[start]


@compiled
def _count_moves(batch: Floats, tally: Record) -> None:
    rises = falls = resets = repeats = longest = 0
    later = batch[1:]
    for row in range(later.size):
        before, value = batch[row], later[row]
        reset = (value >= 0) & (value < _RESET * before)
        rises += (value > before) & (before >= 0)
        falls += (value < before) & (not reset)
        resets += reset
        repeats += value == before
    tally["rises"] += rises
    tally["falls"] += falls
    tally["resets"] += resets
    began = 0
    for row in range(later.size if repeats >= tally["longest"] else 0):
        run = (row + 1 - began) * (later[row] != batch[row])
        longest, began = max(longest, run), began + run
    tally["longest"] = max(tally["longest"], longest)


@vectorised
def _add_hold_errors(batch: Floats, weight: int, errors: Floats, worst: Floats) -> None:
    """A level holds what the one before did, or did half a stride earlier: that needs no gather."""
    size, margin = batch.size, 1 << (WITHIN_A_BATCH - 2)
    before, after = np.zeros(margin + size), np.zeros(margin + size)
    for row in range(size):
        before[margin + row] = batch[row]
    for power in range(1, WITHIN_A_BATCH):
        half, total, largest = 1 << (power - 1), 0.0, 0
        same, earlier, held = before[margin:], before[margin - half :], after[margin:]
        for row in range(size):
            a, b = earlier[row], same[row]
            kept = held[row] = a if row & half else b
            error = np.float64(abs(batch[row] - kept))
            total, largest = total + error, max(largest, int(error.view(np.int64)))
        errors[power] += weight * total
        worst[power] = max(worst[power], np.int64(largest).view(np.float64))
        before, after = after, before

"""Tallies what a slower sensor would lose, and how the values move from one reading to the next.

At *level* j the sensor sends one reading in 2^j, and the receiver holds that until the next. It
starts afresh after an outage. Every batch adds to the worst errors through its extremes, but only
a sample is *examined* reading by reading: the first batches, ever fewer of the later ones, and any
whose range is wider than all before it.
"""

import math
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Flags, Floats, Integers, Record, Records
from stream_kde.clock.held import Held
from stream_kde.jit import compiled, vectorised
from stream_kde.plans.advice import Loss
from stream_kde.state import duplicate

_LEVELS, _WITHIN_A_BATCH = 18, 10  # the first ten levels send at least once in each batch
_FIRST_EXAMINED, _RAREST, _WIDER = 32, 64, 1.05
# A fall to less than this share of the value before is a counter's reset.
_RESET = 0.1
# Whether a peak is caught is luck, so each level has the highest value sent from several starts.
_STARTS = 3
# A batch is tallied, or is too old for the window, or came at a paced rate.
_KEPT, _FORGOTTEN, _PACED = range(3)

_SUMS = [
    ("readings", "f8"),
    ("seconds", "f8"),
    ("batches", "f8"),
    ("examined", "f8"),  # readings, each weighted by the batches that its own stands for
    ("rises", "f8"),
    ("falls", "f8"),  # other than resets
    ("resets", "f8"),
    ("errors", "f8", _LEVELS),  # summed over examined readings, or else over batches
]
_MAXIMA = [
    ("widest", "f8"),  # the range of a batch
    ("longest", "f8"),  # the longest run of equal readings that has ended
    ("worst", "f8", _LEVELS),
    ("peaks", "f8", (_LEVELS, _STARTS)),
]
_SUMMED = np.dtype(_SUMS).itemsize // 8  # how many of a tally's numbers are sums
_EMPTY = np.zeros(1, _SUMS + _MAXIMA)
_EMPTY["peaks"] = -math.inf
_PRESENT = np.dtype(
    [
        ("batches", "i8"),
        ("last", "f8"),
        ("run", "f8"),  # readings in a row at the last value
        ("still", "f8"),  # the seconds of that run
        ("held", "f8", _LEVELS - _WITHIN_A_BATCH),  # by the longer levels; NaN after an outage
    ]
)


class Holding(msgspec.Struct):
    """The tallies of one series. For a joint series it counts only the readings and seconds."""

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
        if held.outages.size:
            held = replace(held, edges=np.union1d(held.edges, held.outages + 1))
        if window:
            numbers = (held.clocks[held.edges[:-1]] - self.origin) // window
            last = int(numbers.searchsorted(numbers[-1]))
            before = int(numbers.searchsorted(numbers[max(last - 1, 0)]))
            if before:
                self._take(held.part(0, before), _FORGOTTEN)
            if last:
                self._turn_to(numbers[before])
                self._take(held.part(before, last), _KEPT)
            self._turn_to(numbers[-1])
            held = held.part(last, held.batches)
        self._take(held, _KEPT)

    def absorb_paced(self, held: Held) -> None:
        """Paced readings tell only whether the value stands still."""
        self._take(held, _PACED)

    def total(self) -> Record:
        """The tally of this window and the one before."""
        return self._both()[0]

    def include(self, other: "Holding") -> None:
        """Count another record's readings too."""
        self.tally = _joined(self.tally, other._both())

    def _both(self) -> Records:
        return self.tally if self.earlier is None else _joined(self.tally, self.earlier)

    def _take(self, held: Held, fate: int) -> None:
        before_outage = np.zeros(held.batches, np.bool_)
        if held.outages.size:
            before_outage[held.edges.searchsorted(held.outages, "right") - 1] = True
        batches = held.edges, held.extremes, before_outage
        _absorb(held.values, held.clocks, *batches, self.tally, self.present, fate)

    def _turn_to(self, window: float) -> None:
        if window != self.window:
            self.window, self.earlier, self.tally = float(window), self.tally, duplicate(_EMPTY)


def loss_at(tally: Record, saving: float) -> Loss:
    """The loss at this saving, interpolated between the levels on either side of it."""
    errors, worst, peaks = (tally[name].tolist() for name in ("errors", "worst", "peaks"))

    def at(level: int) -> tuple[float, float, float]:
        weight = float(tally["examined" if level < _WITHIN_A_BATCH else "batches"])
        _, median, highest = sorted(peaks[level])
        peak = median if median > -math.inf else highest
        return errors[level] / max(weight, 1), max(worst[: level + 1]), peak

    level = min(int(saving).bit_length(), _LEVELS - 1) - 1
    share = min(saving / 2**level - 1, 1.0)
    typical, most, peak = (
        a + share * (b - a) for a, b in zip(at(level), at(level + 1), strict=True)
    )
    return Loss(typical=typical, worst=most, peak=peaks[0][0], peak_kept=peak)


def _joined(first: Records, second: Records) -> Records:
    a, b = first.view(np.float64), second.view(np.float64)
    return np.where(np.arange(a.size) < _SUMMED, a + b, np.maximum(a, b)).view(first.dtype)


@compiled
def _absorb(
    rows: Floats,
    clocks: Floats,
    edges: Integers,
    extremes: Floats,
    before_outage: Flags,
    tallies: Records,
    present: Records,
    fate: int,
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
        low, high = extremes[index, 0, 0], extremes[index, 0, 1]
        highs[index], middle = high, batch[batch.size // 2]
        for power in range(0 if fate == _PACED else held.size):
            sends = number & ((1 << power) - 1) == 0 or math.isnan(held[power])
            sent, level = batch[0] if sends else held[power], _WITHIN_A_BATCH + power
            held[power] = math.nan if before_outage[index] else sent
            if fate == _KEPT:
                errors[level] += abs(middle - sent)
                worst[level] = max(worst[level], high - sent, sent - low)
        if fate != _KEPT:
            continue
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
def _raise_peaks(
    peaks: Floats, values: Floats, edges: Integers, highs: Floats, oldest: int
) -> None:
    """Raise each level's highest value sent.

    The newest batch goes first, so that a rising signal raises each peak only once.
    """
    highest = -math.inf
    for high in highs:
        highest = max(highest, high)
    for start in range(_STARTS):
        peaks[0, start] = max(peaks[0, start], highest) + 0.0  # never -0.0
        for power in range(1, _LEVELS):
            stride, peak = 1 << power, peaks[power, start]
            # A level that is longer than a batch takes from one batch in so many.
            place, every = start * stride // _STARTS, max(stride >> _WITHIN_A_BATCH, 1)
            index = highs.size - 1
            index -= (oldest + index - (place >> _WITHIN_A_BATCH)) & (every - 1)
            while index >= 0 and highest > peak:
                if highs[index] > peak:
                    row = edges[index] + (place & ((1 << _WITHIN_A_BATCH) - 1))
                    while row < edges[index + 1]:
                        peak, row = max(peak, values[np.uint64(row)]), row + stride
                index -= every
            peaks[power, start] = peak + 0.0


@compiled
def _follow_run(batch: Floats, clocks: Floats, now: Record, tally: Record) -> None:
    """Follow the run of equal readings that the stream ends in."""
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
    """Add the errors of the levels within a batch.

    At each row a level holds what the level below holds there, or held half a stride earlier.
    Building it so reads memory in order, which vectorises.
    """
    size, margin = batch.size, 1 << (_WITHIN_A_BATCH - 2)
    before, after = np.zeros(margin + size), np.zeros(margin + size)
    for row in range(size):
        before[margin + row] = batch[row]
    for power in range(1, _WITHIN_A_BATCH):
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

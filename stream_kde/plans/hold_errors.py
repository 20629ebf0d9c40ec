"""Tallies what a slower sensor would lose, and how the values move from one reading to the next.

At *level* j the sensor sends one reading in 2^j, and the receiver holds that until the next.
Counting restarts after an outage. Peaks are taken from every batch of readings. For speed, errors,
rises and falls come from a sample of *examined* batches: the first ones, ever fewer of the later
ones, and any whose range is wider than all before it.
"""

import math
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_kde.arrays import Floats, Integers, Record, Records
from stream_kde.clock.held import Held
from stream_kde.jit import compiled, vectorised
from stream_kde.plans.advice import Loss
from stream_kde.state import duplicate

_LEVELS, _WITHIN_A_BATCH = 18, 10  # levels 0 to 9 send at least once in a batch of 1,024
# The first 32 batches are all examined. Around batch number n, one in n // 8 is, but at least one
# in 128. So is any batch whose range is 1.05 times the widest so far.
_FIRST_EXAMINED, _RAREST, _WIDER = 32, 128, 1.05
# A fall to less than this share of the value before is a counter's reset.
_RESET = 0.1
# Catching a peak depends on the sampling phase, so each level's peak is kept for three phases.
_STARTS = 3

# "examined" and "errors" are weighted: if one batch in ten is examined, it counts ten times. A
# counter's reset is counted under "resets" and not under "falls".
_COUNTS = "readings", "seconds", "batches", "examined", "rises", "falls", "resets"
_SUMS = [*((name, "f8") for name in _COUNTS), ("errors", "f8", _LEVELS)]
_MAXIMA = [
    ("widest", "f8"),  # the range of a batch
    ("longest", "f8"),  # the longest run of equal readings that has ended
    ("worst", "f8", _LEVELS),
    ("peaks", "f8", (_LEVELS, _STARTS)),
]
_EMPTY = np.zeros(1, _SUMS + _MAXIMA)
_EMPTY["peaks"] = -math.inf
_PRESENT = [
    ("batches", "i8"),
    ("last", "f8"),
    ("run", "f8"),  # readings in a row at the last value
    ("still", "f8"),  # the seconds of that run
    ("held", "f8", _LEVELS - _WITHIN_A_BATCH),  # last sent at levels 10 up; NaN after an outage
]


class Holding(msgspec.Struct):
    """The tallies of one series. For a joint series it counts only the readings and seconds."""

    tally: np.ndarray  # of this window, with the fields of `_EMPTY`
    present: np.ndarray  # what carries over from batch to batch, with the fields of `_PRESENT`
    origin: float  # where window 0 begins, on the observed clock
    window: float = 0.0  # the index of the present window
    earlier: np.ndarray | None = None  # the tally of the window before

    @classmethod
    def new(cls, origin: float) -> Self:
        return cls(duplicate(_EMPTY), np.zeros(1, _PRESENT), origin)

    @property
    def total(self) -> Records:
        """The tally of this window and the one before."""
        return self.tally if self.earlier is None else _joined(self.tally, self.earlier)

    def absorb(self, held: Held, window: float | None) -> None:
        """Tally readings by window, keeping the last two. A batch counts where it begins."""
        if held.outages.size:
            held = replace(held, edges=np.union1d(held.edges, held.outages + 1))
        if window:
            numbers = (held.clocks[held.edges[:-1]] - self.origin) // window
            turns, first = np.flatnonzero(np.diff(numbers, prepend=self.window))[-2:], 0
            for turn in turns:
                self._take(held.part(first, turn), tallied=turn == turns[-1])
                self.earlier, self.tally, first = self.tally, duplicate(_EMPTY), turn
            self.window, held = float(numbers[-1]), held.part(first, held.batches)
        self._take(held, tallied=True)

    def pass_over(self, held: Held) -> None:
        """Leave paced readings out of the tallies, but note whether the value stands still."""
        self._take(held, tallied=False)
        self.origin += float(held.clocks[-1] - held.clocks[0])

    def include(self, other: "Holding") -> None:
        """Count another record's readings too."""
        self.tally = _joined(self.tally, other.total)

    def _take(self, held: Held, tallied: bool) -> None:
        batches = held.values, held.clocks, held.edges, held.extremes, held.outages
        _absorb(*batches, self.tally, self.present, bool(tallied))


def loss_at(tally: Record, saving: float) -> Loss:
    """The loss at this saving, interpolated between the levels on either side of it."""
    errors, worst, peaks = (tally[name].tolist() for name in ("errors", "worst", "peaks"))

    def at(level: int) -> tuple[float, float, float]:
        weight = float(tally["examined" if level < _WITHIN_A_BATCH else "batches"])
        # A slow level may have sent nothing within the window. The next faster one stands in.
        sent = (each for each in peaks[level::-1] if max(each) > -math.inf)
        _, median, highest = sorted(next(sent, peaks[0]))
        peak = median if median > -math.inf else highest
        return errors[level] / max(weight, 1), max(worst[: level + 1]), peak

    level = min(int(saving).bit_length(), _LEVELS - 1) - 1
    share, sides = min(saving / 2**level - 1, 1.0), zip(at(level), at(level + 1), strict=True)
    typical, most, kept = (a + share * (b - a) for a, b in sides)
    return Loss(typical=typical, worst=most, peak=peaks[0][0], peak_kept=kept)


def _joined(first: Records, second: Records) -> Records:
    a, b = first.view(np.float64), second.view(np.float64)
    is_sum = np.arange(a.size) < len(_COUNTS) + _LEVELS
    return np.where(is_sum, a + b, np.maximum(a, b)).view(first.dtype)


@compiled
def _absorb(
    rows: Floats,
    clocks: Floats,
    edges: Integers,
    extremes: Floats,
    outages: Integers,
    tallies: Records,
    present: Records,
    tallied: bool,
) -> None:
    values, tally, now = rows.reshape(-1), tallies[0], present[0]
    held, errors, worst, peaks = now["held"], tally["errors"], tally["worst"], tally["peaks"]
    batches, oldest, outage = edges.size - 1, now["batches"], 0
    for index in range(batches):
        first, stop, number = edges[index], edges[index + 1], oldest + index
        now["batches"] += 1
        tally["batches"] += tallied
        tally["readings"] += tallied * (stop - first)
        tally["seconds"] += tallied * (clocks[stop] - clocks[first])
        if rows.shape[1] > 1:
            continue
        batch, low, high = values[first:stop], extremes[index, 0, 0], extremes[index, 0, 1]
        _follow_run(batch, clocks[first : stop + 1], now, tally)
        is_cut = outage < outages.size and outages[outage] < stop
        outage += is_cut
        # Levels 10 and up send the first reading of every 2^power-th batch. Their mean error is
        # sampled at each batch's middle reading.
        for power in range(held.size):
            sends = number & ((1 << power) - 1) == 0 or math.isnan(held[power])
            sent, level = batch[0] if sends else held[power], _WITHIN_A_BATCH + power
            held[power] = math.nan if is_cut else sent
            errors[level] += tallied * abs(batch[batch.size // 2] - sent)
            worst[level] = max(worst[level], tallied * max(high - sent, sent - low))
        rarity = 1 if number < _FIRST_EXAMINED else min(number // 8, _RAREST)
        weight = rarity if number % rarity == 0 else int(not tally["examined"])
        if tallied and (weight or high - low > _WIDER * tally["widest"]):
            tally["widest"] = max(tally["widest"], high - low)
            _examine(batch, weight, tally)

    # The newest batch goes first, so that a rising signal raises each peak only once.
    for index in range(batches - 1 if tallied and rows.shape[1] == 1 else -1, -1, -1):
        for level in range(_LEVELS):
            for start in range(_STARTS):
                if extremes[index, 0, 1] > peaks[level, start]:
                    stride, passed = 1 << level, (oldest + index) << _WITHIN_A_BATCH
                    offset = (start * stride // _STARTS - passed) & (stride - 1)
                    for row in range(edges[index] + offset, edges[index + 1], stride):
                        peaks[level, start] = max(peaks[level, start], values[row] + 0.0)  # no -0.0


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


@vectorised
def _examine(batch: Floats, weight: int, tally: Record) -> None:
    """Count a batch's rises, falls and runs, and add the errors of the levels within it."""
    rises = falls = resets = run = longest = 0
    for row in range(1, batch.size):
        before, value = batch[row - 1], batch[row]
        reset = (value >= 0) & (value < _RESET * before)
        rises += (value > before) & (before >= 0)
        falls += (value < before) & (not reset)
        resets += reset
        longest, run = max(longest, (run + 1) * (value != before)), (run + 1) * (value == before)
    tally["rises"] += rises
    tally["falls"] += falls
    tally["resets"] += resets
    tally["longest"] = max(tally["longest"], longest)
    tally["examined"] += weight * batch.size
    for level in range(1, _WITHIN_A_BATCH):
        total, largest = 0.0, 0
        for row in range(batch.size):
            error = np.float64(abs(batch[row] - batch[np.uint64(row >> level << level)]))
            # The bits are compared, since numba vectorises only an integer's maximum.
            total, largest = total + error, max(largest, int(error.view(np.int64)))
        tally["errors"][level] += weight * total
        tally["worst"][level] = max(tally["worst"][level], np.int64(largest).view(np.float64))

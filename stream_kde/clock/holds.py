"""How long each reading held, which is its weight in every distribution.

A reading holds until the next one, or until a mark (see `rows`) says that the sensor was gone.
Readings that share a stamp divide their time equally. The last reading before an outage is given
the same hold as the reading before it.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats, Integers, Records
from stream_kde.clock import bursts, ordinary
from stream_kde.clock.held import Held
from stream_kde.clock.outages import LENGTH, LEVELS, START, Judge
from stream_kde.clock.rows import ALIVE, MISSING, MOST, UNHEARD, Rows
from stream_kde.clock.steps import extreme_steps
from stream_kde.jit import compiled

# Silences are judged a batch at a time, so that the readings after them count as evidence too.
BATCH = 1024
LOOKAHEAD = 16  # a batch is weighed only when so many readings after it are known

_HOLDS = [
    ("clock", "f8"),  # seconds observed: the sum of all holds
    ("spacing", "f8"),  # present seconds per reading; 0 while unknown
    ("hold", "f8"),  # the hold of the last stamp, once the stream is finished
    ("whole", "f8"),  # the latest hold that lasted until the next reading
    ("guess", "f8"),  # used for an unknown hold: `whole`, or the one before if that jumped 4-fold
]
# The numbers that are remembered from one batch to the next, in one record.
RHYTHM = np.dtype([*_HOLDS, *bursts.QUEUE, *ordinary.LENGTHS])

_UNKNOWN = -1.0  # stands for a hold of which nothing tells the length
_RECENT = 256  # the fewest readings over which the spacing is averaged
_EVEN = 15  # so many equal holds in a row show a new sampling rate
_STALE = 8  # the limit (see `ordinary`) is relearnt if no silence in a batch reaches 1/8 of it
_END = 1e-4  # the share of a rest that its second row takes; see `_as_rows`
# The hold of each reading while all share one stamp: equal, and too short to matter later on.
_INSTANT = 1e-12
# The least hold, as a share of the clock and in seconds: a smaller one would be lost in rounding.
_ROUNDING, _SHORTEST = 4e-16, 1e-24


class Weigher(NamedTuple):
    """Weighs readings that are in their final order. It updates `rhythms` and `judge`."""

    rhythms: Records
    judge: Judge
    max_hold: float  # 0 if it is not set
    window: float
    untimed: bool  # whether the stamps are times of arrival

    def weigh(self, rows: Rows, marks: Floats, final: bool) -> tuple[Held, list[Floats]]:
        """Weigh every whole batch, or with `final` every reading.

        Each row of `marks` has the index of the reading before the mark, its kind and its time.
        Returns the weighed readings, and rows for `Held.with_rests`: earlier silences that were
        left out as outages and have now proved to be rests.
        """
        clocks, marked = np.empty(rows.size + 1), marks[:, 0].astype(np.int64)
        clocks[0], stop, mark = self.rhythms[0]["clock"], 0, 0
        edges, outages, rests = [], [marked[:0]], []
        while True:
            until = 0 if self.untimed else marked[mark] if mark < marked.size else rows.size
            plain, holds = _weigh_plainly(
                rows.times, stop, until, clocks, self.rhythms, self.max_hold, final
            )
            edges.append(plain)
            start, stop = int(plain[-1]), int(plain[-1]) + holds.size
            if start == stop:
                break
            if holds.size > BATCH:  # more readings share one stamp than fit in a batch
                edges.append(np.arange(start + BATCH, stop, BATCH))
            first, mark = mark, int(marked.searchsorted(stop))
            batch = rows.only(slice(start, stop + LOOKAHEAD))
            by_gateway, overturned = self._decide(batch, holds, marks[first:mark] - (start, 0, 0))
            ended = _add_up(holds, batch.times, clocks[start:], self.rhythms, self.max_hold)
            outages += [] if by_gateway else [start + ended]
            if overturned is not None and overturned.size:
                rests.append(_as_rows(overturned, stop, clocks[stop]))
                clocks[stop] += overturned[:, LENGTH].sum()
        self.rhythms[0]["clock"] = clocks[stop]
        if final:
            self._follow_pace(np.diff(clocks[max(stop - BATCH, 0) : stop]))
        used, cuts = rows.only(slice(stop)), np.concatenate(outages)
        return Held(*used, clocks[: stop + 1], np.concatenate(edges), None, cuts), rests

    def _decide(self, batch: Rows, holds: Floats, marks: Floats) -> tuple[bool, Floats | None]:
        """Turn a batch's silences into its holds, in place.

        Returns whether it came through a gateway, and any earlier silences that are now rests.
        """
        _end_at(marks, MISSING, holds, batch.times, 0.0)
        if self.untimed:
            bursts.spread(batch.times, holds, self.rhythms)
        limit, upper_limit = ordinary.learn(holds, self.rhythms)
        _end_at(marks, UNHEARD, holds, batch.times, max(upper_limit, self.judge.longest_rest))
        if self.max_hold:
            holds[holds > self.max_hold] = _UNKNOWN
            return False, None
        long = ordinary.long_ones(holds, limit)
        if long.size and marks.size:
            long = long[~np.isin(long, marks[marks[:, 1] == ALIVE, 0])]
        if not long.size:
            return False, None
        if pace := bursts.gateway_pace(batch.values, holds, limit, self.rhythms[0]):
            holds[:] = pace
            return True, None
        on_change = self.judge.reports_on_change(batch, holds, limit)
        if not any(on_change):
            long = long[holds[long] > upper_limit]
        if not long.size:
            return False, None
        rests, overturned = self.judge.decide(batch, holds, long, limit, on_change, self.window)
        holds[long[~rests]] = _UNKNOWN
        return False, overturned

    def _follow_pace(self, holds: Floats) -> None:
        """If the last holds are equal, take them as the spacing, so that a new rate shows at once.

        The equal holds must add up to more than any single recent hold: a scale that sends 30
        readings in 30 s and then rests for an hour has not sped up.
        """
        if holds.size >= _EVEN and (pace := holds[-_EVEN:].sum() / _EVEN) > 10 * _INSTANT:
            uneven = (abs(holds - pace) > pace / 4).nonzero()[0]
            even = holds.size - (uneven[-1] + 1 if uneven.size else 0)
            if even >= _EVEN and even * pace >= max(holds.max(), self.rhythms[0]["spacing"]):
                self.rhythms[0]["spacing"] = pace


def _end_at(marks: Floats, kind: float, holds: Floats, times: Floats, beyond: float) -> None:
    """Cut each hold that is longer than `beyond` short at its mark of this kind, if it has one."""
    if marks.size:
        marks = marks[marks[:, 1] == kind]
        rows = marks[:, 0].astype(np.int64)
        before, until = holds[rows], marks[:, 2] - times[rows]
        until = np.where(before > 0, np.minimum(until, before), until)
        cut = before > beyond if beyond else before != 0
        holds[rows[cut]] = np.where(until > 0, until, _UNKNOWN)[cut]


def _as_rows(rests: Floats, row: int, clock: float) -> Floats:
    """Turn rests into rows for `Held.with_rests`, two for each: its start and its very end.

    A counter's rate is taken from one row to the next, so the pair gives the rest a rate of 0.
    """
    lengths = np.outer(rests[:, LENGTH], (1 - _END, _END)).ravel()
    stamps = (rests[:, START, None] + np.outer(rests[:, LENGTH], (0, 1 - _END))).ravel()
    clocks, levels = clock + lengths.cumsum() - lengths, rests[:, LEVELS:].repeat(2, axis=0)
    return np.column_stack((np.full(stamps.size, row), clocks, stamps, levels))


@compiled
def _weigh_plainly(
    times: Floats,
    start: int,
    until: int,
    clocks: Floats,
    rhythms: Records,
    max_hold: float,
    final: bool,
) -> tuple[Integers, Floats]:
    """The fast path: weigh batches in which each hold is simply the time to the next reading.

    It stops before row `until`, or at a batch with an unusual silence. Returns the edges of the
    batches done, and the silences of the next batch, or none if that is not complete yet.
    """
    # A batch can be short, but any two in a row have more than BATCH readings.
    limit, edges, count = rhythms[0]["limit"], np.empty(2 * times.size // BATCH + 2, np.int64), 0
    while True:
        edges[count], count = start, count + 1
        stop = _batch_end(times, start)
        complete = max(stop, start + BATCH) + LOOKAHEAD <= times.size
        if not complete or stop > min(until, start + BATCH):
            break
        shortest, longest = extreme_steps(times, start, stop + 1)
        if shortest < 0 or not limit / _STALE < longest <= min(limit, max_hold or math.inf):
            break
        clock, origin = clocks[start], times[start]
        for k in range(np.uint64(start + 1), np.uint64(stop + 1)):
            clocks[k] = clock + (times[k] - origin)
        _close_batch(clocks[start : stop + 1], shortest, rhythms)
        rhythms[0]["guess"] = rhythms[0]["whole"] = times[stop] - times[stop - 1]
        start = stop
    holds = np.empty(stop - start if final or complete else 0)
    for k in range(start, start + holds.size):
        holds[k - start] = times[k + 1] - times[k] if k + 1 < times.size else _UNKNOWN
    return edges[:count], holds


@compiled
def _batch_end(times: Floats, start: int) -> int:
    """The row after a batch: BATCH on from `start`, but moved so as not to split a shared stamp."""
    stop = min(start + BATCH, times.size)
    step = -1 if stop < times.size and times[stop] != times[start] else 1
    while start + 1 < stop < min(times.size, start + MOST) and times[stop - 1] == times[stop]:
        stop += step
    return stop


@compiled
def _add_up(
    holds: Floats, times: Floats, clocks: Floats, rhythms: Records, max_hold: float
) -> Integers:
    """Sum the holds into `clocks`, guessing the unknown ones. Returns the rows before outages."""
    rhythm, ended, count = rhythms[0], np.empty(holds.size, np.int64), 0
    guess, whole, clock, shortest = rhythm["guess"], rhythm["whole"], clocks[0], math.inf
    for hold in holds[: 0 if guess else holds.size]:
        guess = min(guess or hold, hold) if hold > 0 else guess
    for k, hold in enumerate(holds):
        onward = k + 1 < times.size and times[k + 1] >= times[k]
        silence = times[k + 1] - times[k] if onward else math.inf
        if hold < 0:
            hold = min(guess or max_hold, silence)
        elif 0 < silence <= hold:
            guess, whole = whole if 0 < 4 * whole <= hold else hold, hold
        clock, shortest = clock + hold, min(shortest, hold)
        clocks[k + 1], rhythm["hold"], ended[count] = clock, hold, k
        count += silence > 2 * hold and k + 1 < times.size
    rhythm["guess"], rhythm["whole"] = guess, whole
    _close_batch(clocks[: holds.size + 1], shortest, rhythms)
    return ended[:count]


@compiled
def _close_batch(clocks: Floats, shortest: float, rhythms: Records) -> None:
    """Share each stamp's hold equally among its readings, and update the spacing."""
    readings, least = clocks.size - 1, max(_ROUNDING * clocks[-1], _SHORTEST)
    first, clock = 0, clocks[0]
    for last in range(1, readings + 1 if shortest < least else 0):
        seconds = clocks[last] - clock
        if seconds >= (last - first) * least:
            for k in range(1, last - first):
                clocks[first + k] = clock + k * seconds / (last - first)
            first, clock = last, clocks[last]
    for k in range(1, readings + 1 - first if shortest < least else 0):
        clocks[first + k] = clock + k * max(_INSTANT, least)  # these have no time to share
    mean, spacing = (clocks[-1] - clocks[0]) / readings, rhythms[0]["spacing"]
    if mean > 10 * _INSTANT:
        share = min(readings / _RECENT, 1.0) if spacing else 1.0
        rhythms[0]["spacing"] += share * (mean - spacing)

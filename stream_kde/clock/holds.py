"""How long each reading held.

A reading holds until the next one, or until a mark says that the sensor was gone. Readings that
share a stamp share that time. Before an outage a reading holds as the one before it did.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Flags, Floats, Integers, Record, Records
from stream_kde.clock import bursts, outages
from stream_kde.clock.outages import UNKNOWN, count_outside
from stream_kde.clock.rows import ALIVE, MISSING, UNHEARD, Rows
from stream_kde.clock.steps import extreme_steps
from stream_kde.jit import compiled

# Decisions are taken a batch at a time, so they see ahead and do not depend on the chunking.
BATCH = 1024
# A batch is cut only when the two readings after it are known.
LOOKAHEAD = 2

_HOLDS = [
    ("clock", "f8"),  # seconds observed: the sum of all holds
    ("spacing", "f8"),  # present seconds per reading; 0 while unknown
    ("hold", "f8"),  # of the newest stamp
    ("whole", "f8"),  # the latest hold that lasted until the next reading
    ("guess", "f8"),  # for a hold that is unknown
    ("tied", "f8"),  # readings at the newest stamp that were already weighed,
    ("tied_time", "f8"),  # the time they were given,
    ("tied_share", "f8"),  # and what each was due at the last such stamp
]
# All that is remembered of the readings weighed, in one record.
RHYTHM = np.dtype([*_HOLDS, *bursts.QUEUE, *outages.HABITS])

_RECENT, _STEADY = 256, 16
# Until time has moved, readings count equally, and for too little to matter afterwards.
_INSTANT = 1e-12
# A hold must move the clock, however long that has run, and must not vanish in single precision.
_ROUNDING, _SHORTEST = 4e-16, 1e-24


class Rest(NamedTuple):
    """One that was taken for an outage, and is given back as the first part of a row's hold."""

    row: int
    began: float  # the time at which it really did
    end: float  # on the observed clock


def weigh(
    rows: Rows,
    marks: Floats,
    rhythms: Records,
    max_hold: float,
    window: float,
    untimed: bool,
    final: bool,
) -> tuple[Floats, Integers, Integers, list[Rest]]:
    """Weigh every whole batch of readings, or with `final` every reading.

    A mark is the index of the reading that it follows, its kind and its time. Returns the observed
    clock at the start of each hold and at the end of the last, the edges of the batches, the rows
    that an outage followed, and the rests that are given back.
    """
    values, times = rows
    clocks, edges = np.empty(times.size + 1), np.zeros(2 * times.size // BATCH + 3, np.int64)
    rests: list[Rest] = []
    ended = np.zeros(times.size, np.bool_)
    batches = mark = 0
    # This loop is left to Python, so that what judges a long silence is compiled only if one comes.
    while True:
        batches, start, holds, first_mark, mark = _weigh_ordinary(
            times, marks, mark, clocks, ended, edges, batches, rhythms, max_hold, untimed, final
        )
        if not holds.size:
            return clocks[: start + 1], edges[: batches + 1], np.flatnonzero(ended[:-1]), rests
        stop, own = start + holds.size, marks[first_mark:mark]
        owed = _weigh_long(values, times, own, clocks, ended, start, holds, rhythms)
        for index, began, length in owed.tolist():
            if began >= times[stop - 1] - window:
                row = start + int(index)
                before = rests[-1].end if rests and rests[-1].row == row else float(clocks[row])
                rests.append(Rest(row, began, before + length))
                clocks[row + 1 : stop + 1] += length
        batches += 1
        edges[batches] = stop


@compiled
def _weigh_ordinary(
    times: Floats,
    marks: Floats,
    mark: int,
    clocks: Floats,
    ended: Flags,
    edges: Integers,
    batches: int,
    rhythms: Records,
    max_hold: float,
    untimed: bool,
    final: bool,
) -> tuple[int, int, Floats, int, int]:
    """Carry on up to a batch with a silence to judge, if there is one.

    Returns the batches and the readings that are done, and that batch's holds and range of marks.
    """
    rhythm, size, start = rhythms[0], times.size, edges[batches]
    if not batches:
        clocks[0] = rhythm["clock"]
    while start < size and (final or start + BATCH + LOOKAHEAD <= size):
        stop, first_mark = _cut(times, start), mark
        while mark < len(marks) and marks[mark, 0] < stop:
            mark += 1
        bare = mark == first_mark and stop < size and not untimed
        if not (bare and _weigh_plainly(times, start, stop, clocks, rhythm, max_hold)):
            holds = _silences(times, marks[first_mark:mark], start, stop, rhythm, untimed)
            if not count_outside(holds, UNKNOWN, max_hold or rhythm["limit"]):
                rhythm["last_hold"] = holds[-1]
            elif not max_hold:
                return batches, start, holds, first_mark, mark
            for k in range(holds.size if max_hold else 0):
                holds[k] = UNKNOWN if holds[k] > max_hold else holds[k]
            _share(
                holds, times[start:], clocks[start:], ended[start:], rhythm, max_hold or math.inf
            )
        _note_spacing(clocks, start, stop, rhythm)
        start, batches = stop, batches + 1
        edges[batches] = stop
    rhythm["clock"] = clocks[start]
    return batches, start, clocks[:0], mark, mark


@compiled
def _weigh_plainly(
    times: Floats, start: int, stop: int, clocks: Floats, rhythm: Record, max_hold: float
) -> bool:
    """Weigh the usual batch, in which no silence is long and no stamp shared, if this is one."""
    shortest, longest = extreme_steps(times, start, stop + 1)
    if rhythm["tied"] or shortest < _least_hold(clocks[start]):
        return False
    if longest > min(rhythm["limit"], max_hold or math.inf):
        return False
    clock, origin = clocks[start], times[start]
    for k in range(np.uint64(start + 1), np.uint64(stop + 1)):
        clocks[k] = clock + (times[k] - origin)
    outages.learn_from_sample(times, start, stop, shortest, longest, rhythm)
    for k in range(stop - 2, stop):
        rhythm["hold"] = rhythm["last_hold"] = times[k + 1] - times[k]
        _note_whole(rhythm["hold"], rhythm)
    return True


@compiled
def _silences(
    times: Floats, marks: Floats, start: int, stop: int, rhythm: Record, untimed: bool
) -> Floats:
    """A batch's holds as far as stamps and marks tell. The habits learn from them."""
    holds, onward, later = np.empty(stop - start), times[start:], times[start + 1 : stop + 1]
    holds[-1] = UNKNOWN
    for k in range(later.size):
        holds[k] = later[k] - onward[k]
    _end_at_marks(holds, onward, marks, start, MISSING, 0.0)
    if untimed:
        bursts.spread(onward, holds, rhythm, rhythm["spacing"])
    limit = outages.learn(holds, rhythm)
    _end_at_marks(holds, onward, marks, start, UNHEARD, max(limit, outages.longest_rest(rhythm)))
    return holds


@compiled
def _weigh_long(
    values: Floats,
    times: Floats,
    marks: Floats,
    clocks: Floats,
    ended: Flags,
    start: int,
    holds: Floats,
    rhythms: Records,
) -> Floats:
    """Finish a batch with long silences. Returns the rests that are owed, as `judge` does."""
    rhythm, stop, owed = rhythms[0], start + holds.size, np.empty((0, 3))
    levels, held = np.empty(min(stop + 1, times.size) - start), np.zeros(holds.size, np.bool_)
    for k in range(levels.size):
        levels[k] = values[start + k, 0]
    for mark in range(len(marks)):
        held[int(marks[mark, 0]) - start] |= marks[mark, 1] == ALIVE
    pace = bursts.gateway_pace(levels, holds, rhythm["limit"], rhythm)
    for k in range(holds.size if pace else 0):
        holds[k] = pace
    if not pace:
        owed = outages.judge(levels, times[start:], holds, held, clocks[start], rhythm)
    _share(holds, times[start:], clocks[start:], ended[start:], rhythm, math.inf)
    _note_spacing(clocks, start, stop, rhythm)
    return owed


@compiled
def _cut(times: Floats, start: int) -> int:
    """The end of the batch, moved back so as not to part readings that share a stamp."""
    stop = start + BATCH
    if stop >= times.size:
        return times.size
    if times[start + BATCH // 2] != times[stop]:
        while times[stop - 1] == times[stop]:
            stop -= 1
    return stop


@compiled
def _end_at_marks(
    holds: Floats, times: Floats, marks: Floats, start: int, kind: float, beyond: float
) -> None:
    """End the holds longer than `beyond` at marks of one kind."""
    for mark in range(len(marks)):
        k = int(marks[mark, 0]) - start
        if marks[mark, 1] == kind and (holds[k] > beyond or (holds[k] < 0 and not beyond)):
            until = marks[mark, 2] - times[k]
            until = min(until, holds[k]) if holds[k] > 0 else until
            holds[k] = until if until > 0 else UNKNOWN


@compiled
def _share(
    holds: Floats, times: Floats, clocks: Floats, ended: Flags, rhythm: Record, most: float
) -> None:
    """Move the clock on by each stamp's hold, in equal parts for its readings."""
    for hold in holds[: 0 if rhythm["guess"] else holds.size]:
        if hold > 0:
            rhythm["guess"] = min(rhythm["guess"] or hold, hold)
    first, clock = 0, clocks[0]
    # A bound for the whole batch, so that each sum need not wait for the one before to give it.
    span = times[min(holds.size, times.size - 1)] - times[0]
    least = _least_hold(2 * (clock + abs(span)))
    for k in range(holds.size):
        hold, count = holds[k], k + 1 - first
        if hold == 0 and k + 1 < holds.size:
            continue
        if hold == 0:
            # A stamp with more readings than a batch cannot wait to learn how long it lasts.
            each = rhythm["tied_share"] or _INSTANT
            rhythm["tied"] += count
            rhythm["tied_time"] += count * each
        else:
            onward = k + 1 < times.size and times[k + 1] >= times[k]
            silence = times[k + 1] - times[k] if onward else most
            if hold < 0:
                hold = min(rhythm["guess"] or (most if most < math.inf else 0.0), silence)
            elif hold >= silence:
                _note_whole(hold, rhythm)
            ended[k] = silence > 2 * hold
            each = rhythm["hold"] = hold
            if rhythm["tied"]:
                rhythm["tied_share"] = hold / (rhythm["tied"] + count)
                each = max(hold - rhythm["tied_time"], 0.01 * hold)
                rhythm["tied"] = rhythm["tied_time"] = 0
            each = (each / count if count > 1 else each) or _INSTANT
        for i in range(first, k + 1):
            clock += each if each > least else max(each, _least_hold(clock))
            clocks[i + 1] = clock
        first = k + 1


@compiled
def _least_hold(clock: float) -> float:
    return max(_ROUNDING * clock, _SHORTEST)


@compiled
def _note_whole(hold: float, rhythm: Record) -> None:
    """A guess that is too long does the more harm, so a sudden rest is not taken for one."""
    before = rhythm["whole"] or hold
    rhythm["guess"], rhythm["whole"] = hold if hold < 4 * before else before, hold


@compiled
def _note_spacing(clocks: Floats, start: int, stop: int, rhythm: Record) -> None:
    """Follow a steady sensor's change of rate at once, and average an irregular one's."""
    readings = stop - start
    if readings >= _STEADY:
        mean = (clocks[stop] - clocks[stop - _STEADY]) / _STEADY
        steady = mean > 10 * _INSTANT
        # The very last hold may be a guess.
        for i in range(stop - _STEADY, stop - 1):
            steady &= abs(clocks[i + 1] - clocks[i] - mean) < 0.25 * mean
        if steady:
            rhythm["spacing"] = (clocks[stop - 1] - clocks[stop - _STEADY]) / (_STEADY - 1)
            return
    mean = (clocks[stop] - clocks[start]) / readings
    if mean > 10 * _INSTANT:
        share = min(readings / _RECENT, 1.0) if rhythm["spacing"] > 0 else 1.0
        rhythm["spacing"] += share * (mean - rhythm["spacing"])

"""How long each reading held.

A reading holds until the next one, or until a mark says that the sensor was gone. Readings that
share a stamp share that time. Before an outage a reading holds as long as the one before it did.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Flags, Floats, Integers, Record, Records
from stream_kde.clock import bursts, ordinary, outages
from stream_kde.clock.outages import UNKNOWN
from stream_kde.clock.rows import ALIVE, MISSING, UNHEARD, Rows
from stream_kde.clock.steps import count_outside, extreme_steps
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
    ("tied", "f8"),  # how many readings at the newest stamp were already weighed,
    ("tied_time", "f8"),  # the seconds that they were given in all,
    ("tied_share", "f8"),  # and the seconds for each reading of the last such stamp
]
# The numbers that are remembered from one batch to the next, in one record.
RHYTHM = np.dtype([*_HOLDS, *bursts.QUEUE, *ordinary.LENGTHS, *outages.SUMMARY])

# The spacing is an average over this many readings, or the pace of the last few if that is steady.
_RECENT, _STEADY = 256, 16
_END = 1e-4  # of a rest's length
# The hold of each reading while all share one stamp: equal, and too short to matter later on.
_INSTANT = 1e-12
# The least hold, as a share of the clock and in seconds: a smaller one would be lost in rounding.
_ROUNDING, _SHORTEST = 4e-16, 1e-24


class Rests(NamedTuple):
    """Silences that were left out as outages, and are now given back after a batch."""

    row: int  # the next batch's first
    clock: float  # the observed clock at which they begin
    silences: Records


class Weighed(NamedTuple):
    """The first three are as in `Held`, before any `rests` are put in."""

    clocks: Floats
    edges: Integers
    outages: Integers
    rests: list[Rests]
    remembered: Records


def weigh(
    rows: Rows,
    marks: Floats,
    rhythms: Records,
    habits: Records,
    remembered: Records,
    max_hold: float,
    window: float,
    untimed: bool,
    final: bool,
) -> Weighed:
    """Weigh every whole batch, or with `final` every reading. `rhythms` and `habits` are updated.

    A mark is the index of the reading that it follows, its kind and its time.
    """
    times, rests, batches, mark = rows.times, list[Rests](), 0, 0
    clocks, edges = np.empty(times.size + 1), np.zeros(2 * times.size // BATCH + 3, np.int64)
    ended = np.zeros(times.size, np.bool_)
    # This loop is left to Python, so that what judges a long silence is compiled only if one comes.
    while True:
        batches, start, holds, first_mark, mark = _weigh_ordinary(
            times, marks, mark, clocks, ended, edges, batches, rhythms, max_hold, untimed, final
        )
        if not holds.size:
            cut = np.flatnonzero(ended[:-1])
            return Weighed(clocks[: start + 1], edges[: batches + 1], cut, rests, remembered)
        own, stop = marks[first_mark:mark], start + holds.size
        remembered, owed = _weigh_long(
            *rows, own, clocks, ended, start, holds, rhythms, habits, remembered, window
        )
        if owed.size:
            rests.append(Rests(stop, float(clocks[stop]), _with_ends(owed)))
            clocks[stop] += owed["length"][:, 0].sum()
        batches += 1
        edges[batches] = stop


def _with_ends(rests: Records) -> Records:
    """Split a brief end off each rest, so that a counter's rate through the rest comes out as 0."""
    parts = rests.repeat(2, axis=0)
    parts["length"] *= np.resize((1 - _END, _END), (len(parts), 1))
    parts["start"][1::2] += parts["length"][::2]
    return parts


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

    Returns how many batches and readings are done, that batch's holds, and the range of its marks.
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
    ordinary.learn_from_times(times, start, stop, shortest, longest, rhythm)
    for k in range(stop - 2, stop):
        rhythm["hold"] = rhythm["last_hold"] = times[k + 1] - times[k]
        _note_whole(rhythm["hold"], rhythm)
    return True


@compiled
def _silences(
    times: Floats, marks: Floats, start: int, stop: int, rhythm: Record, untimed: bool
) -> Floats:
    """A batch's holds as far as stamps and marks tell. The usual lengths are learnt from them."""
    holds, onward, later = np.empty(stop - start), times[start:], times[start + 1 : stop + 1]
    holds[-1] = UNKNOWN
    for k in range(later.size):
        holds[k] = later[k] - onward[k]
    _end_at_marks(holds, onward, marks, start, MISSING, 0.0)
    if untimed:
        bursts.spread(onward, holds, rhythm, rhythm["spacing"])
    ordinary.learn(holds, rhythm)
    longest = max(rhythm["clocked_limit"], rhythm["longest_rest"])
    _end_at_marks(holds, onward, marks, start, UNHEARD, longest)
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
    habits: Records,
    remembered: Records,
    window: float,
) -> tuple[Records, Records]:
    """Finish a batch with long silences. Returns those to remember, and those to give back."""
    rhythm, stop, owed = rhythms[0], start + holds.size, remembered[:0]
    values, vouched = values[start : stop + LOOKAHEAD], np.zeros(holds.size, np.bool_)
    for mark in range(len(marks)):
        vouched[int(marks[mark, 0]) - start] |= marks[mark, 1] == ALIVE
    pace = bursts.gateway_pace(values, holds, rhythm["limit"], rhythm)
    if not pace:
        remembered, owed = outages.judge(
            values, times[start:], holds, vouched, remembered, habits, rhythm, window
        )
    for k in range(holds.size if pace else 0):
        holds[k] = pace
    _share(holds, times[start:], clocks[start:], ended[start:], rhythm, math.inf)
    for k in range(start, stop if pace else start):
        ended[k] = False  # a gateway's pauses are no outages
    _note_spacing(clocks, start, stop, rhythm)
    return remembered, owed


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
    """Move the clock on by each stamp's hold, in equal parts for the readings that share it.

    An unknown hold is guessed, and is no longer than `most`. `ended` notes where outages began.
    """
    for hold in holds[: 0 if rhythm["guess"] else holds.size]:
        if hold > 0:
            rhythm["guess"] = min(rhythm["guess"] or hold, hold)
    first, clock = 0, clocks[0]
    # For speed, holds are first compared with a least hold that is safe for the whole batch.
    span = times[min(holds.size, times.size - 1)] - times[0]
    least = _least_hold(2 * (clock + abs(span)))
    for k in range(holds.size):
        hold, count = holds[k], k + 1 - first
        if hold == 0 and k + 1 < holds.size:
            continue
        if hold == 0:
            # This stamp goes on into the next batch, so its readings get what the last such did.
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
    """Take a hold as the guess for unknown ones, unless it is suddenly long, as a rest is."""
    before = rhythm["whole"] or hold
    rhythm["guess"], rhythm["whole"] = hold if hold < 4 * before else before, hold


@compiled
def _note_spacing(clocks: Floats, start: int, stop: int, rhythm: Record) -> None:
    """Follow a steady sensor's change of rate at once, and average an irregular one's."""
    readings = stop - start
    mean = (clocks[stop] - clocks[start]) / readings
    if readings >= _STEADY:
        # The very last hold is left out, since it may be a guess.
        pace = (clocks[stop - 1] - clocks[stop - _STEADY]) / (_STEADY - 1)
        usual = max(mean, rhythm["spacing"])
        if pace > 10 * _INSTANT and _keeps_pace(clocks[start:stop], pace, usual):
            rhythm["spacing"] = pace
            return
    if mean > 10 * _INSTANT:
        share = min(readings / _RECENT, 1.0) if rhythm["spacing"] > 0 else 1.0
        rhythm["spacing"] += share * (mean - rhythm["spacing"])


@compiled
def _keeps_pace(clocks: Floats, pace: float, usual: float) -> bool:
    """Whether a batch ends at this pace, and for longer than a burst between two rests would."""
    first, burst = clocks.size - 1, usual > 2 * pace
    while first > (0 if burst else clocks.size - _STEADY):
        if abs(clocks[first] - clocks[first - 1] - pace) > pace / 4:
            break
        first -= 1
    longest = max(extreme_steps(clocks, 0, clocks.size)[1], usual) if burst else 0.0
    return bool(clocks.size - first >= _STEADY and clocks[-1] - clocks[first] >= longest)

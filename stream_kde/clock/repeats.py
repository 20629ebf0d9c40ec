"""Tests of whether readings repeat earlier ones, or cover the same time with other values.

Readings that still wait are compared exactly. Of those that were placed, only *landmarks* are kept:
a sample that thins out with age. A long run that is sent again is sure to meet some of them.
"""

import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.clock.rounds import latest_steps
from stream_kde.clock.rows import HUGE, Rows
from stream_kde.jit import compiled

# Landmarks: how many are kept for each doubling of age, and the fewest rows between two.
_PER_OCTAVE, _CLOSEST = 8, 16
# Two runs cover the same time if each has at least this share of the other's readings there.
AS_DENSE = 0.4
_HOUR = 3600


def repeated(rows: Rows, coarse: bool) -> Flags:
    """Which rows have the time and value of an earlier one.

    On a `coarse` clock, which gives one stamp to several readings, true readings can be equal.
    There a row is a repeat only if the stream has moved on from its stamp and then come back to
    it. If 5.0 came twice at 12:00:00, two more are then repeats, and a third is new.
    """
    keys, flags = rows.keys, np.zeros(rows.size, np.bool_)
    order = keys.argsort(kind="stable")
    same = np.append(False, np.diff(keys[order]) == 0)
    if coarse:
        visits = np.append(0, np.diff(rows.times) != 0).cumsum()[order]
        index = np.arange(rows.size)
        first = np.maximum.accumulate(index * ~same)
        visit = np.maximum.accumulate(index * (~same | (np.diff(visits, prepend=0) != 0)))
        same = (visit > first) & (index - visit < np.bincount(first, visit == first)[first])
    flags[order] = same
    return flags


def shares_stamps(times: Floats) -> bool:
    return np.unique(times).size < 0.9 * times.size


def is_coarse(rows: Rows) -> bool:
    """Whether the clock ticks too slowly to tell apart readings whose values recur."""
    steps, equal = np.diff(rows.times), (rows.values[1:] == rows.values[:-1]).all(axis=1)
    tied, moved = steps == 0, np.diff(np.unique(rows.times))
    twins, recurring = tied & equal, np.sum(equal & ~tied)
    if np.sum(tied & ~equal) >= 2 and (recurring or twins.sum() >= 8):
        return True
    if not (recurring and moved.size and twins.any()):
        return False
    # If steps of one tick and of two are both common, the clock rounds, and may give a step of 0.
    ticks = moved / moved.min()
    uneven = min(np.mean(ticks < 1.01), np.mean(abs(ticks - 2) < 0.01)) > 0.1
    return bool(uneven or np.sum(twins[1:] & twins[:-1]) >= 8)


def contradictions(first: Rows, again: Rows) -> int:
    """How many stamps come again with another value. On a coarse clock that means nothing: 0."""
    if shares_stamps(first.times) or shares_stamps(again.times):
        return 0
    return int(np.sum(np.isin(first.times, again.times) & ~np.isin(first.keys, again.keys)))


def interleaved(first: Floats, again: Floats) -> bool:
    """The test for a stepped clock: whether two runs of stamps cover the same time.

    They do not if one only fills the other's holes, as delayed readings do.
    """
    stamps = np.unique(first)
    places = np.unique(stamps.searchsorted(again)).size
    enough = max(3, AS_DENSE * stamps.size, AS_DENSE * np.unique(again).size)
    return places >= enough and again.size >= AS_DENSE * first.size


def ends_daylight_saving(stamps: Floats, spacing: float) -> Flags:
    """Which steps between stamps go from the very end of an hour to the start of the same hour."""
    hours, seconds = np.divmod(stamps, _HOUR)
    back = (np.diff(hours) == 0) & (np.diff(seconds) + _HOUR < 1.5 * spacing)
    return np.asarray(back & (spacing <= _HOUR / 4))


def unbroken(stamps: Floats) -> bool:
    """Whether the stamps are evenly spaced, with none missing."""
    steps = latest_steps(np.sort(stamps))
    return bool(steps.size and steps[-1] < 1.5 * steps[0])


@compiled
def with_landmarks(landmarks: Floats, values: Floats, times: Floats, count: int) -> Floats:
    """The landmarks after these rows, which follow `count` others.

    Each landmark is a row's number, its stamp and its values.
    """
    total, kept = count + times.size, 0
    sample = np.empty((len(landmarks) + 64 * (_PER_OCTAVE + 2), landmarks.shape[1]))
    for old in range(len(landmarks)):
        if _is_landmark(int(landmarks[old, 0]), total):
            for column in range(sample.shape[1]):
                sample[kept, column] = landmarks[old, column]
            kept += 1
    number = count + -count % _CLOSEST
    while number < total:
        if _is_landmark(number, total) and values[number - count, 0] >= -HUGE:
            sample[kept, 0], sample[kept, 1] = number, times[number - count]
            for axis in range(values.shape[1]):
                sample[kept, 2 + axis] = values[number - count, axis]
            kept += 1
        # For speed, skip the numbers that `_is_landmark` is sure to refuse.
        stride = _CLOSEST
        while number % (2 * stride) == 0 and 8 * _PER_OCTAVE * stride < total - number and number:
            stride *= 2
        number += stride
    return sample[:kept].copy()


@compiled
def _is_landmark(number: int, total: int) -> bool:
    """A row stays a landmark for longer, the higher the power of two that divides its number.

    Rows 0, 16, 32, 64 and so on stay for ever, since a stream is often sent again from its start.
    """
    roundness = number & -number
    return roundness == number or total - number < 2 * _PER_OCTAVE * roundness

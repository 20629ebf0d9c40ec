"""Finds the readings that have the time and the value of an earlier one.

The recent readings that `order` still holds are all compared. Of older ones, only *landmarks* are
kept: a sample that thins out with age. A long run that is sent again is sure to include some.
"""

import numpy as np

from stream_kde.arrays import Flags, Floats
from stream_kde.clock.rows import HUGE, Rows
from stream_kde.jit import compiled

# Landmarks: how many are kept for each doubling of age, and the fewest rows between two.
_PER_OCTAVE, _CLOSEST = 8, 16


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
    """Whether the clock ticks so slowly that two true readings can have one stamp and one value."""
    tied, equal = np.diff(rows.times) == 0, (rows.values[1:] == rows.values[:-1]).all(axis=1)
    twins, recurring = tied & equal, np.any(equal & ~tied)
    if np.sum(tied & ~equal) >= 2 and (recurring or twins.sum() >= 8):
        return True
    if not (recurring and twins.any()):
        return False
    # The value hardly changes, so only the stamps can tell. The clock is coarse if one stamp often
    # comes three times, or if steps of one tick and of two are both common, as rounding makes them.
    steps = np.diff(np.unique(rows.times))
    ticks = steps / steps.min()
    rounds = min(np.mean(ticks < 1.01), np.mean(abs(ticks - 2) < 0.01)) > 0.1
    return bool(rounds or np.sum(twins[1:] & twins[:-1]) >= 8)


@compiled
def with_landmarks(landmarks: Floats, values: Floats, times: Floats, count: int) -> Floats:
    """Add landmarks from new rows, which follow `count` earlier ones, and thin out the old.

    A landmark is a row's number, its stamp and its values. The higher the power of two that divides
    its number, the longer it is kept. Rows 0, 16, 32, 64 and so on are kept for ever, since a
    stream is often sent again from its start.
    """
    new = range(count + -count % _CLOSEST, count + times.size, _CLOSEST)
    kept, size, old = np.empty((len(landmarks) + len(new), landmarks.shape[1])), 0, len(landmarks)
    for index in range(len(kept)):
        number = int(landmarks[index, 0]) if index < old else new.start + (index - old) * _CLOSEST
        power, row = number & -number, number - count
        lasts = power == number or times.size - row < 2 * _PER_OCTAVE * power
        if lasts and (index < old or values[row, 0] >= -HUGE):
            kept[size, 0], kept[size, 1] = number, landmarks[index, 1] if row < 0 else times[row]
            for axis in range(values.shape[1]):
                kept[size, 2 + axis] = landmarks[index, 2 + axis] if row < 0 else values[row, axis]
            size += 1
    return kept[:size].copy()


def landmark_rows(landmarks: Floats) -> Rows:
    return Rows(landmarks[:, 2:], landmarks[:, 1])

"""Drops and counts the readings that cannot be used, before their order is judged."""

import math

import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.clock.rows import ALIVE, HUGE, MISSING, OFFLINE, UNHEARD
from stream_kde.jit import compiled

FAULTS = ("nan", "infinite", "out_of_bounds")
_NAN, _INFINITE, _OUT_OF_BOUNDS = range(3)
# Seconds are summed in single precision, so a time beyond this counts as infinite.
_FOREVER = 1e33
# A smaller number has too few digits to place, and counts as 0.
_TINY = float(np.finfo(np.float64).tiny)


@compiled
def screen(
    values: Floats,
    times: Floats,
    start: int,
    latest: float,
    low: float,
    high: float,
    nan_is_gap: bool,
    faults: Integers,
) -> tuple[int, float, bool]:
    """Remove the bad rows from `start` on, in place, and count them in `faults`.

    Returns how many rows are left, the latest reading's stamp, and whether any row is a mark.
    """
    rows, marked = start, False
    for i in range(start, times.size):
        time, mark, fault = times[i], values[i, 0], -1
        for axis in range(values.shape[1]):
            value = values[i, axis]
            if math.isnan(value):
                fault = _NAN
            elif fault != _NAN and not low <= value <= high:
                fault = _INFINITE if abs(value) > HUGE else _OUT_OF_BOUNDS
            # -0.0 is kept, as it is in chunks that need no screening.
            values[rows, axis] = 0.0 if 0 < abs(value) < _TINY else value
        mark = MISSING if fault == _NAN and nan_is_gap else mark
        if not abs(time) < _FOREVER:
            faults[_NAN if math.isnan(time) else _INFINITE] += 1
        elif mark in (MISSING, OFFLINE, UNHEARD, ALIVE):
            if latest > -math.inf:
                values[rows] = MISSING if mark == OFFLINE else mark
                times[rows] = max(time, latest) if mark in (OFFLINE, UNHEARD) else time
                rows, marked = rows + 1, True
        elif fault >= 0:
            faults[fault] += 1
        else:
            times[rows] = latest = time
            rows += 1
    return rows, latest, marked


@compiled
def all_good(values: Floats, times: Floats, start: int, low: float, high: float) -> bool:
    numbers, stamps, good = values.reshape(-1)[start * values.shape[1] :], times[start:], True
    # Stamps and values share a loop, because memory is read faster from two places at once.
    for i in range(stamps.size):
        good &= _is_plain(numbers[i], low, high) & (abs(stamps[i]) < _FOREVER)
    others = numbers[stamps.size :]
    for i in range(others.size):
        good &= _is_plain(others[i], low, high)
    return good


@compiled
def _is_plain(value: float, low: float, high: float) -> bool:
    return (low <= value) & (value <= high) & ((abs(value) >= _TINY) | (value == 0))

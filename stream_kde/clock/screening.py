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
) -> tuple[int, float]:
    """Remove the bad rows from `start` on, in place, and count them in `faults`.

    Returns how many rows are left, and the latest reading's stamp.
    """
    rows = start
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
                rows += 1
        elif fault >= 0:
            faults[fault] += 1
        else:
            times[rows] = latest = time
            rows += 1
    return rows, latest


@compiled
def all_plain(values: Floats, times: Floats, start: int, low: float, high: float) -> bool:
    """Whether the rows from `start` on are all readings that `screen` would leave as they are."""
    axes, stamps, plain = values.shape[1], times[start:], True
    for part in range(axes):
        numbers = values.reshape(-1)[start * axes + part * stamps.size :]
        # Stamps and values share a loop, because memory is read faster from two places at once.
        for i in range(stamps.size):
            x = numbers[i]
            plain &= (low <= x) & (x <= high) & ((abs(x) >= _TINY) | (x == 0))
            plain &= abs(stamps[i]) < _FOREVER
    return plain

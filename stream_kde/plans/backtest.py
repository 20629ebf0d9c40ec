"""Chooses an interval from the graded periods, and tests that choice on the periods after them.

An interval *misses* in a period if thinning by it gives more than the allowed error. The choice is
the slowest interval that is expected to miss in one period of twenty.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.jit import compiled
from stream_kde.plans.advice import LEAST_SAVING
from stream_kde.plans.grading import BITS, RATIOS, READINGS, STARTS, Grades
from stream_kde.plans.periods import Periods
from stream_kde.plans.tracker import PACED_ERRORS

# The share of periods expected to miss. It is half of what is promised, since signals change.
_MISSES = 0.05
# An interval that misses this often, while a slower one passes, is in step with a cycle.
_RESONANT_MISSES = 0.5
# A later period's error is taken as log-normal about each one seen. Its standard deviation has a
# fixed part, and a part that shrinks with the square root of the periods seen.
_SPREAD, _EARLY_SPREAD = 0.1, 0.25
# A paced signal has grown rougher if its error is this much too large in so many periods in a row.
_ROUGHER, _ROUGH_PERIODS = 1.2, 2


class Choice(NamedTuple):
    interval: float  # 0 if no interval is safe
    varied: int  # the periods in which the value moved
    tried: int
    held: int
    intervals: Floats  # of the rungs, slowest first
    misses: Floats  # the chance that a later period misses, at each rung

    @property
    def avoid(self) -> tuple[float, ...]:
        slower_passes = np.minimum.accumulate(self.misses) <= _MISSES
        in_step = self.intervals[(self.misses > _RESONANT_MISSES) & slower_passes]
        return tuple(in_step[::-1].tolist())


def choose(periods: Periods, slowest: float) -> Choice:
    """The choice, with an interval of `slowest` at most."""
    grades, varied = periods.grades, periods.grades.any(axis=1)
    # A period that was slowed already makes every interval look safe, so it has no vote.
    usual = min(sorted(periods.readings[varied].tolist())[-2:], default=0)
    votes = varied & ~(periods.readings < usual / 2)  # periods of state version 1 have NaN
    # No advice was given for the periods of a merged record, so their rate counts as 0.
    rates = periods.readings / periods.length * (periods.indices >= 0)
    intervals, misses = periods.length / READINGS[: grades.shape[1]], np.ones(grades.shape[1])
    interval, tried, held = _walk_forward(grades[votes], rates[votes], intervals, slowest, misses)
    return Choice(interval, int(varied.sum()), tried, round(held / STARTS), intervals, misses)


def grown_rougher(full: Periods, paced: Periods) -> bool:
    """Whether the latest paced periods show that the signal now needs faster readings.

    Only the paced readings are known, so they are thinned by half. The error of that must exceed
    both the allowed error and what the same interval gave among readings at the full rate.
    """
    varied, latest = full.grades[full.grades.any(axis=1)], np.arange(-_ROUGH_PERIODS, 0)
    if paced.indices.size < _ROUGH_PERIODS or not varied.size:
        return False
    halved = READINGS[: varied.shape[1]].searchsorted(paced.readings[latest] / 2, "right")
    rungs = (halved - 1).clip(0)
    expected = _mean_ratios(varied[:, rungs]).mean(axis=0).clip(1)
    found = PACED_ERRORS * _mean_ratios(paced.grades[latest, rungs])
    return bool((found >= _ROUGHER * expected).all())


def _mean_ratios(grades: Grades) -> Floats:
    by_start = (grades[..., None] >> BITS * np.arange(STARTS)) % RATIOS.size
    return np.asarray(RATIOS[by_start].mean(axis=-1))


@compiled
def _walk_forward(
    grades: Grades, rates: Floats, intervals: Floats, slowest: float, misses: Floats
) -> tuple[float, int, int]:
    """Try on each period the choice from those before it, and then choose again with that period.

    Returns the final interval, the periods tried, and how many of their starts held.
    """
    seen, interval, given, tried, held = np.zeros((RATIOS.size, misses.size)), 0.0, 0, 0, 0
    for period in range(rates.size):
        is_tried = interval * rates[period] >= LEAST_SAVING
        tried += is_tried
        for rung in range(misses.size):
            misses[rung] = 0
            for start in range(STARTS):
                grade = (grades[period, rung] >> BITS * start) % RATIOS.size
                seen[grade, rung] += 1
                held += is_tried and rung == given and RATIOS[grade] < 1
        spread = math.sqrt(2 * (_SPREAD**2 + _EARLY_SPREAD**2 / (period + 1)))
        for grade in range(RATIOS.size):
            chance = math.erfc(-math.log(RATIOS[grade]) / spread) / 2 / (STARTS * (period + 1))
            for rung in range(misses.size):
                misses[rung] += seen[grade, rung] * chance
        # A rung is safe if it passes together with the two next faster ones. The search steps over
        # one failing rung, which may be in step with a cycle. Past two, a pass would be luck.
        interval, passed, failed = 0.0, 0, 0
        for rung in range(misses.size - 1, -1, -1):
            passed, failed = (passed + 1, 0) if misses[rung] <= _MISSES else (0, failed + 1)
            if failed == 2:
                break
            interval = min(intervals[rung], slowest) if passed >= 3 else interval
        for rung in range(misses.size):
            given = rung if intervals[rung] >= interval else given
    return interval, tried, held

"""Chooses an interval from the graded periods, and tests that choice on the periods after them.

An interval *misses* in a period if thinning by it gives more than the allowed error. The choice is
the slowest *rung* (a candidate interval: see `grading`) expected to miss in one period of twenty.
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

# The share of periods that may miss. Users are promised one in ten, so this leaves a margin.
_MISSES = 0.05
# An interval that misses this often, while a slower one passes, is in step with a cycle.
_RESONANT_MISSES = 0.5
# To predict misses, each observed error is smoothed by a log-normal kernel. Its standard deviation
# has a fixed part, and a part that shrinks with the square root of the number of periods seen.
_SPREAD, _EARLY_SPREAD = 0.1, 0.25
# A slowed signal has grown rougher if its error is 1.2 times that expected in two periods running.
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
        """Intervals in step with a cycle: they mostly miss, although a slower one passes."""
        slower_passes = np.minimum.accumulate(self.misses) <= _MISSES
        in_step = self.intervals[(self.misses > _RESONANT_MISSES) & slower_passes]
        return tuple(in_step[::-1].tolist())


def choose(periods: Periods, slowest: float) -> Choice:
    """The choice, with an interval of `slowest` at most."""
    grades, varied = periods.grades, periods.grades.any(axis=1)
    # Periods with under half the usual readings are left out: having been thinned already, they
    # make every interval look safe. "Usual" is the second highest count, in case of a burst.
    usual = min(sorted(periods.readings[varied].tolist())[-2:], default=0)
    votes = varied & ~(periods.readings < usual / 2)  # periods of state version 1 have NaN
    # Periods merged in from another record (index < 0) get a rate of 0, so they count as no trial.
    rates = periods.readings / periods.length * (periods.indices >= 0)
    intervals, misses = periods.length / READINGS[: grades.shape[1]], np.ones(grades.shape[1])
    interval, tried, held = _walk_forward(grades[votes], rates[votes], intervals, slowest, misses)
    return Choice(interval, int(varied.sum()), tried, round(held / STARTS), intervals, misses)


def grown_rougher(full: Periods, paced: Periods) -> bool:
    """Whether the latest paced periods show that the signal now needs faster readings.

    There are no full-rate readings to compare with, so the paced ones are thinned by half again.
    That error must exceed both the allowed error and what the same interval gave at the full rate.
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
    """Unpack grades into ratios of the error to the error allowed, averaged over the starts."""
    by_start = (grades[..., None] >> BITS * np.arange(STARTS)) % RATIOS.size
    return np.asarray(RATIOS[by_start].mean(axis=-1))


@compiled
def _walk_forward(
    grades: Grades, rates: Floats, intervals: Floats, slowest: float, misses: Floats
) -> tuple[float, int, int]:
    """Walk-forward validation: test each period with the interval chosen from the earlier ones.

    Returns the final interval, the periods tested, and how many (period, start) pairs stayed within
    the error. Fills `misses` with each rung's chance of missing in a later period.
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
        # Go from the fastest rung to the slowest. A rung is safe if it and the two next faster ones
        # pass. One failing rung is skipped, since it may only be in step with a cycle in the
        # signal. Two in a row end the search, since any slower pass would be luck.
        interval, passed, failed = 0.0, 0, 0
        for rung in range(misses.size - 1, -1, -1):
            passed, failed = (passed + 1, 0) if misses[rung] <= _MISSES else (0, failed + 1)
            if failed == 2:
                break
            interval = min(intervals[rung], slowest) if passed >= 3 else interval
        for rung in range(misses.size):
            given = rung if intervals[rung] >= interval else given
    return interval, tried, held

"""Chooses an interval from the graded periods, and tests that choice on the periods after them.

An interval *misses* in a period if thinning by it gives more than the allowed error. The choice is
the slowest interval that is expected to miss in one period of twenty.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.jit import compiled
from stream_kde.plans.advice import LEAST_SAVING
from stream_kde.plans.grading import BITS, RATIOS, READINGS, STARTS, Grades, grade
from stream_kde.plans.periods import MOST_PERIODS, Periods
from stream_kde.plans.tracker import PACED_ERRORS

# The share of periods expected to miss. It is half of what is promised, since signals change.
_MISSES = 0.05
# An interval that misses this often, while a slower one passes, is in step with a cycle.
_RESONANT_MISSES = 0.5
# A later period's error is taken as log-normal about each one seen. Its standard deviation has a
# fixed part, and a part that shrinks with the square root of the periods seen.
_SPREADS = np.hypot(0.1, 0.25 / np.sqrt(np.arange(1, 4 * MOST_PERIODS)))
_CHANCES = ndtr(np.log(RATIOS) / _SPREADS[:, None])  # of a miss, by (periods seen, grade)
_HOLDS = int(RATIOS.searchsorted(1.0))  # the grades below this are within the error
# A paced signal has grown rougher if its error is this much too large in so many periods in a row.
_ROUGHER, _ROUGH_PERIODS = 1.2, 2


class PeriodPlan(NamedTuple):
    interval: float  # 0 if no interval is safe
    varied: int  # the periods in which the value moved
    tried: int
    held: int
    cadences: Floats  # the interval of each rung, slowest first
    misses: Floats  # the chance that a later period misses, at each rung

    @property
    def avoid(self) -> tuple[float, ...]:
        slower_passes = np.minimum.accumulate(self.misses) <= _MISSES
        return tuple(self.cadences[(self.misses > _RESONANT_MISSES) & slower_passes][::-1].tolist())


def plan(periods: Periods, slowest: float) -> PeriodPlan | None:
    """The plan, with an interval of `slowest` at most. None if no period has varied yet."""
    indices, readings, grades = periods.indices, periods.readings, periods.grades
    varied = grades.any(axis=1)
    if not varied.any():
        return None
    # A period that was slowed already makes every interval look safe, so it has no vote.
    usual = np.sort(readings[varied])[-2:][0]  # NaN for periods from state version 1
    votes, rungs = varied & ~(readings < usual / 2), grades.shape[1]
    cadences, misses = periods.length / READINGS[:rungs], np.ones(rungs)
    rates, seen = readings / periods.length, np.zeros((RATIOS.size, rungs))
    interval, tried, held = _walk_forward(
        indices, votes, rates, grades, cadences, slowest, seen, misses
    )
    return PeriodPlan(interval, int(varied.sum()), tried, round(held / STARTS), cadences, misses)


def grown_rougher(full: Periods, paced: Periods) -> bool:
    """Whether the latest paced periods show that the signal now needs faster readings.

    Only the paced readings are known, so they are thinned by half. The error of that must exceed
    both the allowed error and what the same interval gave among readings at the full rate.
    """
    varied = full.grades[full.grades.any(axis=1)]
    if paced.indices.size < _ROUGH_PERIODS or not varied.size:
        return False
    for latest in range(-_ROUGH_PERIODS, 0):
        grades, halved = paced.grades[latest], paced.readings[latest] / 2
        rung = max(int(READINGS[: grades.size].searchsorted(halved, "right")) - 1, 0)
        expected = max(_mean_ratio(varied[:, rung]), 1)
        if PACED_ERRORS * _mean_ratio(grades[rung]) < _ROUGHER * expected:
            return False
    return True


def _mean_ratio(grades: Grades) -> float:
    return float(RATIOS[(grades[..., None] >> BITS * np.arange(STARTS)) % RATIOS.size].mean())


@compiled
def _walk_forward(
    indices: Integers,
    votes: Flags,
    rates: Floats,
    grades: Grades,
    cadences: Floats,
    slowest: float,
    seen: Floats,
    misses: Floats,
) -> tuple[float, int, int]:
    """Try on each period the plan from those before it, and then add that period to the plan.

    Returns the final interval, the periods tried, and the number of their starts that held. It
    fills in `seen`, a count by (grade, rung), and the final plan's `misses`.
    """
    count, rungs = grades.shape
    safe, voters, tried, held = -1, 0, 0, 0
    for period in range(count):
        if not votes[period]:
            continue
        if safe >= 0 and indices[period] >= 0:
            given = safe
            while given + 1 < rungs and cadences[given + 1] >= slowest:
                given += 1
            if min(cadences[given], slowest) * rates[period] >= LEAST_SAVING:
                tried += 1
                for start in range(STARTS):
                    held += grade(grades[period, given], start) < _HOLDS
        voters += 1
        for rung in range(rungs):
            misses[rung] = 0
            for start in range(STARTS):
                seen[grade(grades[period, rung], start), rung] += 1
        for each in range(RATIOS.size):
            chance = _CHANCES[min(voters, len(_CHANCES)) - 1, each] / (voters * STARTS)
            for rung in range(rungs):
                misses[rung] += seen[each, rung] * chance
        safe = _slowest_safe(misses)
    return min(cadences[safe], slowest) if safe >= 0 else 0.0, tried, held


@compiled
def _slowest_safe(misses: Floats) -> int:
    """The slowest rung that passes together with the two next faster ones, or -1.

    The search goes from fast to slow. It steps over one failing rung, which may be in step with a
    cycle, and stops at two in a row, since any rung that passes beyond those is only lucky.
    """
    safe, passed, failed = -1, 0, 0
    for rung in range(misses.size - 1, -1, -1):
        passed, failed = (passed + 1, 0) if misses[rung] <= _MISSES else (0, failed + 1)
        if failed == 2:
            break
        safe = rung if passed >= 3 else safe
    return safe

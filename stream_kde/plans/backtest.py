"""The slowest cadence that keeps each period's cdf, and how such plans did on later periods."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.jit import compiled
from stream_kde.plans.advice import LEAST_SAVING
from stream_kde.plans.grading import BITS, RATIOS, READINGS, STARTS, Grades, grade
from stream_kde.plans.periods import ENOUGH_PERIODS, MOST_PERIODS, Periods
from stream_kde.plans.tracker import PACED_ERRORS

# The share of periods expected to miss. It is half of what is promised, since signals change.
_MISSES = 0.05
# A cadence that misses this often, while a slower one passes, has met a cycle.
_RESONANT_MISSES = 0.5
# How far the logarithm of a gap may stray from those seen: always, and after only one period.
_STRAY, _STRAY_AT_FIRST = 0.1, 0.25
_STRAYS = np.hypot(_STRAY, _STRAY_AT_FIRST / np.sqrt(np.arange(1, 4 * MOST_PERIODS)))
_CHANCES = ndtr(np.log(RATIOS) / _STRAYS[:, None])  # of a miss, by (periods seen, grade)
_STEADY = 0.9  # the fewest readings in a period, over the most
_ROUGHER, _ROUGH_PERIODS = 1.2, 2
_HOLDS = int(RATIOS.searchsorted(1.0))  # the grades below this are within the error


class PeriodPlan(NamedTuple):
    interval: float  # 0 if no cadence is safe
    tried: int
    held: int
    cadences: Floats  # by rung, the slowest first,
    misses: Floats  # and the chance that a later period misses at each

    @property
    def avoid(self) -> tuple[float, ...]:
        slower_passes = np.minimum.accumulate(self.misses) <= _MISSES
        return tuple(self.cadences[(self.misses > _RESONANT_MISSES) & slower_passes][::-1].tolist())


def plan(periods: Periods, slowest: float) -> PeriodPlan | None:
    """The plan, at most `slowest`, or None if the signal varied within no measured period."""
    indices, readings, grades = periods.indices, periods.readings, periods.grades
    varied = grades.any(axis=1)
    if not varied.any():
        return None
    # Readings that were slowed already make every cadence look safer than it is.
    usual = np.sort(readings[varied])[-2:][0]  # an upgraded period's count is NaN
    votes, rungs = varied & ~(readings < usual / 2), grades.shape[1]
    cadences, misses = periods.length / READINGS[:rungs], np.ones(rungs)
    rates, seen = readings / periods.length, np.zeros((RATIOS.size, rungs))
    interval, tried, held = _go_through(
        indices, votes, rates, grades, cadences, slowest, seen, misses
    )
    return PeriodPlan(interval, tried, round(held / STARTS), cadences, misses)


def present_spacing(periods: Periods) -> float | None:
    """If the latest periods had about as many readings each, as those of a clocked sensor do."""
    latest = periods.readings[-ENOUGH_PERIODS:].tolist()
    if len(latest) == ENOUGH_PERIODS and all(each > _STEADY * max(latest) for each in latest):
        return periods.length * len(latest) / float(sum(latest))
    return None


def grown_rougher(full: Periods, paced: Periods) -> bool:
    """Whether halving the paced rate moved each of the latest cdfs by more than it should.

    That gap is about the paced readings' own, if they are noisy, and larger if they are smooth. So
    it must pass the error, and also what that cadence gave among readings at the full rate.
    """
    varied = full.grades[full.grades.any(axis=1)]
    if paced.indices.size < _ROUGH_PERIODS or not varied.size:
        return False
    for readings, grades in zip(
        paced.readings[::-1], paced.grades[::-1][:_ROUGH_PERIODS], strict=False
    ):
        rung = max(int(READINGS[: grades.size].searchsorted(readings / 2, "right")) - 1, 0)
        if PACED_ERRORS * _mean_ratio(grades[rung]) < _ROUGHER * max(
            _mean_ratio(varied[:, rung]), 1
        ):
            return False
    return True


def _mean_ratio(grades: Grades) -> float:
    return float(RATIOS[(grades[..., None] >> BITS * np.arange(STARTS)) % RATIOS.size].mean())


@compiled
def _go_through(
    indices: Integers,
    votes: Flags,
    rates: Floats,
    grades: Grades,
    cadences: Floats,
    slowest: float,
    seen: Floats,
    misses: Floats,
) -> tuple[float, int, int]:
    """Thin each period by the plan of those before it.

    Returns the last plan's interval, the periods tried, and the starts from which they held. It
    leaves that plan's `misses`, and the gaps `seen` by (grade, rung).
    """
    count, rungs = grades.shape
    safe, voters, tried, held = -1, 0, 0, 0
    for period in range(count):
        if not votes[period]:
            continue
        if safe >= 0 and period >= ENOUGH_PERIODS and indices[period] >= 0:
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
    """The slowest rung that passes with the two next faster ones, or -1.

    That steps over a lone resonance, but trusts no cadence that is lucky among failing ones.
    """
    safe, passed, failed = -1, 0, 0
    for rung in range(misses.size - 1, -1, -1):
        passed, failed = (passed + 1, 0) if misses[rung] <= _MISSES else (0, failed + 1)
        if failed == 2:
            break
        safe = rung if passed >= 3 else safe
    return safe

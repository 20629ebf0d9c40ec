"""The compiled thinning of a period, against a naive one."""

import numpy as np
import pytest

from stream_kde.clock.held import Held
from stream_kde.plans import grading
from stream_kde.plans.periods import Periods, Rule

TICKS, RUNGS, ERROR = 1021, 48, 0.05
RANDOM = np.random.default_rng(1)
WALK = RANDOM.standard_normal(3_000).cumsum()


@pytest.mark.parametrize("values", [WALK, (WALK / 4).round(), 1e9 - np.exp(WALK / 9)])
@pytest.mark.parametrize("holds", [np.ones(3_000), RANDOM.exponential(1, 3_000)])
def test_a_trace_has_the_held_values_in_their_order(values, holds):
    clocks = np.append(0, holds.cumsum())
    held = Held(values[:, None].copy(), clocks[:-1], clocks, np.array([0, 1_000, 3_000]))
    periods = Periods.new(4_000.0, TICKS, RUNGS, 0.0, 1).after(held, clocks[-1], Rule(ERROR))
    (trace,) = periods.trace
    moments = (np.arange(trace.size) + 0.2**0.5) * 4_000 / TICKS
    naive = values[clocks.searchsorted(moments) - 1]
    assert (periods.begun, trace.size) == (3_000, pytest.approx(TICKS * 0.75, rel=0.05))
    assert np.array_equal(trace.argsort(kind="stable"), naive.argsort(kind="stable"))


def test_an_open_period_is_dropped_when_a_merge_widens_the_stride():
    clocks = np.arange(3_001.0)
    held = Held(WALK[:, None].copy(), clocks[:-1], clocks, np.array([0, 2_150, 2_160]))
    periods = Periods.new(100.0, TICKS, RUNGS, 0.0, 1).after(held.part(0, 1), 2_150.0, Rule(ERROR))
    merged = periods.behind(periods).after(held.part(1, 2), 2_160.0, Rule(ERROR))
    assert (periods.begun, merged.begun, merged.trace.size) == (50, 0, 0)


@pytest.mark.parametrize("values", [WALK, (WALK / 4).round(), np.sin(np.arange(3_000) / 3)])
def test_grades_are_those_of_really_thinning_the_trace(values):
    trace, grades = values[:TICKS].astype(np.float32), np.zeros(RUNGS, np.uint16)
    grading.measure(trace[None], np.zeros(1), TICKS, ERROR, False, False, grades)
    levels = np.sort(trace)
    full = levels.searchsorted(levels, "right") / TICKS
    for rung, start in np.ndindex(36, grading.STARTS):
        stride = TICKS / grading.READINGS[rung]
        moments = np.arange(stride * (start + 0.5) / grading.STARTS, TICKS, stride)
        taken = np.sort(trace[moments.astype(int)])
        gap = np.abs(taken.searchsorted(levels, "right") / taken.size - full).max()
        # The trace is looked at only after every fourth rank.
        least, most = grading.EDGES.searchsorted([(gap - 4 / TICKS) / ERROR, gap / ERROR])
        assert least <= grading.grade(grades[rung], start) <= most

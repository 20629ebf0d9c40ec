"""The compiled thinning of a period, against a naive one."""

import numpy as np
import pytest

from stream_kde.clock.held import Held
from stream_kde.plans import grading
from stream_kde.plans.periods import Periods

TICKS, RUNGS, RULE = 1021, 48, grading.Rule(error=0.05)
RANDOM = np.random.default_rng(1)
WALK = RANDOM.standard_normal(3_000).cumsum()


@pytest.mark.parametrize("period", [4_000.0, 100_000.0])
@pytest.mark.parametrize("holds", [np.ones(3_000), RANDOM.pareto(1.5, 3_000) / 3])
def test_a_trace_has_the_values_that_held_at_its_ticks(holds, period):
    clocks = np.append(0, holds.cumsum())
    held = Held(WALK[:, None].copy(), clocks[:-1], clocks, np.array([0, 1_000, 3_000]))
    periods = Periods.new(period, TICKS, RUNGS, 0.0, 1)
    for batch in range(2):
        periods = periods.after(held.part(batch, batch + 1), RULE, np.inf)
    moments = np.arange(0.2**0.5, clocks[-1] * TICKS / period) * period / TICKS
    assert periods.begun == 3_000
    values = periods.centres + periods.trace[0] ** 3 * np.abs(periods.trace[0])
    assert values == pytest.approx(WALK[clocks.searchsorted(moments) - 1], abs=1e-4)


def test_an_open_period_is_dropped_when_a_merge_widens_the_stride():
    clocks = np.arange(3_001.0)
    held = Held(WALK[:, None].copy(), clocks[:-1], clocks, np.array([0, 2_150, 2_160]))
    periods = Periods.new(100.0, TICKS, RUNGS, 0.0, 1).after(held.part(0, 1), RULE, np.inf)
    merged = periods.behind(periods).after(held.part(1, 2), RULE, np.inf)
    assert (periods.begun, merged.begun, merged.trace.size) == (50, 0, 0)


@pytest.mark.parametrize("values", [WALK, (WALK / 4).round(), np.sin(np.arange(3_000) / 3)])
def test_grades_are_those_of_really_thinning_the_trace(values):
    trace = values[:TICKS].astype(np.float32)
    grades, levels = grading.grades_of(np.zeros(1), trace[None], TICKS, RUNGS, RULE), np.sort(trace)
    full = levels.searchsorted(levels, "right") / TICKS
    for rung, start in np.ndindex(36, grading.STARTS):
        stride = TICKS / grading.READINGS[rung]
        moments = np.arange(stride * (start + 0.5) / grading.STARTS, TICKS, stride)
        taken = np.sort(trace[moments.astype(int)])
        gap = np.abs(taken.searchsorted(levels, "right") / taken.size - full).max()
        # The trace is looked at only after every fourth rank.
        least, most = grading._EDGES.searchsorted(np.array([gap - 4 / TICKS, gap]) / RULE.error)
        assert least <= (grades[rung] >> grading.BITS * start) % 16 <= most

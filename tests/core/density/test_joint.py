"""A joint density keeps its fields' atoms, and follows their own axes."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support.fitting import fitted

from stream_kde import StreamKDE
from stream_kde.changes.rarity import rarity_of

SIZE = 12_000
A, B, C = np.random.default_rng(1).normal(size=(3, SIZE))
ON = np.arange(SIZE) // 100 % 5 < 3


def joint(*fields, **options):
    return fitted(np.column_stack(fields), **options).estimate()


def total(axes, heights):
    return heights.sum() * np.prod([x[1] - x[0] if x.size > 1 else 1 for x in axes])


def close_pair(correlation):
    rows = np.column_stack([A, correlation * A + np.sqrt(1 - correlation**2) * B])
    return rows, stats.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]])


def test_an_on_off_field_beside_a_flow_puts_no_time_where_there_was_none():
    estimate = joint(ON, ON * (50 + 5 * A))
    assert estimate.pdf([[0, 0], [1, 50]]) == pytest.approx([0.4, 0.6 * 0.0798], rel=0.05)
    assert not estimate.pdf([[0, -25], [0, 1], [0, 50], [1, 0], [0.5, 50], [1, 25]]).any()
    low, high = estimate.band([1, 50])
    assert 0.04 < low < 0.6 * 0.0798 < high < 0.06
    (states, flows), heights = estimate.grid()
    assert (states.tolist(), flows[0]) == ([0, 1], 0)
    assert heights.sum(axis=1) * (flows[1] - flows[0]) == pytest.approx([0.4, 0.6], abs=0.002)
    assert not heights[0, 1:].any()


def test_a_flow_beside_an_on_off_field_keeps_its_sharp_edge():
    flows = np.linspace(5.1, 12, 30)
    found = joint(ON, ON * (5 + A**2 + B**2)).pdf(np.c_[np.ones(30), flows])
    assert found == pytest.approx(0.6 * stats.expon.pdf(flows, 5, 2), rel=0.1)


def test_a_constant_field_changes_nothing_of_the_other():
    estimate, x = joint(A, np.full(SIZE, 3.0)), np.array([-1.0, 0, 1])
    assert estimate.pdf(np.c_[x, [3] * 3]) == pytest.approx(stats.norm.pdf(x), rel=0.05)
    assert estimate.pdf([0, 3.001]) == 0
    assert estimate.grid()[0][1].tolist() == [3]


def test_no_time_lies_beyond_a_fields_readings():
    estimate = joint(A, B**2 + C**2)
    assert estimate.pdf([0, -0.01]) == 0
    (x, y), heights = estimate.grid(100)
    assert np.trapezoid(np.trapezoid(heights, y), x) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("correlation", [0.995, -0.9999])
@pytest.mark.parametrize("window", [None, 100])
def test_close_fields_are_resolved_along_their_own_axes(correlation, window):
    rows, law = close_pair(correlation)
    estimate, points = fitted(rows, window=window).estimate(), law.rvs(100, random_state=2)
    assert estimate.pdf([0, 0]) == pytest.approx(law.pdf([0, 0]), rel=0.08)
    low, high = estimate.band(points)
    assert np.mean((low <= law.pdf(points)) & (law.pdf(points) <= high)) > 0.85
    assert total(*estimate.grid(32)) == pytest.approx(1, abs=0.04)


def test_close_fields_of_a_machine_that_stops_keep_both_their_line_and_their_atom():
    estimate = joint(ON * (50 + 5 * A), ON * (130 + 10 * A + 0.1 * B), ON)
    on_the_line = 0.6 / (2 * np.pi * 5 * 0.1)
    assert estimate.pdf([[0, 0, 0], [50, 130, 1]]) == pytest.approx([0.4, on_the_line], rel=0.1)


def test_only_close_fields_pay_for_a_second_set_of_sums():
    loose, close = (len(fitted(close_pair(each)[0]).to_bytes()) for each in (0.7, 0.95))
    assert close > 1.2 * loose


def test_a_close_fields_atom_is_not_smeared_into_the_values_beside_it():
    estimate = joint(A, np.where(B > 1, 0, A + 0.01 * C))
    assert estimate.pdf([1.5, 0.01]) < 0.001


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_close_fields_whose_units_are_worlds_apart_overflow_nothing():
    assert np.isfinite(joint(1e-200 * A, 1e149 * (A + 0.01 * B)).pdf([0, 0]))


def test_close_quantised_fields_make_no_comb():
    rows, _ = close_pair(0.99)
    across = np.column_stack([np.zeros(9), np.linspace(0, 0.2, 9)])
    assert np.all(np.diff(fitted(rows.round(1)).estimate().pdf(across)[1:]) < 0)


def test_a_line_that_shows_late_is_followed_whatever_the_chunks():
    swing = np.where(np.arange(SIZE) < 2000, 0, 30 * C)
    rows, times = np.column_stack([A + swing, B + swing]), np.arange(SIZE)
    whole, pieces = fitted(rows, times), StreamKDE()
    for part in np.array_split(times, 17):
        pieces.update_many(rows[part], part)
        pieces = StreamKDE.from_bytes(pieces.to_bytes())
    assert pieces.to_bytes() == whole.to_bytes()
    truth = 5 / 6 * stats.norm.pdf(15, scale=30) * stats.norm.pdf(0, scale=np.sqrt(2))
    assert whole.estimate().pdf([15, 15]) == pytest.approx(truth, rel=0.25)


def test_close_fields_that_are_carried_to_a_window_then_forget():
    (rows, law), times = close_pair(0.999), np.arange(SIZE)
    kde = fitted(rows[:3000], times[:3000]).with_settings_of(StreamKDE(window=4000))
    kde.update_many(rows[3000:] + 10, times[3000:])
    assert kde.estimate().pdf([10, 10]) == pytest.approx(law.pdf([0, 0]), rel=0.15)


def test_merged_records_keep_their_own_axes():
    (rows, law), times = close_pair(0.999), np.arange(SIZE)
    merged = fitted(rows[:7000], times[:7000]) + fitted(rows[7000:], times[7000:])
    assert merged.estimate().pdf([0, 0]) == pytest.approx(law.pdf([0, 0]), rel=0.08)


@pytest.mark.parametrize("state", [ON, np.ones(SIZE)])
def test_a_field_of_levels_can_be_scored_and_drawn(state):
    estimate = joint(state, 50 * state + A)
    rarity = rarity_of(estimate)
    assert rarity.score((1, 50)) < 0.5 < 0.99 < rarity.score((1, 20))
    assert estimate.plot(Figure().subplots()).collections


def test_a_field_that_varies_only_in_its_last_digit_has_a_finite_grid():
    random = np.random.default_rng(1)
    rows = np.column_stack((random.normal(size=3000), 1 + 2.3e-16 * random.integers(2, size=3000)))
    rows[:20, 1] = random.normal(size=20)
    assert np.isfinite(fitted(rows).estimate().grid()[1]).all()

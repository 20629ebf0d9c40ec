from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import ks_2samp, norm

from stream_kde import StreamKDE, compare
from stream_kde.changes.comparison import Comparison, among_many
from stream_kde.simulators import ornstein_uhlenbeck


def estimate(values, **settings):
    kde = StreamKDE(**settings)
    kde.update_many(values, np.arange(len(values)))
    return kde.estimate()


def wander(seed, size=10_000, step=0.1):
    return ornstein_uhlenbeck(size, step, seed=seed)


def test_the_figures_are_those_of_the_true_distributions():
    found = compare(estimate(50 + 2 * wander(1, step=3)), estimate(52 + 2 * wander(2, step=3)))
    assert found.gap == pytest.approx(2 * norm.cdf(0.5) - 1, abs=0.02)
    assert (found.at, found.shift) == (pytest.approx(51, abs=0.5), pytest.approx(2, abs=0.12))
    assert found.differs is True
    assert found.p_value < 1e-6


@pytest.mark.parametrize("size", [100, 1_000, 10_000])
def test_alike_records_seldom_differ_although_a_test_for_independent_readings_says_so(size):
    pairs = [(wander(seed, size), wander(100 + seed, size)) for seed in range(25)]
    assert sum(bool(compare(estimate(a), estimate(b)).differs) for a, b in pairs) <= 2
    assert sum(ks_2samp(a, b).pvalue < 0.05 for a, b in pairs) >= 15


@pytest.mark.parametrize("change", [lambda x: x + 0.5, lambda x: 1.6 * x])
def test_a_shift_and_a_wider_spread_are_found(change):
    for seed in range(4):
        assert compare(estimate(wander(seed)), estimate(change(wander(9 + seed)))).differs


def test_short_records_are_too_short_to_tell_unless_they_lie_far_apart():
    a, b = wander(1, 1_000, 0.005), wander(2, 1_000, 0.005)
    found = compare(estimate(a), estimate(b))
    assert (found.differs, "too short" in found.reason) == (None, True)
    assert compare(estimate(a), estimate(b + 300)).differs
    assert compare(estimate([1.0]), estimate([2.0])).differs is None


def test_where_the_test_cannot_decide_the_gap_is_set_beside_that_of_each_records_quarters():
    a, b = wander(1, 4_000, 0.006), wander(2, 4_000, 0.006)
    found = compare(estimate(a), estimate(b))
    quarters = [pair for x in (a, b) for pair in combinations(np.split(x, 4), 2)]
    usual = np.median([ks_2samp(*pair, method="asymp").statistic for pair in quarters])
    assert found.usual_gap == pytest.approx(usual, abs=0.04)
    assert compare(*map(estimate, np.split(np.arange(2e3), 2))).verdict == "drifts throughout"
    assert compare(estimate(a[:5]), estimate(b)).verdict == "too few readings"
    assert compare(estimate(a[:5]).marginal(0), estimate(b)).verdict == "too few readings"


def test_short_records_seldom_differ_more_than_usual_unless_the_signal_has_moved():
    pairs = [np.split(wander(seed, 600, 0.04), 2) for seed in range(30)]
    steady, moved = (
        Counter(compare(estimate(a), estimate(b + shift)).verdict for a, b in pairs)
        for shift in (0, 2)
    )
    assert steady["within the usual"] >= 20
    assert steady["more than usual"] <= 4
    assert moved["more than usual"] >= 10
    assert moved["more than usual"] + moved["differs"] >= 24


def test_long_records_of_one_signal_are_alike_even_if_a_little_further_apart_than_usual():
    found = compare(estimate(wander(1, 20_000)), estimate(wander(2, 20_000)))
    assert (found.gap > 1.25 * found.usual_gap, found.verdict) == (True, "alike")


def test_two_records_of_an_exact_cycle_do_not_differ_by_their_knots():
    cycle = np.sin(np.arange(400_000) * (np.sqrt(5) - 1) * np.pi) ** 3
    assert compare(estimate(cycle[:200_000]), estimate(cycle[200_000:])).verdict == "alike"


def test_atoms_and_constants():
    on = [wander(seed, step=1) > limit for seed, limit in ((1, 0), (2, 0), (3, 0.5))]
    a, b, c = (estimate(130.0 * each) for each in on)
    assert compare(a, b).differs is False
    found = compare(a, c)
    assert (found.differs, found.at) == (True, 0)
    assert found.gap == pytest.approx(on[0].mean() - on[2].mean(), abs=1e-3)
    five, six = estimate(np.full(200, 5.0)), estimate(np.full(200, 6.0))
    assert (compare(five, five).differs, compare(five, five).gap) == (False, 0)
    assert (compare(five, six).differs, compare(five, six).shift) == (True, 1)


@pytest.mark.parametrize("start", [350, 0, 170])
def test_on_a_circle_it_makes_no_difference_where_the_seam_lies(start):
    a, b = start + 9 * wander(1), start + 20 + 9 * wander(2)
    found = compare(*(estimate(each, circular=(0, 360)) for each in (a, b)))
    plain = compare(estimate(a), estimate(b))
    assert found.shift == pytest.approx(b.mean() - a.mean(), abs=0.05)
    assert (found.gap, found.usual_gap) == pytest.approx((plain.gap, plain.usual_gap), abs=0.004)


def test_what_cannot_be_compared_is_named():
    joint, one = estimate(np.column_stack([wander(1, 99), wander(2, 99)])), estimate(wander(1, 99))
    assert compare(joint.marginal(0), one).gap < 0.01
    for other, error, words in (
        (joint, ValueError, "marginal"),
        (StreamKDE().estimate(), ValueError, "no readings"),
        (estimate([1.0], circular=(0, 9)), ValueError, "circular"),
        (StreamKDE(), TypeError, "estimates"),
    ):
        with pytest.raises(error, match=words):
            compare(one, other)


def test_among_many_series_only_clear_differences_stand():
    chances = [1e-6, 8e-4, 0.02, 0.04, *np.linspace(0.06, 1, 96)]
    each = [
        Comparison(gap=0, at=0, shift=0, p_value=p, differs=p < 0.05, reason="") for p in chances
    ]
    assert [found.differs for found in among_many(each)[:5]] == [True, True, None, None, False]
    assert among_many(each[3:4]) == each[3:4]

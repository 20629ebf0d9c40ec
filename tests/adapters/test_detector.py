import math
import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from river import anomaly, base, checks, compose, datasets, preprocessing
from scipy.stats import chi2, norm

from stream_kde import StreamKDE
from stream_kde.adapters import river as adapter
from stream_kde.adapters.river import ChangeDetector, DensityDetector
from stream_kde.changes.rarity import rarity_of
from stream_kde.simulators import Bimodal, bimodal, ornstein_uhlenbeck


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def two_modes(size):
    return np.random.default_rng(1).choice([-10.0, 10.0], size) + normal(size)


def rarity(values, times=None, **settings):
    kde = StreamKDE(**settings)
    kde.update_many(values, np.arange(len(values)) if times is None else times)
    return rarity_of(kde.estimate())


def taught(model, values):
    for value in values:
        model.learn_one({"x": value})
    return model


def test_scores_are_the_true_share_of_time_at_likelier_values():
    table, pdf = rarity(bimodal(100_000, 2.0, seed=1)), Bimodal().pdf
    heights = pdf(np.linspace(-6, 6, 12_001))
    for x in (-3.2, -2.8, -1.0, 0.0, 1.0, 2.8, 3.2):
        exact = heights[heights > pdf(x)].sum() / heights.sum()
        assert table.score(x) == pytest.approx(exact, abs=0.06)


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (101_325, 0.01), (0, 1e-9), (-1e12, 1e9)])
def test_scores_do_not_depend_on_units(centre, spread):
    table = rarity(centre + spread * normal(20_000))
    for z in (-2.5, -1, 0.5, 2):
        assert table.score(centre + spread * z) == pytest.approx(2 * norm.cdf(abs(z)) - 1, abs=0.03)


@pytest.mark.parametrize("axes", [2, 3])
def test_joint_scores_follow_the_distance_from_a_normal_centre(axes):
    scales = np.array([1, 100, 0.01])[:axes]
    table = rarity(normal(30_000, axes) * scales)
    for point in normal(20, axes, seed=2):
        exact = chi2.cdf(point @ point, axes)
        assert table.score(tuple(point * scales)) == pytest.approx(exact, abs=0.1)


def test_further_out_scores_higher_up_to_one():
    table = rarity(normal(2_000))
    scores = [table.score(x) for x in (2, 3, 6, 12, 100, 1e300, math.inf)]
    assert scores == sorted(scores)
    assert len(set(scores[:5])) == 5
    assert scores[-1] == 1


def test_a_common_exact_value_is_usual_and_a_repeated_fault_code_is_not():
    draw = np.random.default_rng(1).random(20_000)
    table = rarity(np.select([draw < 0.002, draw < 0.6], [-127, 0], 130 + 4 * normal(20_000)))
    assert table.score(0.0) == 0
    assert table.score(130.0) < 0.7
    assert table.score(-127.0) > 0.99
    assert table.score(60.0) > 0.999


def test_a_constant_is_usual_and_all_else_is_not():
    table = rarity(np.full(100, 21.5))
    assert (table.score(21.5), table.score(22.0)) == (0, 1)


def test_time_counts_rather_than_readings():
    values = np.tile([0.0, 1, 1, 1], 500)
    times = np.cumsum(np.tile([1.0, 6, 1, 1], 500))
    table = rarity(values, times, max_hold=10)
    assert (table.score(0.0), table.score(1.0)) == pytest.approx((0, 2 / 3), abs=0.05)


def test_a_short_record_doubts_a_new_extreme_but_not_a_wild_value():
    values = ornstein_uhlenbeck(300, 0.01, seed=1)
    table = rarity(values)
    assert table.score(values.max() + 0.2 * np.ptp(values)) < 0.995
    assert table.score(-127.0) > 0.999


def test_it_passes_river_s_checks(monkeypatch):
    class Local:
        def take(self, size):
            rows, faulty = normal(size // 10, 5), np.arange(size // 10) % 20 == 19
            rows[faulty] *= 6
            return list(zip(map(dict, map(enumerate, rows.tolist())), faulty, strict=True))

    monkeypatch.setattr(datasets, "CreditCard", Local)
    assert not DensityDetector()._unit_test_skips()
    checks.check_estimator(DensityDetector())


@pytest.mark.parametrize(
    "build",
    [
        DensityDetector,
        lambda: preprocessing.StandardScaler() | DensityDetector(),
        lambda: anomaly.QuantileFilter(DensityDetector(), q=0.999),
        lambda: compose.Select("x") | anomaly.ThresholdFilter(DensityDetector(), threshold=0.999),
    ],
)
def test_a_valley_scores_high_alone_and_in_pipelines_and_filters(build):
    model = taught(build(), two_modes(2_000))
    assert model.score_one({"x": 0.0}) > 0.99
    assert min(model.score_one({"x": 10.0}), model.score_one({"x": -10.0})) < 0.3


def test_a_protecting_filter_does_not_lock_onto_the_start_of_a_slow_signal():
    detector = DensityDetector()
    taught(anomaly.ThresholdFilter(detector, 0.999), ornstein_uhlenbeck(10_000, 0.01, seed=2))
    assert detector.estimate("x").readings > 9_900


def test_healthy_scores_are_even_whatever_the_number_of_features():
    detector, scores = DensityDetector(), []
    for row in normal(2_000, 4).tolist():
        scores.append(detector.score_one(dict(enumerate(row))))
        detector.learn_one(dict(enumerate(row)))
    assert np.quantile(scores[500:], [0.5, 0.9]) == pytest.approx([0.5, 0.9], abs=0.06)


def test_only_a_joint_density_sees_an_odd_combination():
    apart, together = DensityDetector(), DensityDetector(joint=("a", "b"))
    for a, noise in zip(two_modes(600), normal(600, seed=5), strict=True):
        for detector in (apart, together):
            detector.learn_one({"a": a, "b": a + noise})
    assert apart.score_one({"a": 10, "b": -10}) < 0.5
    assert together.score_one({"b": -10, "a": 10}) > 0.99
    assert together.score_one({"a": 10, "b": 10}) < 0.5
    assert together.score_one({"a": 10}) == 0


@pytest.mark.parametrize("other", [lambda i: 5.0, lambda i: i % 2])
def test_a_joint_axis_may_be_constant_or_a_switch(other):
    detector = DensityDetector(joint=("a", "b"))
    for i, a in enumerate(normal(300)):
        detector.learn_one({"a": a, "b": other(i)})
    assert detector.score_one({"a": 0, "b": other(1)}) < 0.5
    assert detector.score_one({"a": 0, "b": 50}) > 0.99


def test_the_time_reaches_the_detector_through_a_pipeline():
    detector, start = DensityDetector(time_key="ts"), datetime(2026, 1, 1, tzinfo=UTC)
    model = compose.Discard("site") | detector
    for i, value in enumerate(normal(100)):
        model.learn_one({"ts": start + timedelta(minutes=i), "x": value, "site": "north"})
    assert detector.estimate("x").spacing == pytest.approx(60)
    assert model.score_one({"ts": start, "x": 9.0, "site": "north"}, t=start) > 0.9


def test_a_window_forgets():
    detector = taught(DensityDetector(window=500), np.append(normal(2_000), 50 + normal(2_000)))
    assert detector.score_one({"x": 50.0}) < 0.5
    assert detector.score_one({"x": 0.0}) > 0.99


def test_refits_are_rare_and_scoring_makes_none(monkeypatch):
    fits = []
    monkeypatch.setattr(adapter, "rarity_of", lambda e: fits.append(e.readings) or rarity_of(e))
    detector = taught(DensityDetector(), normal(20_000))
    before = len(fits)
    for value in normal(1_000):
        detector.score_one({"x": value})
    assert len(fits) == before < 60


def test_a_pickled_detector_carries_on_alike():
    original = taught(DensityDetector(), normal(300))
    copy = pickle.loads(pickle.dumps(original))
    first, second = (
        taught(each, two_modes(300)).score_one({"x": 1.0}) for each in (original, copy)
    )
    assert first == second


def test_missing_values_are_passed_over_and_mistakes_are_named():
    detector = taught(DensityDetector(), [None, math.nan, math.inf, *normal(100)])
    assert detector.estimate("x").readings == 100
    assert detector.score_one({"x": math.nan, "new": 3}) == 0
    with pytest.raises(TypeError, match="'site' is 'north'"):
        detector.learn_one({"x": 1.0, "site": "north"})
    assert detector.estimate("x").readings == 100
    with pytest.raises(ValueError, match="every reading"):
        detector.learn_one({"x": 1.0}, t=5.0)
    with pytest.raises(ValueError, match="'ts'"):
        DensityDetector(time_key="ts").learn_one({"x": 1.0})
    for wrong in ({"window": -1}, {"joint": "ab"}, {"joint": ("a",)}, {"joint": ("a", "a")}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            DensityDetector(**wrong)


@pytest.mark.parametrize("code", [-127, 1e9])
def test_a_fault_code_on_one_axis_leaves_joint_scores_alone(code):
    values = 20 + normal(20_000, 2)
    values[::100, 0] = code
    table = rarity(values)
    for x in (0, 1, 2, 5):
        assert table.score((20 + x, 20)) == pytest.approx(chi2.cdf(x * x, 2), abs=0.06)
    assert table.score((code, 20)) > 0.98


def test_the_change_detector_is_a_drift_detector_that_passes_over_gaps():
    values = [*normal(1_000), None, math.nan, *(normal(1_000, seed=1) + 2), *normal(1_000, seed=2)]
    detector, shifts = ChangeDetector().clone(), []
    for value in values:
        detector = pickle.loads(pickle.dumps(detector)) if value is None else detector
        detector.update(value)
        if detector.drift_detected:
            shifts.append((round(detector.change.time, -2), round(detector.change.shift)))
    assert isinstance(detector, base.DriftDetector)
    assert shifts == [(1_000, 2), (2_000, -2)]

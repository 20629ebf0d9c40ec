"""The mean, the standard deviation and the integral, against the readings' own."""

import lzma

import numpy as np
import pytest
from scipy import stats
from support import SAVED
from support.fitting import fitted

from stream_kde import StreamKDE
from stream_kde.simulators import ornstein_uhlenbeck

RANDOM = np.random.default_rng(1)
PATH = ornstein_uhlenbeck(20_000, 0.05, seed=1)
TIMES = RANDOM.uniform(1, 3, PATH.size).cumsum()
SIGNALS = {
    "far from zero": 1e9 + PATH,
    "spikes between distant knots": PATH + (RANDOM.random(PATH.size) < 0.001) * 1e3 * PATH**2,
    "huge": 1e149 * PATH,
}


def assert_exact(found, estimate, values, times):
    """`found` has the moments of the readings from the estimate's start, for its time observed."""
    edges = np.append(times, np.inf).clip(estimate.start, estimate.start + estimate.observed)
    shares = np.diff(edges) / estimate.observed
    mean = shares @ values
    std = np.sqrt(shares @ np.where(shares > 0, values - mean, 0) ** 2)
    assert found.mean == pytest.approx(mean, rel=1e-13, abs=1e-9 * std)
    assert found.std == pytest.approx(std, rel=1e-6)
    assert found.integral == pytest.approx(found.mean * estimate.observed, rel=1e-9)


@pytest.mark.parametrize("name", SIGNALS)
@pytest.mark.parametrize(
    ("size", "window"), [(9, None), (20_000, None), (20_000, 9000), (9000, 99)]
)
def test_each_reading_counts_for_as_long_as_it_held(name, size, window):
    values, times = SIGNALS[name][:size], TIMES[:size]
    estimate = fitted(values, times, window=window).estimate()
    assert_exact(estimate, estimate, values, times)
    assert estimate.remembered == pytest.approx(np.sum(times >= estimate.start), abs=1)


def test_a_fault_code_leaves_no_trace_once_the_window_has_passed_it():
    values = np.where(np.arange(PATH.size) == 5000, 1e30, PATH)
    estimate = fitted(values, TIMES, window=9000).estimate()
    assert_exact(estimate, estimate, values, TIMES)


def test_an_outage_adds_nothing_to_the_integral():
    times = np.append(np.arange(2000.0), 1e6 + np.arange(1000.0))
    estimate = fitted(np.where(times < 1e6, 100.0, 400.0), times).estimate()
    assert (estimate.mean, estimate.integral) == pytest.approx((200, 600_000))


def test_a_counters_integral_is_what_it_counted():
    counts = np.exp(PATH).cumsum()
    estimate = fitted(counts, TIMES, counter=True).estimate()
    assert estimate.integral == pytest.approx(counts[-1] - counts[0], rel=1e-9)


@pytest.mark.parametrize("spread", [1e-4, 15, 90])
def test_a_north_winds_mean_is_north(spread):
    angles = (spread * PATH - 3) % 360
    estimate = fitted(angles, circular=(0, 360)).estimate()
    assert estimate.mean == pytest.approx(stats.circmean(angles, 360), abs=1e-4 * spread)
    assert estimate.std == pytest.approx(stats.circstd(angles, 360), rel=1e-3)
    assert estimate.integral is None


def test_each_field_has_its_own_and_they_survive_a_sum_and_a_new_window():
    rows, times = np.column_stack(list(SIGNALS.values())[:2]), 2.0 * np.arange(PATH.size)
    both = fitted(rows[:7000], times[:7000]) + fitted(rows[7000:9000], times[7000:9000])
    both = both.with_settings_of(StreamKDE(window=30_000))
    for stop in 9000, 20_000:
        both.update_many(rows[both.readings : stop], times[both.readings : stop])
        estimate = both.estimate()
        for axis, column in enumerate(rows.T):
            assert_exact(estimate.marginal(axis), estimate, column[:stop], times[:stop])
    assert estimate.mean is None


def test_they_are_unknown_before_any_reading_and_plain_for_a_constant():
    empty, constant = StreamKDE().estimate(), fitted(np.full(3000, 0.1)).estimate()
    assert (empty.mean, empty.std, empty.integral) == (None, None, None)
    lone = fitted([5.0]).estimate()
    assert (lone.mean, lone.integral) == (5, 0)
    assert (constant.mean, constant.std) == (0.1, 0)


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_state_gains_them_from_its_knots(version):
    steps = np.arange(6000.0)
    values = np.sin(steps / 11) + np.sin(steps / 37.7) + np.sin(steps**2) / 4
    saved = lzma.decompress((SAVED / f"full-{version}.xz").read_bytes())
    estimate = StreamKDE.from_bytes(saved).estimate()
    assert estimate.mean == pytest.approx(values.mean(), abs=1e-5)
    assert estimate.std == pytest.approx(values.std(), rel=1e-4)

"""Each margin of the calibration, on a signal that needs it."""

import numpy as np
import pytest
from support.fitting import STEP, fitted

from stream_kde import Status
from stream_kde.measured.cycles import Correlator
from stream_kde.simulators import ornstein_uhlenbeck
from stream_kde.sums.batch_means import BatchMeans, LongRun

rng = np.random.default_rng


def statuses(make, runs=30):
    return [fitted(make(seed)).estimate().status for seed in range(runs)]


def settled(make, runs=30):
    return sum(status in (Status.READY, Status.UNDERSAMPLED) for status in statuses(make, runs))


def test_thirty_correlation_times_are_not_enough_to_settle():
    assert settled(lambda seed: ornstein_uhlenbeck(3000, 0.01, seed=seed), runs=40) == 0


def test_noise_seldom_hides_that_a_record_is_short():
    def noisy(seed):
        return ornstein_uhlenbeck(3000, 0.01, seed=seed) + 2 * rng(seed).normal(size=3000)

    assert settled(noisy) <= 4


def test_fast_changes_seldom_hide_a_slow_one_in_a_short_record():
    def mixed(seed):
        fast, slow = (ornstein_uhlenbeck(1500, step, seed=rng([seed, k])) for k, step in paces)
        return fast + 0.4 * slow

    paces = (0, 0.4), (1, 0.01)
    assert settled(mixed, runs=60) <= 12


def test_a_hint_of_a_shift_is_not_settled_though_it_is_not_yet_drift():
    def shifted(seed):
        return rng(seed).normal(size=2400) + 0.33 * (np.arange(2400) > 2200)

    found = statuses(shifted, runs=60)
    assert found.count(Status.LEARNING) >= 8


def test_a_few_dozen_readings_are_never_called_drifting():
    assert Status.DRIFTING not in statuses(lambda seed: ornstein_uhlenbeck(90, 0.5, seed=seed))


def test_a_small_shift_is_not_drift_however_clearly_it_shows():
    values = rng(1).normal(size=100_000) + 0.1 * (np.arange(100_000) > 50_000)
    assert fitted(values).estimate().status != Status.DRIFTING


def test_the_range_of_the_knee_stays_open_however_well_the_pilot_is_measured(monkeypatch):
    monkeypatch.setattr(BatchMeans, "long_run", lambda _, __, time, *___: LongRun(time, 0.0))
    estimate = fitted(ornstein_uhlenbeck(20_000, 0.1, seed=1)).estimate()
    assert estimate.delta_range[1] > 1.05 * estimate.delta_star


@pytest.mark.parametrize(
    ("parts", "seconds"),
    [
        ([(1, 1)], 2_000),
        ([(1, 1)], 100_000),
        ([(0.5, 1), (0.5, 8)], 1_000),
        ([(1, 0.05), (0.001, 100)], 1_000_000),
    ],
)
def test_exact_batch_means_give_the_long_run_variance(parts, seconds):
    """Each part has a variance, and correlation that decays over so many seconds."""

    def between_neighbours(length):
        ratios = ((variance * decay, length / decay) for variance, decay in parts)
        return sum(s * (2 - (3 - 4 * np.exp(-x) + np.exp(-2 * x)) / x) for s, x in ratios)

    means, lengths = BatchMeans.new(), 2.0 ** np.arange(-28, 28)
    counts = seconds / lengths * (lengths >= 0.25)
    means.levels["count"], means.levels["squares"] = counts, counts * between_neighbours(lengths)
    between, truth = between_neighbours(1.5 * seconds / 32), sum(2 * v * d for v, d in parts)
    found = means.long_run(between, 0.3 * between, np.full(32, seconds / 32), modes=4)
    assert found.time == pytest.approx(0.3 * truth, rel=0.15)


@pytest.mark.parametrize(
    ("lag", "dip", "values", "seen_before", "is_cycle"),
    [
        (5, 0.3, 10_000, False, True),
        (5, 0.1, 10_000, False, False),  # real, but a small part of the signal
        (5, 0.16, 10_000, False, False),
        (5, 0.16, 10_000, True, True),  # and once named, it is not dropped at the same strength
        (28, 0.5, 40, False, False),  # not two periods long
        (3, 0.45, 20, False, False),  # six periods, but very few values
    ],
)
def test_a_dip_is_a_cycle_if_it_is_deep_and_no_chance(lag, dip, values, seen_before, is_cycle):
    correlator = Correlator.new(1, 1.0, 0.0)
    correlator.levels["weight"][0], correlator.differences[0] = values, 1
    correlator.differences[0, lag - 1] -= dip
    assert correlator.period(seen_before) == (pytest.approx(lag) if is_cycle else None)


def test_a_cycle_that_stopped_long_ago_is_forgotten_without_a_window():
    steps = np.arange(600_000)
    values = np.where(steps < 6000, np.sin(steps / 2), 0) + 0.1 * rng(0).normal(size=steps.size)
    assert fitted(values[:6000]).estimate().cycle == pytest.approx(4 * np.pi * STEP, rel=0.02)
    assert fitted(values).estimate().cycle is None


def test_a_fast_cycle_gives_no_roughness_from_the_lags_beyond_its_period():
    hum = np.sin(2 * np.pi * np.arange(40_000) / 9.1)
    assert fitted(hum + ornstein_uhlenbeck(hum.size, 0.01, seed=1)).estimate().gamma_hat is None

"""A distribution agrees with the readings that it was made from."""

import lzma

import numpy as np
import pytest
from scipy.stats import norm
from support import SAVED
from support.fitting import fitted

from stream_kde import StreamKDE, compare
from stream_kde.simulators import ornstein_uhlenbeck


def meter(normal):
    """It reads mostly 0, 1 and 2, and now and then dozens."""
    return np.floor(np.exp(1.2 * normal - 0.2))


PATH = ornstein_uhlenbeck(30_000, 0.05, seed=1)
SIGNALS = {
    "meter": meter(PATH),
    "young": PATH[:50],
    "smooth": PATH,
    "whole numbers": np.round(3 * PATH),
    "tenths with a long tail": np.round(np.exp(2 * PATH), 1),
    "tenths": np.round(1013 + 8 * PATH, 1),
    "off half the time": np.maximum(PATH, 0),
    "positive": np.exp(2 * PATH),
    "against a limit": np.random.default_rng(2).random(30_000) ** 2,
}


def buoy(shared, *columns):
    """Rows are ten minutes apart but for a few gaps, so each counts alike."""
    rows = np.genfromtxt(shared / "recordings" / "ndbc_46097_newest_first.txt", usecols=columns)
    return rows[::-1][np.isfinite(rows[::-1].reshape(len(rows), -1)).all(axis=1)]


@pytest.mark.parametrize("name", SIGNALS)
def test_a_share_is_that_of_the_readings_with_both_limits_included(name):
    values, rng = SIGNALS[name], np.random.default_rng(3)
    held = rng.uniform(1, 3, values.size)
    estimate = fitted(values, held.cumsum() - held).estimate()
    held[-1] = estimate.observed - held[:-1].sum()
    low, high = np.sort(rng.choice(values, (2, 200)), axis=0)
    truth = ((values >= low[:, None]) & (values <= high[:, None])) @ held / held.sum()
    assert estimate.share(low, high) == pytest.approx(truth, abs=0.003)


@pytest.mark.parametrize("name", SIGNALS)
def test_cdf_share_quantile_and_compare_all_give_the_readings_own_figures(name):
    halves = [np.sort(half) for half in np.split(SIGNALS[name], 2)]
    a, b = (fitted(half).estimate() for half in np.split(SIGNALS[name], 2))
    x = np.unique(SIGNALS[name])
    first, second = (half.searchsorted(x, "right") / half.size for half in halves)
    assert np.abs(a.cdf(x) - first).max() < 0.004
    assert np.abs(a.cdf(x) - a.share(None, x)).max() < 1e-12
    assert compare(a, b).gap == pytest.approx(np.abs(first - second).max(), abs=0.004)
    assert_quantiles_are_near_the_readings(SIGNALS[name], 0.004)


def test_a_meters_levels_are_its_quantiles_whether_or_not_they_are_atoms():
    values, shares = SIGNALS["meter"], np.linspace(0, 1, 38)
    estimate = fitted(values).estimate()
    assert not {1, 2} & {atom.value for atom in estimate.atoms}
    assert estimate.cdf(0) == estimate.share(0, 0) == pytest.approx(np.mean(values == 0))
    assert estimate.quantile(shares) == pytest.approx(
        np.quantile(values, shares, method="inverted_cdf")
    )
    assert np.isin(estimate.sample(1000, seed=1).round(9), values).all()


def test_a_meters_intervals_hold_its_true_quantiles_and_agree_with_those_of_its_shares():
    shares, held = np.array([0.3, 0.5, 0.8, 0.95]), []
    for seed in range(20):
        estimate = fitted(meter(ornstein_uhlenbeck(3000, 0.2, seed))).estimate()
        low, high = estimate.quantile_interval(shares)
        held.append((low <= meter(norm.ppf(shares))) & (meter(norm.ppf(shares)) <= high))
        for share, least, most in zip(shares, low, high, strict=True):
            assert estimate.share_interval(None, least - 1)[1] < share + 0.01
            assert estimate.share_interval(None, most)[0] > share - 0.01
    assert np.mean(held, axis=0).min() >= 0.9


def test_a_constant_is_within_limits_or_outside_them_for_certain():
    estimate = fitted(np.full(50, 7.0)).estimate()
    assert [estimate.share_interval(0, 5), estimate.share_interval(5, 9)] == [(0, 0), (1, 1)]


def test_a_shares_ends_may_be_open_but_not_crossed():
    estimate = fitted(np.arange(100.0) % 20).estimate()
    assert [estimate.share(None, 4), estimate.share(18, None)] == pytest.approx([0.25, 0.1])
    assert np.isnan([estimate.share(np.nan, 3), StreamKDE().estimate().share(0, None)]).all()
    with pytest.raises(ValueError, match="lower limit"):
        estimate.share(4, 3)


def test_a_shares_interval_covers_the_truth_and_is_not_much_wider():
    fits = [fitted(ornstein_uhlenbeck(5000, 0.1, seed)).estimate() for seed in range(40)]
    shares = np.array([fit.share(-1, 1) for fit in fits])
    low, high = np.transpose([fit.share_interval(-1, 1) for fit in fits])
    assert np.mean((low <= 0.6827) & (high >= 0.6827)) >= 0.9
    assert np.mean(high - low) < 1.5 * 3.92 * shares.std()


def test_the_buoys_wind_speed_is_outside_limits_as_often_as_its_rows_are(shared):
    speeds = buoy(shared, 6)
    inside = np.mean((speeds >= 2) & (speeds <= 10))
    assert fitted(speeds).estimate().share(2, 10) == pytest.approx(inside, abs=1e-4)


@pytest.mark.parametrize("name", SIGNALS)
@pytest.mark.parametrize("size", [20, 60, 30_000])
@pytest.mark.parametrize("sign", [1, -1])
def test_no_quantile_lies_outside_the_readings(name, size, sign):
    values = sign * SIGNALS[name][:size]
    lowest, highest = fitted(values).estimate().quantile([0, 1])
    assert values.min() <= lowest <= highest <= values.max()


def assert_quantiles_are_near_the_readings(values, within):
    estimate, shares = fitted(values).estimate(), np.linspace(0.03, 0.97, 48)
    found, ordered = estimate.quantile(shares), np.sort(values)
    assert np.all(ordered.searchsorted(found, "left") / values.size <= shares + within)
    assert np.all(ordered.searchsorted(found, "right") / values.size >= shares - within)
    assert np.all(estimate.cdf(found) >= shares - 1e-6)
    return estimate


@pytest.mark.parametrize("size", [10, 60, 200])
def test_a_few_ragged_readings_have_their_own_quantiles(size):
    for values in np.random.default_rng(6).lognormal(size=(10, size)):
        assert_quantiles_are_near_the_readings(values, 1e-6)


def test_rounding_does_not_move_a_quantile_to_the_next_reading():
    found = fitted(PATH[:100]).estimate().quantile(np.arange(1, 101) / 100)
    assert found.tolist() == np.sort(PATH[:100]).tolist()


def test_the_median_of_sixty_skewed_readings_is_theirs(shared):
    rows = np.loadtxt(shared / "inputs" / "positive-goes-negative.csv", delimiter=",", skiprows=1)
    assert fitted(rows[:, 1]).estimate().quantile(0.5) == pytest.approx(0.301, rel=0.015)


@pytest.mark.parametrize("size", [300, 20_000])
@pytest.mark.parametrize("decades", [12, 30])
def test_a_pressure_that_falls_by_many_decades_is_resolved_in_each(size, decades):
    values = 10 ** (-decades * np.linspace(0, 1, size) ** 2)
    estimate = assert_quantiles_are_near_the_readings(values, 0.005)
    x = np.geomspace(values.min(), 10 ** (-decades / 4), 2000)
    assert np.trapezoid(estimate.pdf(x), x) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("seed", range(6))
def test_tight_clusters_at_random_places_are_not_a_sensors_levels(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice(rng.uniform(0, 20, 20), 5000) + rng.normal(0, 0.02, 5000)
    assert assert_quantiles_are_near_the_readings(values, 0.01).step is None


def test_no_time_is_spent_between_a_few_noisy_settings():
    values = np.append(np.arange(PATH.size) // 500 % 7 + 0.01 * PATH, np.arange(9.3, 19))
    assert not assert_quantiles_are_near_the_readings(values, 0.01).pdf(np.arange(6) + 0.5).any()


@pytest.mark.parametrize("size", [900, 20_000])
def test_a_rest_that_outlasts_many_blocks_is_spent_at_its_very_value(size):
    holds = np.where(np.arange(size) == 500, size / 3, 1.0)
    estimate = fitted(PATH[:size], holds.cumsum() - holds, max_hold=size).estimate()
    assert estimate.share(PATH[500], PATH[500]) == pytest.approx(0.25, abs=0.005)


def test_a_crowd_of_evenly_timed_readings_is_not_taken_for_one_long_hold():
    values = PATH[:3000].copy()
    values[2380:2420] = 0.3 + 1e-5 * values[2380:2420]
    estimate, x = fitted(values).estimate(), np.sort(values)
    assert estimate.share(None, x) == pytest.approx((np.arange(3000) + 1) / 3000, abs=0.008)


def test_a_quantile_that_may_lie_beyond_the_readings_has_an_open_interval():
    values = np.random.default_rng(7).normal(size=100)
    low, high = fitted(values).estimate().quantile_interval([0.005, 0.2, 0.8, 0.995])
    assert np.isinf([low, high]).tolist() == [[1, 0, 0, 0], [0, 0, 0, 1]]
    assert fitted(values.clip(0)).estimate().quantile_interval(0.005) == (0, 0)


def test_a_fault_code_lets_no_quantile_past_the_other_readings():
    values = np.append(np.random.default_rng(4).exponential(size=60), -999)
    assert fitted(values).estimate().quantile(0.0165) >= values[:-1].min()


@pytest.mark.parametrize("code", [[], [-127.0] * 3])
@pytest.mark.parametrize("count", [5, 9, 12])
def test_a_dozen_levels_or_fewer_are_those_levels(count, code):
    levels = np.random.default_rng(5).binomial(count - 1, 0.5, 30_000)
    values = np.append(0.0547 + 0.3279 * levels, code)
    estimate = fitted(values).estimate()
    distinct, counts = np.unique(values, return_counts=True)
    assert [atom.value for atom in estimate.atoms] == distinct.tolist()
    assert [atom.mass for atom in estimate.atoms] == pytest.approx(counts / values.size, abs=1e-6)
    assert estimate.quantile(0.3) == np.quantile(values, 0.3, method="inverted_cdf")


def test_a_few_readings_that_all_differ_are_no_levels():
    assert fitted(PATH[:10]).estimate().atoms == ()


@pytest.mark.parametrize("step", [1e-9, 10])
@pytest.mark.parametrize("spread", [10, 60])
def test_a_north_winds_median_is_north(spread, step):
    turned = step * np.round(spread * PATH / step)
    estimate = fitted(turned % 360, circular=(0, 360)).estimate()
    shares = [0.05, 0.5, 0.95]
    found, (low, high) = estimate.quantile(shares), estimate.quantile_interval(0.5)
    assert np.all((found >= 0) & (found < 360))
    assert (found + 180) % 360 - 180 == pytest.approx(np.quantile(turned, shares), abs=5.1)
    assert (found[1] - low) % 360 + (high - found[1]) % 360 < spread
    inside = np.mean(np.abs((turned + 180) % 360 - 180) <= 20)
    assert estimate.share([340, -20], 20) == pytest.approx(inside, abs=0.003)
    assert estimate.share(0, 360) == pytest.approx(1)


def assert_marginals_are_the_fields_alone(rows, **options):
    joint = fitted(rows, **options).estimate()
    for axis, column in enumerate(rows.T):
        marginal, alone = joint.marginal(axis), fitted(column, **options).estimate()
        assert marginal.atoms == alone.atoms
        assert np.array_equal(marginal.curve(), alone.marginal(0).curve())
    return joint


@pytest.mark.parametrize("window", [None, 100])
def test_a_marginal_is_what_its_field_gives_alone(window):
    rows = np.column_stack([SIGNALS["tenths"], SIGNALS["off half the time"][::-1]])
    assert_marginals_are_the_fields_alone(rows, window=window)


@pytest.mark.parametrize("source", ["buoy", "gyroscope"])
def test_real_marginals_claim_no_more_for_a_value_than_its_rows_hold(shared, source):
    imu = shared / "recordings" / "xio_imu_100hz.csv"
    rows = (
        buoy(shared, 6, 12)
        if source == "buoy"
        else np.loadtxt(imu, delimiter=",", skiprows=1, usecols=(1, 2))
    )
    joint = assert_marginals_are_the_fields_alone(rows)
    for axis, column in enumerate(rows.T):
        for value, mass in joint.marginal(axis).atoms:
            assert mass == pytest.approx(np.mean(column == value), abs=0.003)


def test_marginals_survive_merging_and_estimates_along_the_way():
    rows, times = np.column_stack([PATH, np.exp(PATH[::-1])]), np.arange(PATH.size)
    first, second = fitted(rows[:9500], times[:9500]), fitted(rows[9500:], times[9500:])
    merged = (first + second).estimate().marginal(1)
    assert merged.share(None, 1) == pytest.approx(np.mean(rows[:, 1] <= 1), abs=0.003)
    assert merged.quantile([0, 1]) == pytest.approx(np.quantile(rows[:, 1], [0, 1]))
    first.estimate()
    first.update_many(rows[9500:], times[9500:])
    whole = fitted(rows, times).estimate().marginal(1)
    assert np.array_equal(first.estimate().marginal(1).blocks, whole.blocks)


def test_a_joint_state_of_version_1_gains_true_marginals():
    steps = np.arange(6000.0)
    level = np.round(100 * np.sin(steps / 11) + 100 * np.sin(steps / 37.7)) / 10
    rows = np.column_stack([level, np.sin(steps / 200) > 0])
    kde = StreamKDE.from_bytes(lzma.decompress((SAVED / "joint-1.xz").read_bytes()))
    kde.update_many(rows[kde.readings :], steps[kde.readings :])
    first, second = map(kde.estimate().marginal, (0, 1))
    assert first.atoms == ()
    assert first.share(-5, 12) == pytest.approx(np.mean((level >= -5) & (level <= 12)), abs=0.01)
    assert np.ravel(second.atoms) == pytest.approx(
        [0, 1 - rows[:, 1].mean(), 1, rows[:, 1].mean()], abs=0.001
    )


@pytest.mark.parametrize("scale", [1e-308, 1e150])
def test_fields_of_the_least_and_the_largest_numbers_overflow_nothing(scale):
    counts = np.random.default_rng(1).integers(2000, size=(2, 3000))
    rows = np.column_stack((3e-308 + 5e-324 * counts[0], scale * counts[1] / 2000))
    assert np.isfinite(fitted(rows).estimate().marginal(0).quantile(0.5))

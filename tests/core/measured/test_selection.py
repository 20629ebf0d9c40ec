"""r*, γ* and δ* follow the signal, each through the sums that are said to decide it."""

import math

import numpy as np
import pytest
from scipy import stats
from support.fitting import STEP, fitted

from stream_kde import Status, StreamKDE
from stream_kde.measured.selection import Knee, Lane
from stream_kde.schedule import bandwidth, covariance_time
from stream_kde.simulators import ornstein_uhlenbeck, wong

rng = np.random.default_rng
TIMES = STEP * np.arange(100_000)


@pytest.mark.parametrize(("process", "gamma"), [(ornstein_uhlenbeck, 0.5), (wong, 1)])
def test_gamma_star_tells_a_diffusion_from_a_smooth_path(process, gamma):
    estimates = [fitted(process(300_000, STEP, seed=seed)).estimate() for seed in range(7)]
    assert sum(estimate.gamma_star == gamma for estimate in estimates) >= 6
    for estimate in estimates:
        own = {g: cell.cadence for (r, g), cell in estimate.cells.items() if r == estimate.r_star}
        inflation = dict(estimate.inflation)
        assert (np.diff(list(own.values())) > 0).all()
        assert estimate.delta_star == own[estimate.gamma_star] == estimate.adaptive.cadence
        assert inflation[estimate.delta_star] < 2.25
        assert all(inflation[own[g]] > 2 for g in own if g < estimate.gamma_star)


def test_each_order_has_the_cadences_of_its_own_bandwidth():
    """A higher order has a wider kernel, which the signal takes longer to leave."""
    cells = fitted(ornstein_uhlenbeck(3000, STEP / 20, seed=1), n=10**6).estimate().cells
    assert cells[1, 0.5].cadence < cells[2, 0.5].cadence < cells[6, 0.5].cadence
    for low, high in (2, 4), (4, 6):
        times = [covariance_time(bandwidth(10**6, r), 0.5) for r in (low, high)]
        ratio = cells[high, 0.5].cadence / cells[low, 0.5].cadence
        assert ratio == pytest.approx(times[1] / times[0], rel=0.19)  # one rung


@pytest.mark.parametrize(
    ("excess", "error", "blocks", "passed_over"),
    [
        (0.9, 0.0, 32, True),
        (0.9, 0.3, 32, False),  # too uncertain to count against the smooth curve
        (0.9, 0.0, 0.03, False),  # measured over too little of the record
        (9.0, 0.3, 1.6, True),  # a resonance shows at once
    ],
)
def test_a_lane_rules_its_cadence_out_only_on_clear_evidence(excess, error, blocks, passed_over):
    assert Knee(1.4, STEP, 2.0, {0: Lane(excess, blocks, error)}).rung == passed_over


def test_beside_a_cycle_an_untried_cadence_is_the_last_resort_and_out_of_step():
    """Rung 0 is one second, which is four periods."""
    passing = Lane(0.3, 32, 0.1)
    assert Knee(1.4, STEP, 2.0, {2: passing}).rung == 0
    assert Knee(1.4, STEP, 2.0, {2: passing}, cycle=0.25).rung == 2
    assert Knee(1.4, STEP, 2.0, {}, cycle=0.25).rung > 0


def test_several_time_scales_do_not_shorten_the_knee():
    """The slowest part has a fifth of the variance, and most of the correlation time."""
    parts = (0.5, 20), (0.3, 2), (0.2, 0.25)

    def path(size, step, seed):
        rngs = rng(seed).spawn(len(parts))
        return sum(
            share**0.5 * ornstein_uhlenbeck(size, step * speed, seed=own)
            for (share, speed), own in zip(parts, rngs, strict=True)
        )

    knees = [fitted(path(50_000, STEP, seed), n=1000).estimate().delta_star for seed in range(16)]
    # Mehler's expansion puts the knee at 0.48 s. A single run is off by about 20%.
    assert stats.gmean(knees) == pytest.approx(0.48, rel=0.17)


@pytest.mark.parametrize("seed", range(3))
def test_r_star_is_lower_for_a_density_with_a_kink(seed):
    normal = ornstein_uhlenbeck(200_000, STEP, seed=seed)
    kinked = stats.laplace.ppf(stats.norm.cdf(normal))
    assert fitted(kinked).estimate().r_star < fitted(normal).estimate().r_star


def test_a_resonant_lane_is_passed_over():
    """Two hums that only a lane can tell apart: one is in step with the cadence of the other."""
    slow = ornstein_uhlenbeck(TIMES.size, STEP, seed=2)

    def humming(period):
        phases = TIMES / period + 0.002 * rng(0).normal(size=TIMES.size).cumsum()
        return fitted(slow + np.sin(2 * np.pi * phases), n=1000).estimate()

    apart = humming(0.2317)
    resonant = humming(apart.delta_star / 3)
    assert resonant.correlation_time == pytest.approx(apart.correlation_time, rel=0.05)
    assert dict(resonant.inflation)[apart.delta_star] > 4
    assert resonant.adaptive.cadence == resonant.delta_star
    assert resonant.delta_star != apart.delta_star
    assert dict(resonant.inflation)[resonant.delta_star] < 2.1


def test_the_correlation_time_converges_beyond_what_the_blocks_can_tell():
    """The blocks alone leave a standard deviation of 0.15."""
    paths = (ornstein_uhlenbeck(3_000_000, STEP, seed=seed) for seed in range(12))
    estimates = [fitted(path, n=1000).estimate() for path in paths]
    assert np.log([estimate.correlation_time for estimate in estimates]).std() < 0.07
    assert np.ptp(np.log2([estimate.delta_star for estimate in estimates])) < 0.26


def test_short_stretches_do_not_hide_a_slow_part():
    fast, slow = (ornstein_uhlenbeck(400_000, step, seed=1 + (step < 0.1)) for step in (0.5, 5e-4))
    alone, both = (fitted(x, n=1000).estimate() for x in (fast, fast + 0.3 * slow))
    # The level makes up about half of C₀, and the slow part has a twelfth of its variance.
    assert 15 < both.correlation_time / alone.correlation_time < 100


def test_the_knots_own_ripple_never_passes_for_detail():
    """A budget of 10⁹, from evenly spread readings, stands for a record of that length."""
    values = stats.norm.ppf((np.arange(1_000_000) * (math.sqrt(5) - 1) / 2 + 0.5) % 1)
    rng(2).shuffle(values[:2000])
    few, many = (fitted(values, n=n).estimate().adaptive.bandwidth for n in (10**4, 10**9))
    # At order 6 the best bandwidth shrinks as n^(-1/13).
    assert many / few == pytest.approx(1e5 ** (-1 / 13), rel=0.2)


@pytest.mark.parametrize("shape", [lambda x: x, np.sinh, np.round, lambda x: x + 1e6 * (x > 1)])
def test_the_adaptive_curve_is_the_selected_pairs_and_holds_the_mass(shape):
    cell = fitted(shape(wong(50_000, STEP, seed=1))).estimate().adaptive
    x, pdf = cell.curve()
    assert pdf == pytest.approx(cell.pdf(x), abs=1e-9)
    assert np.trapezoid(pdf, x) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("noise", "size"), [(0.05, 10_000), (0.2, 100_000), (0.5, 100_000)])
def test_a_cycle_is_named_and_sampled_out_of_step(noise, size):
    values = np.sin(2 * np.pi * TIMES / 7.3) + noise * rng(0).normal(size=TIMES.size)
    estimate = fitted(values[:size]).estimate()
    assert estimate.cycle == pytest.approx(7.3, rel=0.01)
    assert "cycle with a period of about 7.3 s" in estimate.reason
    assert estimate.status == Status.READY
    assert 20 * STEP < estimate.delta_star < 7.3 / 3
    phases = np.sort(estimate.delta_star * np.arange(100) / 7.3 % 1)
    assert np.diff(phases, append=phases[0] + 1).max() < 0.07


@pytest.mark.parametrize("period", [0.14, 2.0, 170.0])
def test_a_cycle_of_any_length_shows_through_faults_and_drift(period):
    values = 1e6 + (TIMES % period < 0.3 * period) + 0.1 * TIMES / 2000
    values[rng(0).integers(TIMES.size, size=50)] = -9999
    assert fitted(values).estimate().cycle == pytest.approx(period, rel=0.03)


@pytest.mark.parametrize("burst", [1500, 6000])
def test_a_cycle_is_found_after_a_backlog_that_was_stamped_on_arrival(burst):
    times = np.concatenate((1e-5 * np.arange(burst), 1 + np.arange(100_000)))
    values = np.sin(2 * np.pi * times / 60.3) + 0.3 * rng(0).normal(size=times.size)
    assert fitted(values, times).estimate().cycle == pytest.approx(60.3, rel=0.01)


def test_no_cycle_is_found_where_there_is_none():
    for seed in range(5):
        smooth, steps = wong(20_000, STEP, seed=seed), rng(seed).normal(size=20_000)
        for values in (smooth, smooth > 1, steps, steps.cumsum(), steps > 2.5):
            assert fitted(values).estimate().cycle is None


def test_a_window_forgets_a_cycle():
    values = np.where(TIMES < 1000, np.sin(TIMES), 0) + 0.1 * rng(0).normal(size=TIMES.size)
    assert fitted(values[:50_000], window=200).estimate().cycle == pytest.approx(6.28, rel=0.01)
    assert fitted(values, window=200).estimate().cycle is None


@pytest.mark.parametrize(("before", "after"), [(None, 35_000), (20_000, 60_000), (20_000, None)])
def test_the_selected_pair_stays_whole_when_the_window_changes(before, after):
    values, times = ornstein_uhlenbeck(75_000, 0.05, seed=1), np.arange(75_000)
    kde = fitted(values[:30_000], times[:30_000], window=before)
    knee, xs = kde.estimate().delta_star, np.linspace(-6, 6, 1201)
    kde = kde.with_settings_of(StreamKDE(window=after))
    for rows in np.split(times[30_000:], 3):
        kde.update_many(values[rows], rows)
        estimate = kde.estimate()
        assert estimate.adaptive.pdf(xs).sum() * 0.01 == pytest.approx(1, abs=0.005)
        assert estimate.status == Status.READY
        # Each is from a thousand correlation times, and so is good to about one rung.
        assert abs(4 * math.log2(estimate.delta_star / knee)) < 2.1


def test_the_adaptive_estimate_of_a_switch_keeps_its_two_states_apart():
    cell = fitted(1.0 * (wong(50_000, STEP, seed=1) > 0)).estimate().adaptive
    assert cell.bandwidth <= 1.001


def test_a_record_that_is_short_beside_its_changes_needs_no_lanes_for_its_pairs():
    slow, quick = (fitted(wong(15_000, step, seed=1)) for step in (STEP / 20, 5 * STEP))
    assert not any(cell.inferred for cell in slow.estimate().cells.values())
    assert len(slow.to_bytes()) < len(quick.to_bytes()) - 30_000

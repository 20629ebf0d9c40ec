import lzma

import numpy as np
import pytest
from msgspec.structs import replace
from support import SAVED
from support.paced import room

from stream_kde import StreamKDE
from stream_kde.plans.advice import Plan
from stream_kde.plans.hold_errors import Holding, loss_at
from stream_kde.plans.thinning import held_in, try_plan
from stream_kde.settings import Settings
from stream_kde.simulators import ornstein_uhlenbeck

HOUR, DAY = 3_600, 86_400
OU = ornstein_uhlenbeck(200_000, 0.02, seed=1)
NOISE = np.random.default_rng(1).standard_normal(OU.size)
WALK = NOISE.cumsum()


def fed(values, step=1.0, start=0.0, **settings):
    kde = StreamKDE(**settings)
    kde.update_many(values, start + step * np.arange(len(values)))
    return kde


def advised(values, step=1.0, **settings):
    return fed(values, step, **settings).estimate().advice


def held(values, stride):
    return values[::stride].repeat(stride)[: values.size]


def share_held(advice, values, step, slower=1.0):
    plan = Plan(question="period", reason="", duration=advice.period, error=advice.error)
    plan = replace(plan, interval=slower * advice.interval)
    return try_plan(plan, values, step * np.arange(len(values))).held


@pytest.mark.parametrize(
    ("step", "seconds", "period"),
    [
        (1e-4, 0.31, 0.1),
        (1, 1_790, 60),
        (1, 1_810, 600),
        (60, 0.9 * DAY, HOUR),
        (60, 100 * DAY, DAY),
        (HOUR, 20 * DAY, DAY),
        (HOUR, 400 * DAY, 7 * DAY),
        (4 * HOUR, 400 * DAY, 30 * DAY),
    ],
)
def test_the_period_is_the_longest_that_the_record_holds_three_times(step, seconds, period):
    advice = advised(WALK[: int(seconds / step)], step)
    assert (advice.period, advice.settled) == (period, True)
    may_grow = period < DAY and advice.limit != "delta_star"
    assert advice.remaining == (pytest.approx(DAY - seconds, abs=step) if may_grow else None)


def test_from_the_first_whole_day_the_advice_is_daily_and_has_no_cliff():
    _, fields = room(5, 10)
    days = 1.01, 2, 2.9, 3.1, 5
    advice = [advised(fields["temperature"][: int(each * 8_640)], 10) for each in days]
    assert {each.period for each in advice} == {DAY}
    assert max(each.interval for each in advice) < 2 * min(each.interval for each in advice)
    assert [(each.settled, each.tried) for each in advice] == [
        *((False, 0), (False, 1), (False, 1), (True, 2), (True, 4))
    ]
    remaining = [(each.remaining or 0) / DAY for each in advice]
    assert remaining == pytest.approx([1.99, 1, 0.1, 0, 0], abs=0.002)
    assert "Record for another 24 h to settle it" in advice[1].reason


def test_days_of_standing_still_do_not_settle_a_machine_s_advice():
    values = np.concatenate((OU[:1_000], np.zeros(5_000), OU[1_000:1_300]))
    advice = advised(values, 60)
    assert (advice.kind, advice.settled) == ("varying", False)
    assert advised(20.0 + (np.arange(6_000) > 100), 60).settled  # a setpoint


def test_the_advice_keeps_a_day_s_total():
    # A kettle is on for a fiftieth of the time, which the distribution alone would let go unseen.
    boiling = np.convolve(np.random.default_rng(3).random(86_400) < 0.001, np.ones(20), "same")
    power = 2_000.0 * boiling.clip(max=1)
    stride = int(advised(power, 10).interval / 10)
    true, thinned = (x.reshape(10, -1).sum(axis=1) for x in (power, held(power, stride)))
    assert np.mean(np.abs(thinned / true - 1) <= 0.05) >= 0.9
    assert advised(power - 1_000, 10).interval > 50 * stride


def test_an_outage_is_no_loss_from_thinning():
    for step, error in (60, 0.05), (0.01, 0.3):  # the second is slowed by more than a batch
        times = step * np.arange(43_200.0)
        period, missing = times[-1] / 8, (times > times[20_100]) & (times < times[30_000])
        whole, broken = (StreamKDE(period=period, error=error) for _ in range(2))
        whole.update_many(times, times)
        broken.update_many(times[~missing], times[~missing])
        worst = [kde.estimate().advice.loss.worst for kde in (whole, broken)]
        assert worst[1] == pytest.approx(worst[0], rel=0.1)


def test_no_saving_is_claimed_where_a_timer_would_send_more():
    times = np.add.outer(43_200.0 * np.arange(40), np.arange(3_000)).ravel()
    values = np.add.outer(NOISE[:40] * 1_000, WALK[:3_000]).ravel()
    unknown, off = StreamKDE(period=1_000), StreamKDE(period=1_000, max_hold=60)
    for kde in unknown, off:
        kde.update_many(values, times)
    assert 1.5 < off.estimate().advice.saving < times[-1] / times.size
    advice = unknown.estimate().advice
    assert (advice.saving, "max_hold" in advice.reason) == (1, True)


@pytest.mark.parametrize("step", [0.05, 1, 60, 300])
def test_advice_on_a_drifting_signal_holds_later_and_is_not_timid(step):
    size = min(50_000, int(30 * DAY / step))
    signal = WALK + 3 * NOISE[::-1]
    advice = advised(signal[:size], step)
    assert (advice.settled, advice.limit) == (True, "period")
    assert share_held(advice, signal[size:], step) >= 0.88 > share_held(advice, signal, step, 3)
    assert advice.saving == advice.readings / advice.kept
    assert advice.saving == pytest.approx(advice.interval / step, rel=0.01)


def test_delta_star_binds_unless_the_user_has_set_a_period():
    estimate = fed(ornstein_uhlenbeck(1_000_000, 0.02, seed=2), 0.02).estimate()
    advice = estimate.advice
    assert (advice.interval, advice.limit) == (estimate.delta_star, "delta_star")
    assert advised(OU, 0.02, period=1_000, error=0.2).interval > 5 * estimate.delta_star


def test_independent_readings_are_all_kept():
    advice = advised(NOISE)
    assert (advice.interval, advice.saving, advice.limit) == (pytest.approx(1), 1, "spacing")
    assert (advice.settled, advice.loss, advice.tried) == (True, None, 0)


@pytest.mark.parametrize("size", [0, 1, 2, 5, 60])
def test_a_young_stream_says_why_it_is_not_settled(size):
    advice = advised(WALK[:size])
    assert (advice.settled, advice.readings, advice.interval is None) == (False, size, size < 2)
    assert advice.reason


def test_readings_with_no_times_of_their_own_get_no_interval():
    assert advised(WALK[:500], step=0).interval is None


def test_advice_that_keeps_missing_is_not_settled():
    # Each day is more of a noise and less of a slope than all before it.
    steady = np.arange(6.01 * 8_640)
    noise = np.array([0, 0, 150, 600, 3_000, 50_000, 0]).repeat(8_640)[: steady.size]
    worsening = steady + noise * NOISE[: steady.size]
    good, poor = (advised(values, 10, period=DAY) for values in (steady, worsening))
    assert (good.tried, good.held, good.settled) == (5, 5, True)
    assert (poor.tried, poor.held <= 3, poor.settled) == (5, True, False)


def test_following_the_advice_does_not_bring_advice_to_go_slower_still():
    signal = WALK + 20 * NOISE[::-1]
    kde = fed(signal[:20_000], period=5_000)
    first = kde.estimate().advice
    times = np.arange(20_000, 140_000, first.interval)
    kde.update_many(signal[times.astype(int)], times)
    assert kde.estimate().advice.interval == pytest.approx(first.interval, rel=0.25)


def test_a_sensor_that_was_slowed_by_hand_has_only_the_rest_to_spare():
    def after(slowed):
        kde, times = fed(WALK[:100_000], period=5_000), np.arange(100_000, 120_000, slowed)
        kde.update_many(WALK[times.astype(int)], times)
        return kde.estimate().advice

    first = advised(WALK[:100_000], period=5_000)
    assert (first.saving > 10, after(first.interval / 3).saving) == (True, pytest.approx(3, 0.2))
    slowed = after(first.interval)
    assert (slowed.saving, slowed.limit, first.saved) == (1, "spacing", None)
    assert slowed.saved == pytest.approx(first.saving, rel=0.01)


@pytest.mark.parametrize(
    ("step", "readings", "present"), [(4, 100, 4), (0.2, 100, 1), (0.2, 30_000, 0.2)]
)
def test_a_saving_is_against_the_present_rate_and_not_a_burst(step, readings, present):
    kde, times = fed(WALK[:50_000], period=5_000), 50_000 + step * np.arange(readings)
    kde.update_many(np.interp(times, np.arange(WALK.size), WALK), times)
    estimate = kde.estimate()
    assert estimate.spacing == pytest.approx(step)
    assert estimate.advice.present_spacing == pytest.approx(present, rel=0.01)
    assert estimate.advice.saving == pytest.approx(estimate.advice.interval / present, rel=0.01)


def test_the_loss_is_that_of_really_holding_readings():
    values = OU.copy()
    values[150_001] = 40
    advice = advised(values, 0.02)
    stride = round(advice.saving)
    errors = np.abs(values - held(values, stride))
    assert advice.loss.typical == pytest.approx(errors.mean(), rel=0.15)
    assert advice.loss.worst == pytest.approx(errors.max(), rel=0.1)
    kept = np.median([values[start::stride].max() for start in range(stride)])
    assert (advice.loss.peak, advice.loss.peak_kept) == (40, pytest.approx(kept, rel=0.15))


USE = np.maximum(OU[:20_000], 0)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (USE.cumsum().round(1), "counter"),
        (USE.reshape(20, -1).cumsum(axis=1).ravel(), "counter"),
        (np.arange(20_000) % 256, "counter"),
        (np.arange(20_000) + NOISE[:20_000], "varying"),
        (np.arange(20_000) - 1e6, "varying"),
        (np.arange(20_000) - 5.0 * (np.arange(20_000) % 4_000 == 9), "counter"),
        (np.arange(20_000) // 700, "varying"),
        (np.arange(20_000) % 3, "varying"),
        (np.append(OU[:5_000], np.full(20, 1.0)), "varying"),
        (np.append(OU[:200].repeat(25), np.full(100, 1.0)), "varying"),
        (np.full(500, 21.5), "constant"),
        (np.append(OU[:5_000], np.full(300, 1.0)), "stuck"),
        (np.append(USE, np.zeros(300)), "varying"),
    ],
)
def test_counters_constants_and_stuck_sensors_are_named(values, kind):
    advice = advised(values, 4)
    assert (advice.kind, advice.settled) == (kind, kind != "stuck")
    assert advice.still == (pytest.approx(1_200) if kind == "stuck" else None)
    assert (advice.interval is None) == (kind == "constant")


def test_a_counter_s_rate_is_estimated_across_resets_and_uneven_times():
    busy = np.arange(6_000) // 100 % 2 == 1
    # It reports ten times as often while it counts at 5 a second as at 1.
    holds, rates = np.where(busy, 6.0, 60.0), np.where(busy, 5.0, 1.0)
    times, counts = (np.append(0, each.cumsum()) for each in (holds, holds * rates))
    kde = StreamKDE(counter=True, max_hold=100)
    kde.update_many(counts % 50_000, times)
    estimate = kde.estimate()
    assert estimate.cdf([0.5, 3, 5.5]) == pytest.approx([0, 10 / 11, 1], abs=0.005)
    assert estimate.advice.kind == "varying"


@pytest.mark.parametrize("cycle", [200, 600])
def test_advice_on_a_counter_allows_for_slower_readings_averaging_its_rate(cycle):
    rates = 5.0 * ((np.arange(WALK.size) / cycle + WALK / 100) % 1 < 0.3)
    counts = np.append(0, rates.cumsum())
    estimate = fed(counts, counter=True, period=20_000).estimate()
    slower = np.diff(counts[:: round(estimate.advice.interval)])
    assert 0.015 < np.mean(rates == 0) - np.mean(slower == 0) < 0.05
    sampled = fed(rates, period=20_000).estimate().period_plan
    plans, times = (estimate.period_plan, sampled), np.arange(counts.size)
    own, other = (try_plan(plan, counts, times, estimate.settings).held for plan in plans)
    assert own >= 0.9 > other


@pytest.mark.parametrize(
    "settings", [{}, {"period": 100}, {"window": 50_000}, {"counter": True}], ids=str
)
def test_chunking_snapshots_and_saving_change_nothing(settings):
    values = np.abs(WALK).cumsum() if "counter" in settings else WALK
    times = np.random.default_rng(2).uniform(5, 30, values.size).cumsum()
    kde, whole = StreamKDE(**settings), StreamKDE(**settings)
    whole.update_many(values, times)
    for part in np.split(np.arange(values.size), np.geomspace(1, 190_000, 25).astype(int)):
        kde.update_many(values[part], times[part])
        assert kde.estimate().advice.reason
        kde = StreamKDE.from_bytes(kde.to_bytes())
    assert kde.to_bytes() == whole.to_bytes()


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e12)])
def test_units_do_not_matter(scale, shift):
    plain, other = (advised(x, period=600) for x in (WALK, shift + scale * WALK))
    assert other.interval == plain.interval


def test_a_long_record_is_judged_on_periods_from_all_of_it():
    values = np.append(OU[:50_000], np.arange(150_000.0))
    rough, smooth = (advised(part, period=500) for part in (values[:50_000], values[50_000:]))
    assert advised(values, period=500).interval < 2 * rough.interval < smooth.interval
    assert advised(values, period=500, window=10_000).interval == smooth.interval


def test_a_wider_window_brings_longer_periods():
    kde = fed(WALK[:5_000], window=6_000).with_settings_of(StreamKDE(window="1d"))
    kde.update_many(WALK[5_000:20_000], np.arange(5_000.0, 20_000))
    assert kde.estimate().advice.period == HOUR


def test_a_short_window_on_a_long_record_still_has_a_loss():
    advice = advised(OU, 0.02, window=100, error=0.3)
    assert 0 < advice.loss.typical < advice.loss.worst


def test_merged_estimators_pool_their_periods():
    first, second = (fed(WALK[:5_000], start=start, period=2_000) for start in (0, 1e5))
    merged = (first + second).estimate().advice
    assert (first.estimate().advice.settled, merged.settled) == (False, True)
    assert merged.readings == 10_000
    assert (fed(WALK) + fed(WALK[:5_000], start=1e6)).estimate().advice.period == DAY


def test_a_period_plan_of_state_version_1_carries_on():
    old = StreamKDE.from_bytes(lzma.decompress((SAVED / "full-1.xz").read_bytes()))
    steps = np.arange(12_000.0)
    values = np.sin(steps / 11) + np.sin(steps / 37.7) + np.sin(steps**2) / 4
    for size, tried in ((6_000, 1), (12_000, 7)):
        old.update_many(values[old.readings : size], steps[old.readings : size])
        advice, fresh = old.estimate().advice, advised(values[:size], period=1_000)
        assert advice.interval == pytest.approx(fresh.interval, rel=0.2)
        assert (advice.settled, advice.tried) == (True, pytest.approx(tried, abs=1))


def test_advice_to_keep_the_rate_says_when_a_longer_record_may_allow_more():
    kde = StreamKDE()
    kde.update_many(ornstein_uhlenbeck(1_200, 0.05, seed=1), 60.0 * np.arange(1_200))
    estimate = kde.estimate()
    assert (estimate.advice.limit, estimate.advice.period) == ("spacing", 3_600)
    assert "Record for another 4 h" in repr(estimate)


def test_the_evidence_of_state_version_2_carries_on():
    old = StreamKDE.from_bytes(lzma.decompress((SAVED / "full-2.xz").read_bytes()))
    steps = np.arange(12_000.0)
    values = np.sin(steps / 11) + np.sin(steps / 37.7) + np.sin(steps**2) / 4
    old.update_many(values[old.readings :], steps[old.readings :])
    advice, fresh = old.estimate().advice, advised(values, period=1_000)
    assert (advice.interval, advice.tried) == (fresh.interval, fresh.tried)
    assert advice.loss.typical == pytest.approx(fresh.loss.typical, rel=0.05)


def test_the_kept_peak_is_a_reading_even_if_the_interval_spans_more_than_the_window():
    holding = Holding.new(0.0)
    for held in held_in(OU[:20_000], np.arange(20_000), Settings()):
        holding.absorb(held, window=2_000)
    for saving in 1.5 * 2.0 ** np.arange(18):
        loss = loss_at(holding.total[0], saving)
        assert OU.min() <= loss.peak_kept <= loss.peak

"""Rests are told from outages, and an answer that hangs on the difference is not settled."""

import lzma

import numpy as np
import pytest
from support import SAVED, silences
from support.fitting import fitted

from stream_kde import StreamKDE
from stream_kde.clock.rows import UNHEARD
from stream_kde.clock.timeline import Timeline
from stream_kde.simulators import ornstein_uhlenbeck

rng = np.random.default_rng
DAY = silences.DAY


def weighed(values, times, cuts=()):
    """The timeline, and each row's first value, stamp, hold and whether an outage followed."""
    timeline, values = Timeline.new(), values.reshape(times.size, -1)
    parts = zip(np.split(values, cuts), np.split(times, cuts), strict=True)
    found = [timeline.push(x, t) for x, t in parts if t.size] + [timeline.finish()]
    columns = [
        (h.values[:, 0], h.stamps, np.diff(h.clocks), np.isin(np.arange(h.times.size), h.outages))
        for h in filter(None, found)
    ]
    return timeline, np.hstack(columns)


@pytest.mark.parametrize("name", silences.SENSORS)
def test_each_kind_of_sensor_is_weighed_rightly_or_in_doubt(name):
    doubted = wrong = 0
    for seed in range(40):
        values, times, holds = silences.SENSORS[name](rng(seed))
        timeline, (_, _, found, _) = weighed(values, times)
        doubt = timeline.doubt(-np.inf).share(found.sum())
        wrong += not doubt and found.sum() != pytest.approx(holds.sum(), rel=0.1)
        doubted += doubt > 0
    assert wrong == 0
    assert doubted <= 8


def test_a_scale_that_settles_holds_its_load():
    values, times, holds = silences.scale(rng(1), days=60)
    estimate = fitted(values, times).estimate()
    assert estimate.cdf(400) == pytest.approx(np.average(values <= 400, 0, holds), abs=0.01)
    assert estimate.doubtful == 0
    assert estimate.spacing > 100  # not the pace of its last burst


def test_a_logger_that_wakes_at_the_value_where_it_slept_was_out():
    times = np.arange(0.0, 30 * DAY, 60)
    times = times[abs(times % DAY - DAY / 2) < DAY / 4]
    values = rng(0).normal(20 - 5 * np.cos(2 * np.pi * times / DAY), 0.1)
    estimate = fitted(values, times).estimate()
    assert (estimate.observed, estimate.doubtful) == (pytest.approx(60 * times.size), 0)


@pytest.mark.parametrize("name", ["plug", "tank", "scale"])
def test_neither_the_order_of_the_axes_nor_the_chunking_matters(name):
    values, times, holds = silences.SENSORS[name](rng(3))
    both = np.column_stack((values, rng(0).normal(230, 1, values.size)))
    _, first = weighed(both, times)
    _, second = weighed(both[:, ::-1], times)
    np.testing.assert_array_equal(first[1:], second[1:])
    assert first[2].sum() == pytest.approx(holds.sum(), rel=0.02)
    _, cut = weighed(both, times, np.sort(rng(0).integers(times.size, size=20)))
    np.testing.assert_array_equal(first, cut)


def test_a_gateway_is_known_by_all_its_axes():
    index = np.arange(20_000)
    times, smooth = index // 50 + index % 50 * 1e-5, ornstein_uhlenbeck(index.size, 0.02, seed=1)
    for other, seconds in (smooth[::-1], 400), (rng(0).normal(size=400).repeat(50), 0.2):
        for both in (smooth, other), (other, smooth):
            holds = weighed(np.column_stack(both), times)[1][2]
            assert holds.sum() == pytest.approx(seconds, rel=0.05)


def idle_plug(cycles=100):
    """It rests for up to 40 minutes, and once for six hours, which may have been an outage."""
    values, holds = rng(0).normal(130, 3, (cycles, 60)), np.full((cycles, 60), 5.0)
    values[:, -1], holds[:, -1] = 0, rng(1).uniform(300, 2400, cycles)
    holds[70, -1] = 22_000
    return values.ravel(), holds.cumsum() - holds.ravel()


def test_an_answer_that_hangs_on_a_doubtful_silence_is_not_settled_until_max_hold_is_set():
    unsure = fitted(*idle_plug()).estimate()
    assert unsure.doubtful > 0.1
    assert (unsure.status, unsure.advice.settled) == ("learning", False)
    for text in unsure.reason, unsure.advice.reason, unsure.period_plan.reason, repr(unsure):
        assert "max_hold" in text
    for max_hold in 3600, DAY:
        sure = fitted(*idle_plug(), max_hold=max_hold).estimate()
        assert sure.doubtful == 0
        assert "max_hold" not in sure.reason + sure.advice.reason


def test_doubt_survives_a_merge_and_a_restart_and_leaves_with_the_window():
    values, times = idle_plug()
    whole = fitted(values, times)
    joined = fitted(values[:4800], times[:4800]) + fitted(values[4800:], times[4800:])
    for kde in joined, StreamKDE.from_bytes(whole.to_bytes()):
        assert kde.estimate().doubtful == pytest.approx(whole.estimate().doubtful, abs=0.02)
    assert fitted(values, times, window=20_000).estimate().doubtful == 0


def test_doubt_outlasts_the_silences_that_are_remembered():
    timeline, _ = weighed(*idle_plug(cycles=1000))
    assert 22_000 not in timeline.judge.silences
    assert timeline.doubt(-np.inf) == (22_000, 22_000)


def test_a_plug_that_was_known_to_rest_in_an_older_state_still_is():
    values, times = idle_plug()
    for version in 1, 2:
        kde = StreamKDE.from_bytes(lzma.decompress((SAVED / f"plug-{version}.xz").read_bytes()))
        before = kde.estimate()
        # A rest of the usual length counts, and one a hundred times as long does not.
        later = times[4000:4200] + 100_000 * (np.arange(4000, 4200) >= 4140)
        kde.update_many(values[4000:4200], later)
        added = kde.estimate().excluded - before.excluded
        assert added == pytest.approx(100_000 + times[4140] - times[4139], abs=10)


def test_a_scales_first_days_are_in_doubt():
    for days in 2, 3:
        assert fitted(*silences.scale(rng(1), days)[:2]).estimate().doubtful > 0.5


@pytest.mark.parametrize(("jitter", "in_doubt"), [(0.5, True), (0.01, False)])
def test_rare_bursts_that_show_no_sign_are_in_doubt_unless_they_are_on_a_timer(jitter, in_doubt):
    values = rng(0).normal(rng(1).uniform(100, 800, 60).repeat(20), 0.3)
    holds = np.ones(values.size)
    holds[19::20] = 30_000 * rng(2).uniform(1 - jitter, 1 + jitter, 60)
    estimate = fitted(values, holds.cumsum() - holds).estimate()
    assert (estimate.observed, estimate.doubtful > 0) == (pytest.approx(values.size), in_doubt)


def test_a_logger_that_sleeps_while_a_pump_is_off_was_out():
    times = np.arange(0.0, 30 * DAY, 60)
    times = times[abs(times % DAY - DAY / 2) < DAY / 4]
    running = times % DAY < DAY * rng(0).uniform(0.5, 0.65, 30).repeat(times.size // 30)
    assert fitted(100.0 * running, times).estimate().observed == pytest.approx(60 * times.size)


def test_a_counters_rate_is_zero_through_the_rests_that_are_given_back():
    holds = np.ones((6, 1500))
    holds[:, [300, 600, 900]], holds[:, -1] = 100, rng(0).uniform(20_000, 40_000, 6)
    times = holds.cumsum() - holds.ravel()
    estimate = fitted(np.arange(holds.size) * 1.0, times, counter=True).estimate()
    assert estimate.excluded == 0
    assert estimate.share(0, 0.001) == pytest.approx(holds[:-1, -1].sum() / times[-1], abs=0.01)


def test_a_load_that_lingers_at_zero_and_starts_softly_rests_from_the_first():
    values = np.r_[rng(0).normal(130, 3, 900), np.zeros(5), 0, 1, 3, 10, 30, 90, 130]
    holds = np.where(np.arange(values.size) == 904, 600.0, 1)
    assert weighed(values, holds.cumsum() - holds)[1][2].sum() == pytest.approx(holds.sum())


def test_a_deadband_is_remembered_through_a_batch_too_short_to_show_it():
    values, holds = 10 + abs(np.arange(1040.0) % 200 - 100), np.ones(1040)
    holds[30::37] = 500
    assert weighed(values, holds.cumsum() - holds)[1][2].sum() == pytest.approx(holds.sum())


def test_a_fault_code_that_is_repeated_before_each_outage_has_not_settled():
    values, holds = 20 + ornstein_uhlenbeck(9000, 0.02, seed=1).reshape(10, -1), np.ones((10, 900))
    values[:, 500:505], holds[:, 504] = -127, 5000
    found = weighed(values.ravel(), holds.cumsum() - holds.ravel())[1][2]
    assert found.sum() == pytest.approx(9000)


@pytest.mark.parametrize("deadband", [True, False])
def test_a_sensor_with_a_deadband_has_shorter_silences_judged(deadband):
    steps = rng(0).choice([-1.0, 1], 1000) if deadband else rng(0).normal(size=1000)
    holds = rng(1).choice([1.0, 2, 4], 1000, p=[0.8, 0.15, 0.05])
    holds[0], holds[500], steps[501] = 1, 17, 6
    assert weighed(100 + steps.cumsum(), holds.cumsum() - holds)[1][3][500] == deadband


@pytest.mark.parametrize("sender", ["poisson", "lossy", "lossy in bursts", "lognormal"])
def test_an_irregular_sender_hardly_ever_has_an_outage(sender):
    with_outage = 0
    for random in map(rng, range(40)):
        holds = {
            "poisson": random.exponential(1, 5000),
            "lossy": random.geometric(0.4, 5000),
            "lossy in bursts": 1 + (random.random(5000) < 0.05) * random.geometric(0.3, 5000),
            "lognormal": random.lognormal(0, 1, 5000),
        }[sender]
        with_outage += weighed(random.normal(size=5000), 10.0 * holds.cumsum())[1][3].any()
    assert with_outage <= 4


def test_a_restart_of_ours_does_not_cut_a_usual_rest_short():
    values, times = (column[:4000] for column in idle_plug())
    kde = fitted(values[:3600], times[:3600])
    kde._mark(UNHEARD, times[3599] + 10)
    kde.update_many(values[3600:], times[3600:])
    assert kde.estimate().excluded == 0

import numpy as np
import pytest

from stream_kde.changes.events import Anomaly, Change, Limit, Stuck, kind_of
from stream_kde.changes.incidents import Incidents
from stream_kde.history.calendar import DAY, HOUR, WEEK
from stream_kde.settings import Settings
from stream_kde.simulators import ornstein_uhlenbeck
from stream_kde.state import decode, encode


def watcher(spec=None, threshold=0.999, **settings):
    incidents = Incidents.new()
    incidents.configure(Settings(**settings), spec, threshold, 300.0)
    return incidents


def events(values, step=60.0, times=None, **keys):
    times = step * np.arange(len(values)) if times is None else times
    return watcher(**keys).update_many(np.array(values, float), np.array(times, float))


def raised(*arguments, **keys):
    return [event for event in events(*arguments, **keys) if event.active]


def story(*arguments, **keys):
    return [(kind_of(event), event.active) for event in events(*arguments, **keys)]


def for_a_model(values):
    found = Incidents.new(timed=False).update_many(values, np.arange(float(values.size)))
    return [event for event in found if event.active]


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def days(count):
    return np.arange(0, count, 60 / DAY)


@pytest.mark.parametrize("seed", range(3))
def test_a_model_hears_of_each_of_four_shifts_once_soon_and_with_its_size(seed):
    levels = np.array([0, 1.5, 3, 1.5, 0])
    found = for_a_model(ornstein_uhlenbeck(50_000, 0.1, seed) + levels.repeat(10_000))
    assert [each.kind for each in found] == ["level"] * 4
    for each, began, shift in zip(found, 10_000 * np.arange(1, 5), np.diff(levels), strict=True):
        assert began < each.noticed < began + 1_000
        assert each.time == pytest.approx(began, abs=300)
        assert each.shift == pytest.approx(shift, abs=1.1)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("spread", lambda z: 2.2 * z),
        ("spread", lambda z: 0.2 * z),
        ("shape", lambda z: np.sign(z) * 0.85 + 0.1 * z[::-1]),
    ],
)
def test_spread_and_shape(kind, change):
    z = noise(4_000)
    (found,) = raised(np.append(z[:2_000], change(z[2_000:])), step=10)
    assert (found.kind, found.severity) == (kind, "info")


@pytest.mark.parametrize("white", [0, 0.5])
def test_a_steady_signal_gives_a_model_under_one_in_10_000_correlation_times(white):
    assert len(for_a_model(ornstein_uhlenbeck(500_000, 0.1, 5) + white * noise(500_000))) < 5


def test_200_steady_sensors_raise_two_alerts_at_most_in_a_week():
    random, time, count = np.random.default_rng(0), days(7), 0
    for number in range(200):
        values = ornstein_uhlenbeck(time.size, 10 ** random.uniform(-2.3, 0.5), random)
        values += number % 2 * 4 * np.sin(2 * np.pi * (time + random.random()))
        count += len(raised(values if number % 3 else (2 * values).round()))
    assert count <= 2


def test_200_skewed_sensors_raise_hardly_more_but_a_lasting_tripling_is_told():
    random, time, count = np.random.default_rng(1), days(7), 0
    for _ in range(200):
        values = np.exp(ornstein_uhlenbeck(time.size, 10 ** random.uniform(-2.3, -1), random) / 2)
        count += len(raised(values))
    assert count <= 5
    values = np.exp(ornstein_uhlenbeck(time.size, 0.05, random) / 2) * (1 + 2 * (time > 5))
    assert any(isinstance(x, Change) and 5 < x.noticed / DAY < 6 for x in raised(values))


def test_a_random_walk_raises_under_one_alert_in_four_weeks():
    walks = (noise(8 * 1_008, seed).cumsum() for seed in range(20))
    assert sum(len(raised(walk, step=600)) for walk in walks) < 20 * 2


def test_a_steady_signal_s_spread_and_shape_hardly_ever_change():
    streams = (ornstein_uhlenbeck(10_000, 0.3, seed) for seed in range(300))
    assert sum(each.kind != "level" for values in streams for each in for_a_model(values)) <= 2


def test_a_steady_signal_s_step_is_told_within_a_minute_or_two():
    (change,) = raised(noise(4_000) + np.repeat([0, 3], 2_000), step=1)
    assert (change.noticed < 2_100, change.severity) == (True, "info")  # since the series is young
    assert (change.before, change.after) == pytest.approx((0, 3), abs=0.5)


@pytest.mark.parametrize(
    "cycle",
    [
        lambda day: np.sin(2 * np.pi * day),
        lambda day: np.sin(2 * np.pi * day) + day / 3,
        lambda day: 1.0 * (day % 1 < 0.4),
    ],
)
@pytest.mark.parametrize("began", [3.6, 20.2])
def test_a_step_on_a_cycle_is_told_within_a_day_from_the_fourth_day(cycle, began):
    time = days(began + 5)
    values = cycle(time) + 0.1 * noise(time.size)
    values[time > began] += (step := 3.5 * values[time <= began].std())
    (change,) = (x for x in raised(values) if isinstance(x, Change) and x.noticed > 3 * DAY)
    assert began < change.noticed / DAY < began + 1
    assert change.shift == pytest.approx(step, rel=0.4)


def test_a_ramp_over_a_day_is_told():
    time = days(20)
    values = np.sin(2 * np.pi * time) + 0.1 * noise(time.size) + 3 * np.clip(time - 15, 0, 1)
    assert 15 < raised(values)[0].noticed / DAY < 16.5


@pytest.mark.parametrize(("size", "severity"), [(1.3, "info"), (4, "warning")])
def test_a_change_s_severity_goes_by_its_size(size, severity):
    (change,) = raised(noise(9_000) + np.repeat([0, size], [8_000, 1_000]))
    assert change.severity == severity


def test_a_change_too_small_to_matter_is_not_told():
    assert raised(noise(200_000) + np.repeat([0, 0.3], 100_000), step=1) == []


def test_a_step_that_is_small_beside_the_drift_is_not_told():
    time = days(30)
    assert raised(np.sin(time) + 0.5 * (time > 25) + 0.01 * noise(time.size)) == []


def test_a_change_that_did_not_last_is_not_told():
    time = days(10)
    values = np.sin(2 * np.pi * time) + 0.02 * noise(time.size)
    values[(time > 8.7) & (time < 8.7 + 1 / 36)] += 2.5
    assert raised(values) == []


def test_a_change_is_cleared_by_its_return_or_after_a_day():
    there_and_back = events(noise(9_000) + np.repeat([0, 4, 0], [8_000, 500, 500]))
    assert [(each.active, each.size == 0) for each in there_and_back] == [(1, 0), (0, 1)]
    begun, ended = events(noise(12_000) + np.repeat([0, 4], [8_000, 4_000]))
    assert (ended.noticed - begun.noticed, ended.size) == (DAY, begun.size)


@pytest.mark.parametrize("kind", [Change, Stuck])
def test_an_open_incident_ages_on_after_the_clock_is_set_back_a_year(kind):
    values, times = noise(12_000), 60.0 * np.arange(12_000)
    values[8_000:] += 4 * (kind is Change)
    values[8_000 : 9_000 * (kind is Stuck)] = 0.3
    incidents, year = watcher(), 365 * DAY
    (begun,) = incidents.update_many(values[:8_300], times[:8_300])
    incidents.set_back(incidents.now - year)
    (ended,) = incidents.update_many(values[8_300:], times[8_300:] - year)
    expected = events(values)[1]
    assert (type(begun), ended.time + year, ended.size) == (kind, expected.time, expected.size)


def test_a_setpoint_s_steps_are_changes_of_level_with_both_values():
    found = raised(np.repeat([20, 22, 21, 30], 3_000))
    assert [(each.kind, each.before, each.after) for each in found] == [
        ("level", 20, 22),
        ("level", 22, 21),
        ("level", 21, 30),
    ]


def test_a_coarse_sensor_that_creeps_while_young_is_no_setpoint():
    assert raised(np.round(np.linspace(20, 21, 3_000), 1)) == []


def test_a_machine_s_cycle_becomes_a_habit_but_not_for_a_model():
    values = 5 * (np.arange(40_000) // 1_000 % 2) + noise(40_000)
    assert story(values, step=1) == [("change", True), ("change", False)] * 3
    assert len(for_a_model(values)) == 39


def test_a_new_daily_cycle_is_told_on_its_first_day_only():
    time = days(10)
    found = raised(1.0 * (time % 1 < 0.4) + 0.05 * noise(time.size))
    assert {(each.time // DAY, each.severity) for each in found} == {(0, "info")}


def test_a_habit_does_not_hide_a_larger_change():
    values = noise(30_000)
    for row, size in zip(range(10_000, 30_000, 2_000), [4] * 9 + [7], strict=True):
        values[row : row + 100] += size
    sizes = [each.size for each in raised(values)]
    assert (len(sizes) < 7, sizes[-1]) == (True, pytest.approx(7, abs=1))


def test_a_habit_of_brief_changes_does_not_hide_a_long_one():
    values = noise(24_000)
    for row in range(10_000, 20_000, 2_000):
        values[row : row + 50] += 4
    values[20_000:] += 3
    assert raised(values)[-1].time / 60 == pytest.approx(20_000, abs=100)


def test_a_switch_that_reports_by_exception_is_judged_by_its_time():
    duties = np.repeat([0.15, 0.85], 1_000)
    holds = 60 * np.column_stack([1 - duties, duties]).ravel() * np.exp(0.2 * noise(4_000))
    (change,) = raised(np.arange(4_000) % 2, times=holds.cumsum() - holds)
    assert (change.before, change.after) == pytest.approx((0.15, 0.85), abs=0.1)


def test_a_drift_during_an_outage_is_no_step():
    time = days(14)
    time = time[(time < 9.3) | (time > 9.8)]
    assert raised(np.sin(2 * np.pi * time) + 0.01 * noise(time.size), times=time * DAY) == []


def test_an_excursion_of_40_minutes_is_one_anomaly():
    values = noise(20_000)
    values[10_000:10_240] += 20 * np.sin(np.linspace(0.1, 3, 240)) + 4 * noise(240, 1)
    begun, ended = events(values, step=10)
    assert (type(begun), begun.count, ended.active) == (Anomaly, 1, False)
    assert (ended.value, ended.count > 150) == (values.max(), True)
    assert ended.size == pytest.approx(values.max() - values[:10_000].max(), abs=0.5)
    assert ended.time - begun.time == pytest.approx(2_400, abs=600)


def test_an_excursion_that_lasts_an_hour_becomes_a_change():
    values = noise(3_000) + np.repeat([0, 50, 0], [2_000, 500, 500])
    assert story(values) == [("anomaly", 1), ("anomaly", 0), ("change", 1), ("change", 0)]
    assert events(values)[2].noticed == 2_000 * 60 + HOUR


def test_an_anomaly_must_lie_further_out_on_the_side_of_a_long_tail():
    values = np.exp(noise(9_000) / 2)
    for times_the_highest, count in (2.3, 0), (5, 1):
        assert len(raised(np.append(values, times_the_highest * values.max()))) == count


def test_a_wild_reading_hides_nothing_after_it():
    values = noise(9_000) + np.repeat([0, 3], [8_000, 1_000])
    values[[3_000, 5_000]] = 1e100, 15
    assert [kind_of(each) for each in raised(values)] == ["anomaly", "anomaly", "change"]


def test_a_recurring_spike_becomes_a_habit_which_is_forgotten_once_it_stops():
    values = noise(50 * 1_440)
    values[1_440 * np.array([2, 4, 6, 8, 9, 14, 48])] = 30
    assert [each.time / DAY for each in raised(values)] == [2, 4, 6, 48]


@pytest.mark.parametrize(("threshold", "count"), [(0.9, 2), (0.999, 1), (1, 0)])
def test_the_threshold_is_the_score_at_which_an_anomaly_begins(threshold, count):
    values = noise(9_000).clip(-3, 3)
    values[[7_000, 8_000]] = 5.5, 15
    found = raised(values, threshold=threshold)
    assert (len(found), all(each.score >= threshold for each in found)) == (count, True)


def test_leaving_spec_is_told_at_once_and_so_is_coming_back():
    values = np.repeat([5.0, 10.5, 11, 5], [3, 5, 5, 20])
    begun, ended = events(values, spec=(0, 10))
    assert (type(begun), begun.noticed, begun.size, begun.limit) == (Limit, 180, 0.5, 10)
    assert (ended.active, ended.time, ended.value) == (False, 13 * 60, 11)
    assert raised([-2], spec=(0, np.inf))[0].size == -2


@pytest.mark.parametrize("step", [1, 600])
def test_a_value_that_hovers_at_its_limit_does_not_chatter(step):
    values = noise(int(DAY / step))
    limit = 3.3 if step == 1 else 1
    assert np.sum(np.diff(1 * (values > limit)) > 0) > 15
    assert 1 <= len(raised(values, step=step, spec=(-np.inf, limit))) <= 3


def test_a_frozen_value_is_stuck_until_it_moves():
    values = noise(3_000)
    values[2_000:2_500] = 2.5
    begun, ended = events(values, step=10)
    assert (type(begun), begun.value, begun.time) == (Stuck, 2.5, 20_000)
    assert (600 < begun.size < HOUR / 2, ended.active, ended.size) == (True, False, 5_000)
    assert for_a_model(values) != []


@pytest.mark.parametrize("burst", [1, 50])
def test_a_quick_sensor_is_stuck_after_ten_minutes_even_if_it_sends_in_bursts(burst):
    rows = np.arange(60_000)
    times = rows // burst * burst + rows % burst / 1_000
    (stuck,) = raised(noise(60_000) * (rows < 58_000), times=times)
    assert 600 <= stuck.size < 900


def test_a_young_series_is_given_longer_to_stand_still():
    values = noise(2_000)
    values[100:110], values[500:560] = 0.1, 0.2
    assert raised(values) == []


def test_a_nightly_rest_is_not_stuck_but_two_days_of_it_are():
    time = days(12)
    values = np.where((time % 1 < 0.5) & (time < 9), 5 + noise(time.size), 0)
    (stuck,) = (each for each in raised(values) if isinstance(each, Stuck))
    assert (stuck.time / DAY, stuck.size / DAY) == pytest.approx((8.5, 1.5), abs=0.01)


def test_a_weekend_s_rest_becomes_a_habit():
    times = np.arange(0, 8 * WEEK, 600)
    values = np.where(times % WEEK < 5 * DAY, noise(times.size), 0)
    assert sum(isinstance(each, Stuck) for each in raised(values, times=times)) == 3


def test_a_constant_is_never_stuck():
    assert events(np.append(noise(20), np.full(10_000, 0.1))) == []


def test_a_counter_is_judged_by_its_rate_and_its_reset_is_nothing():
    rises = 20 + noise(6_000)
    rises[5_000] = 500
    counts = rises.cumsum()
    counts[3_000:] -= counts[3_000]
    assert [each.value for each in raised(counts, counter=True)] == [pytest.approx(500 / 60)]


def test_a_change_of_direction_goes_the_short_way():
    values = (8 * noise(4_000) + np.repeat([-20, 20], 2_000)) % 360
    (change,) = raised(values, circular=(0, 360))
    assert (change.before, change.after, change.shift) == pytest.approx((340, 20, 40), abs=6)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_unit_makes_no_difference(scale):
    values = noise(6_000) + np.repeat([0, 3, 30], 2_000)
    assert story(values * scale) == story(values) != []


def test_times_however_wild_end():
    times = np.array([-1e18, 0, 1e-9, 1, 1e9, 1e15, 1e19, 1e30, 1e149]).repeat(40)
    assert not any(isinstance(each, Change) for each in events(np.ones(360), times=times))


def test_chunking_and_saving_change_nothing():
    values = noise(6_000) + np.repeat([0, 4, -30], 2_000)
    values[[700, 900]], values[1_200:1_400] = (40, np.nan), 0.5
    times, incidents, found = (
        np.random.default_rng(1).random(6_000).cumsum() * 20,
        watcher((-9, 9)),
        [],
    )
    for rows in np.array_split(np.arange(6_000), 37):
        found += incidents.update(values[rows[0]], times[rows[0]])
        found += incidents.update_many(values[rows[1:]], times[rows[1:]])
        incidents = decode(encode(incidents), Incidents)
    assert found == events(values, times=times, spec=(-9, 9))
    assert set(map(kind_of, found)) == {"anomaly", "change", "limit", "stuck"}

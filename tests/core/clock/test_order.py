"""Every reading counts once, in its place, whatever the order in which they come."""

import numpy as np
import pandas as pd
import pytest
from support.fitting import fitted

from stream_kde import StreamKDE
from stream_kde.clock.order import DEPTH
from stream_kde.clock.rows import MOST
from stream_kde.clock.timeline import Timeline
from stream_kde.simulators import ornstein_uhlenbeck

rng = np.random.default_rng
SIZE = 20_000
ROWS = np.arange(SIZE)
VALUES, TIMES = ornstein_uhlenbeck(SIZE, 0.02, seed=1), 1.7e9 + ROWS


def answers(kde):
    estimate = kde.estimate()
    return (
        *(estimate.readings, estimate.observed, estimate.excluded, estimate.end),
        *(estimate.clock_steps, estimate.status, estimate.delta_star),
        *estimate.quantile([0.1, 0.5, 0.9]).tolist(),
    )


def sent(rows, values=VALUES, **settings):
    return fitted(values[rows], TIMES[rows], **settings)


def jumbled(rows, reach, seed=0):
    return rows[np.argsort(np.arange(rows.size) + rng(seed).uniform(0, reach, rows.size))]


def mixed(first, second, turns):
    """So many of one and then so many of the other, by turns."""
    order = np.append(np.arange(first.size) // turns[0], np.arange(second.size) // turns[1])
    return np.append(first, second)[order.argsort(kind="stable")]


def timeline_of(values, times, cuts=()):
    """The settled timeline, and the values, times and clocks that it gave."""
    timeline, values = Timeline.new(), np.reshape(values, (len(times), -1)).astype(float)
    parts = zip(np.split(values, cuts), np.split(np.array(times, float), cuts), strict=True)
    found = [timeline.push(x, t, nan_is_gap=True) for x, t in parts if t.size]
    found = [held for held in (*found, timeline.finish()) if held]
    columns = ([held.values[:, 0], held.times, held.clocks[1:]] for held in found)
    return timeline, np.hstack(list(columns))


GAP, LIVE = ROWS[5000:10_000], ROWS[10_000:]
DISORDERS = {
    "shuffled within 20 s": jumbled(ROWS, 20),
    "shuffled within an hour": jumbled(ROWS, 3600),
    "shuffled throughout": jumbled(ROWS, 1e9),
    "newest first": ROWS[::-1],
    "the last third unordered": np.r_[:13_333, jumbled(ROWS[13_333:], 1e9)],
    "one in ten delayed": np.r_[np.delete(ROWS[:5300], np.s_[5000::10]), 5000:5300:10, 5300:SIZE],
    "a block delayed": np.r_[:5000, 5200:5500, 5000:5200, 5500:SIZE],
    "a backlog after 2,000 live readings": np.r_[:5000, LIVE[:2000], GAP, LIVE[2000:]],
    "a backlog newest first": np.r_[:5000, mixed(LIVE, GAP[::-1], (1, 10))],
    **{
        f"a backlog mixed {turns}": np.r_[:5000, mixed(LIVE, GAP, turns)]
        for turns in [(1, 1), (1, 10), (1, 600), (2, 1), (100, 100)]
    },
    **{
        f"{run} sent again": np.r_[:12_000, 12_000 - run : SIZE]
        for run in (1, 2, 20, 600, 5000, 12_000)
    },
    "old ones sent again": np.r_[:15_000, 3000:8000, 15_000:SIZE],
    "old ones sent again at the end": np.r_[:SIZE, 3000:8000],
    "sent again among live ones": np.r_[:10_000, mixed(LIVE, GAP, (1, 1))],
    "sent again and shuffled": jumbled(np.r_[:12_000, 7000:SIZE], 50),
    "each sent twice": ROWS.repeat(2),
}


@pytest.mark.parametrize("name", DISORDERS)
def test_disorder_gives_the_ordered_result(name):
    kde, repeats = sent(DISORDERS[name]), DISORDERS[name].size - SIZE
    assert answers(kde) == answers(sent(ROWS))
    assert kde.estimate().skipped == ({"duplicate": repeats} if repeats else {})
    assert kde.readings == SIZE


@pytest.mark.parametrize("values", [VALUES.round(), 0 * VALUES], ids=["quantised", "constant"])
@pytest.mark.parametrize("run", [1, 30, 5000])
def test_recurring_values_that_are_sent_again_count_once(values, run):
    assert answers(sent(np.r_[:12_000, 12_000 - run : SIZE], values)) == answers(sent(ROWS, values))


@pytest.mark.parametrize("seed", range(60))
def test_a_stream_that_is_shuffled_repeated_delayed_and_cut_is_the_clean_one(seed):
    random, size = rng(seed), 8000
    steps = [np.ones(size), random.uniform(0.5, 1.5, size), random.exponential(1, size)][seed % 3]
    steps[random.integers(size, size=2)] = 5000
    values, times = VALUES[:size].round(random.choice([1, 9])), 1.7e9 + steps.cumsum()
    values[random.integers(1000, size, 5)] = np.nan
    delays = random.uniform(0, random.choice([0, 3, 20, 200]), size)
    delays += (random.random(size) < random.choice([0, 0.01])) * random.uniform(0, 250, size)
    rows = np.argsort(np.arange(size) + delays, kind="stable")
    for at in np.sort(random.integers(100, size, random.integers(4)))[::-1]:
        rows = np.r_[rows[:at], rows[max(at - random.choice([1, 7, 90, 700, 5000]), 0) :]]
    whole, once = timeline_of(values[rows], times[rows])
    cut, again = timeline_of(values[rows], times[rows], np.sort(random.integers(size, size=30)))
    np.testing.assert_array_equal(once, timeline_of(values, times)[1])
    np.testing.assert_array_equal(once, again)
    repeats = np.isfinite(values[rows]).sum() - whole.readings
    assert cut.skips == whole.skips == ({"duplicate": repeats} if repeats else {})


@pytest.mark.parametrize("seed", range(20))
def test_any_stamps_give_rising_times_and_the_same_however_they_are_chunked(seed):
    random, odd = rng(seed), 0.002 * 3 ** (seed % 4)
    steps = random.choice([0, 0.25, 50, 1e6, -1, -7, -400, -3000, -1e6], 5000)
    times = np.where(random.random(5000) < odd, steps, 1).cumsum()
    values = random.choice([1, 2, 3, np.nan, *VALUES[: seed * 5]], (5000, 1 + seed % 2))
    whole, once = timeline_of(values, times)
    cut, again = timeline_of(values, times, np.sort(random.integers(5000, size=40)))
    np.testing.assert_array_equal(once, again)
    assert (np.diff(once[1:]) >= 0).all()
    assert cut.skips == whole.skips
    assert whole.readings + sum(whole.skips.values()) == np.isfinite(values).all(axis=1).sum()


@pytest.mark.parametrize("size", [100, 3 * MOST])
def test_a_series_that_is_newest_first_or_ends_unordered_is_sorted(size):
    series = pd.Series(rng(0).normal(size=size), pd.date_range("2026", periods=size, freq="s"))
    rows, results = np.arange(size), []
    for order in (rows, rows[::-1], np.r_[: size // 2, jumbled(rows[size // 2 :], 1e9)]):
        kde = StreamKDE()
        kde.update_many(series.iloc[order])
        results.append(answers(kde))
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("at", [0, 10, 15_000, SIZE - 1, SIZE])
@pytest.mark.parametrize("ahead", [12 * 3600, 1e9])
def test_a_stamp_far_ahead_costs_one_reading_and_leaves_the_window(at, ahead):
    values, times = np.insert(VALUES, at, 0.1), np.insert(TIMES, at, TIMES[0] + at + ahead)
    kde = fitted(values, times, window=4 * 3600)
    assert answers(kde) == answers(sent(ROWS, window=4 * 3600))
    assert kde.estimate().skipped == {"stray": 1}


@pytest.mark.parametrize("count", [3, 40, 300])
@pytest.mark.parametrize("wrong", [-86_400, 43_200])
def test_a_clock_that_is_wrong_for_a_while_leaves_the_window(count, wrong):
    times = TIMES + wrong * ((ROWS >= 15_000) & (15_000 + count > ROWS))
    estimate = fitted(VALUES, times, window=4 * 3600).estimate()
    assert estimate.readings == SIZE - (count if count == 3 else 0)
    assert estimate.observed > 0.9 * 4 * 3600
    assert estimate.end == pytest.approx(TIMES[-1], abs=count)


@pytest.mark.parametrize("back", [4, 12, 12.5, 400, 600, 3600, 3600.5, 12_000, 1e8])
@pytest.mark.parametrize("values", [VALUES, VALUES.round(1)], ids=["fine", "quantised"])
def test_a_clock_that_steps_back_keeps_its_readings(back, values):
    times = TIMES - back * (ROWS >= 12_000)
    timeline, (kept, placed, _) = timeline_of(values, times)
    assert (timeline.order.steps, timeline.skips) == (1, {})
    np.testing.assert_array_equal([kept, placed], [values, TIMES])


def test_batches_carry_the_devices_own_stamps_through_a_step():
    timeline, times = Timeline.new(), TIMES - 3600 * (ROWS >= 12_000)
    found = timeline.push(VALUES[:, None], times), timeline.finish()
    np.testing.assert_array_equal(np.concatenate([held.stamps for held in found]), times)


def test_a_step_is_given_back_at_the_next_outage():
    stamps = [0, 10, 20, 30, 40, 10, 20, 30, 40, 50, 100, 110]
    assert timeline_of(range(12), stamps)[1][1].tolist() == list(range(0, 120, 10))


@pytest.mark.parametrize("run", [1, 5, 20])
@pytest.mark.parametrize("crash", [29, 30, 31, 33, 41, 44, 60])
def test_a_redelivery_around_a_step_changes_nothing(crash, run):
    stamps, rows = np.r_[:30, 18:400], np.r_[:crash, crash - run : 412]
    timeline, result = timeline_of(rows, stamps[rows])
    np.testing.assert_array_equal(result[:2], [np.arange(412)] * 2)
    assert timeline.skips == {"duplicate": run}


def test_a_recording_with_a_step_counts_once_when_it_is_given_twice():
    times = TIMES - 12 * (ROWS >= 3000)
    assert answers(fitted(np.tile(VALUES, 2), np.tile(times, 2))) == answers(fitted(VALUES, times))


@pytest.mark.parametrize("run", [0, 25, 3000])
def test_on_a_coarse_clock_equal_readings_are_kept_and_a_resend_is_known(run):
    values, rows = VALUES.round(), np.r_[:12_005, 12_005 - run : SIZE]
    estimate = fitted(values[rows], rows // 10).estimate()
    assert (estimate.readings, estimate.skipped.get("duplicate", 0)) == (SIZE, run)


def test_what_has_no_place_invents_no_time_and_a_large_share_is_not_ready():
    rows = np.r_[:2000, mixed(ROWS[2000:], SIZE + ROWS[:4500], (4, 1))]
    late = fitted(
        np.append(VALUES, VALUES)[rows], np.append(TIMES, TIMES - 86_400)[rows]
    ).estimate()
    assert late.skipped["late"] > 4000
    assert late.observed == late.readings
    assert (late.status, "No place in time" in late.reason) == ("learning", True)


def test_memory_is_bounded_and_all_that_waits_is_saved():
    kde = fitted(VALUES[:5000], TIMES[:5000])
    assert kde._timeline.times.size < DEPTH + 1300
    for start in range(0, 4 * MOST, 4096):
        kde.update_many(rng(start).normal(size=4096), 2e9 - np.arange(start, start + 4096))
        assert kde._timeline.times.size < 2.2 * MOST
    rows, kde = DISORDERS["a backlog mixed (1, 1)"], StreamKDE()
    for part in np.array_split(rows, 7):
        kde.update_many(VALUES[part], TIMES[part])
        kde = StreamKDE.from_bytes(kde.to_bytes())
    assert answers(kde) == answers(sent(ROWS))


LATER = LIVE[4000:]
LATE_BACKLOGS = {
    "in one piece": np.r_[GAP, LATER],
    "at the end": np.r_[LATER, GAP],
    "newest first": np.r_[GAP[::-1], LATER],
    "shuffled": np.r_[jumbled(GAP, 1e9), LATER],
    "among live ones": mixed(LATER, GAP, (1, 1)),
    "in two pieces": np.r_[GAP[2000:], LATER[:3000], GAP[:2000], LATER[3000:]],
    "overlapping what came": np.r_[4000:11_000, LATER],
    "twice at once": np.r_[GAP, GAP, LATER],
    "again later": np.r_[GAP, LATER[:4000], GAP, LATER[4000:]],
}


@pytest.mark.parametrize("name", LATE_BACKLOGS)
def test_a_backlog_fills_its_hole_however_late(name):
    rows = np.r_[:5000, LIVE[:4000], LATE_BACKLOGS[name]]
    ours, clean, repeats = answers(sent(rows)), answers(sent(ROWS)), rows.size - SIZE
    assert ours[:6] == pytest.approx(clean[:6])
    assert ours[7:] == pytest.approx(clean[7:], abs=0.02)
    whole, once = timeline_of(VALUES[rows], TIMES[rows])
    cut, again = timeline_of(VALUES[rows], TIMES[rows], np.arange(77, rows.size, 1111))
    np.testing.assert_array_equal(once, again)
    assert (np.diff(once[1:]) >= 0).all()
    assert cut.skips == whole.skips == ({"duplicate": repeats} if repeats else {})


def test_late_backlogs_of_several_holes_keep_their_stamps_and_their_own_gaps():
    missed, values = np.r_[1000:1020, 3000:3500, 7000:7100], VALUES.copy()
    values[3200:3300] = np.nan
    rows, timeline = np.r_[np.delete(ROWS, missed), missed], Timeline.new()
    found = timeline.push(values[rows, None], TIMES[rows], True), timeline.finish()
    stamps, holds = np.hstack([(held.stamps, np.diff(held.clocks)) for held in found])
    np.testing.assert_array_equal(np.sort(stamps), TIMES[np.isfinite(values)])
    np.testing.assert_array_equal(holds, 1)


def test_a_hole_that_is_being_filled_outlasts_longer_ones():
    times = TIMES + 500 * np.maximum(ROWS // 100 - 90, 0)
    rows = np.r_[:1000, 1100:9000, mixed(ROWS[9000:19_000], ROWS[1000:1100], (100, 1))]
    timeline, _ = timeline_of(VALUES[rows], times[rows])
    assert (timeline.readings, timeline.skips) == (19_000, {})


def test_a_long_hole_outlasts_many_short_ones_of_which_few_are_remembered():
    times = TIMES + 40 * np.maximum(ROWS // 100 - 30, 0)
    rows = np.r_[:1000, 1500:SIZE, 1000:1500]
    timeline, _ = timeline_of(VALUES[rows], times[rows])
    assert (timeline.readings, len(timeline.order.holes) <= 32) == (SIZE, True)


def test_a_late_backlog_fills_the_time_before_a_last_will_too():
    kde = sent(ROWS[:1100])
    kde.mark_gap(TIMES[1105] + 0.5)
    for rows in ROWS[1300:], ROWS[1100:1300]:
        kde.update_many(VALUES[rows], TIMES[rows])
    assert (kde.readings, kde.estimate().skipped) == (SIZE, {})


def test_a_backlog_newest_first_is_no_clock_that_comes_back_from_a_leap():
    rows = np.r_[:5000, LIVE[:5000], GAP[::-1], LIVE[5000:]]
    timeline, _ = timeline_of(VALUES[rows], TIMES[rows])
    assert (timeline.order.steps, timeline.readings) == (0, SIZE)


def test_a_backlog_that_the_window_has_passed_displaces_nothing():
    rows = np.r_[:5000, LIVE[:9000], GAP, LIVE[9000:]]
    ours, clean = (sent(each, window=3000).estimate() for each in (rows, ROWS))
    assert (ours.readings, ours.skipped) == (SIZE, {})
    assert ours.quantile(0.5) == pytest.approx(clean.quantile(0.5), abs=0.05)


def test_a_clock_that_comes_back_from_a_leap_is_no_backlog():
    times = TIMES + 1e6 * ((ROWS >= 5000) & (ROWS < 10_000))
    timeline, _ = timeline_of(VALUES, times)
    assert (timeline.order.steps, timeline.readings) == (1, SIZE)


def test_a_counters_late_backlog_makes_no_leap_in_its_rate():
    estimate = sent(np.r_[:5000, LIVE[:4000], GAP, LATER], 3.0 * ROWS, counter=True).estimate()
    assert estimate.quantile([0, 1]) == pytest.approx([3, 3], abs=0.01)


@pytest.mark.parametrize("stepped", [False, True])
def test_a_run_from_millions_of_readings_back_waits_for_a_landmark(stepped):
    size, start, stop = 5_000_000, 2**20 + 2**18 + 10, 2**20 + 2**19 + 2 * MOST
    timeline, times = Timeline.new(), np.arange(float(size))
    for stamps in times, times[start:stop] + 0.5 * stepped:
        for _ in timeline.batches(stamps[:, None] % 7, stamps, False):
            pass
    timeline.settle()
    assert timeline.order.steps == stepped
    assert timeline.skips.keys() == {"late" if stepped else "duplicate"}
    assert (timeline.readings > size + 2 * MOST) if stepped else (timeline.readings == size)


@pytest.mark.parametrize("spacing", [1, 10, 600])
@pytest.mark.parametrize("steady", [0.1, 24], ids=["at first", "throughout"])
def test_the_end_of_daylight_saving_keeps_its_hour_however_steady_the_value(spacing, steady):
    since = np.arange(-7200.0, 7200, spacing)
    stamps = pd.Timestamp("2026-10-25 03:00").timestamp() + since - 3600 * (since >= 0)
    values = np.where(stamps - stamps[0] < 3600 * (1 + steady), 5.0, VALUES[: since.size])
    for cuts in (), np.arange(7, since.size, 301):
        timeline, (_, times, _) = timeline_of(values, stamps, cuts)
        assert (timeline.order.steps, timeline.skips) == (1, {})
        np.testing.assert_array_equal(times, stamps[0] + 7200 + since)


def test_a_whole_hour_of_a_varying_value_that_is_sent_again_counts_once():
    rows = np.r_[:720, 360:1000]
    timeline, _ = timeline_of(VALUES[rows], 10.0 * rows)
    assert (timeline.order.steps, timeline.skips) == (0, {"duplicate": 360})


def test_shuffled_readings_on_a_coarse_clock_are_all_kept():
    rows = jumbled(ROWS[:5000], 20)
    assert timeline_of(VALUES.round()[rows], rows // 10)[0].readings == 5000


def test_a_resend_that_brings_readings_lost_the_first_time_is_no_step():
    first = ROWS[:3000][(ROWS[:3000] < 2900) | (rng(0).random(3000) < 0.6)]
    rows = np.r_[first, 2900:5000]
    timeline, _ = timeline_of(VALUES[rows], TIMES[rows])
    assert (timeline.order.steps, timeline.readings) == (0, 5000)


def test_a_step_is_found_where_stamps_are_uneven_and_values_often_the_same():
    times = rng(0).integers(1, 3, 3000).cumsum() - 300.0 * (ROWS[:3000] >= 2000)
    assert timeline_of(rng(1).integers(2, size=3000), times)[0].order.steps == 1


def test_a_resend_after_a_step_is_not_compared_with_readings_from_before_it():
    times, rows = TIMES - 3600 * (ROWS >= 6000), np.r_[:9000, 7000:12_000]
    timeline, _ = timeline_of(VALUES[rows], times[rows])
    assert (timeline.order.steps, timeline.skips) == (1, {"duplicate": 2000})


def test_a_short_resend_from_just_below_the_floor_is_never_late():
    for run in range(500, 800, 3):
        rows = np.r_[: 2048 - run % 16, 2048 - run : 3000]
        assert timeline_of(VALUES[rows], TIMES[rows])[0].skips.keys() == {"duplicate"}


def test_a_clock_that_is_put_nearly_right_leaves_no_outage():
    times = TIMES - 86_400 * (ROWS >= 5000) + 86_390 * (ROWS >= 6000)
    assert timeline_of(VALUES, times)[1][1][-1] == TIMES[-1]


def test_a_clock_that_is_set_back_into_a_hole_keeps_a_window_filled():
    times = TIMES + 1e6 * (ROWS >= 2000) - 5e5 * (ROWS >= 10_000)
    estimate = fitted(VALUES + 100 * (ROWS >= 10_000), times, window=3000).estimate()
    assert estimate.quantile(0.5) > 50


def test_the_last_readings_after_an_outage_are_no_strays_in_a_shuffled_record():
    times = TIMES[:300] + 1e4 * (ROWS[:300] >= 295)
    rows = np.r_[np.delete(jumbled(ROWS[:300], 1e9), 0), jumbled(ROWS[:300], 1e9)[0]]
    rows = np.r_[rows[rows != 40], 40]
    assert timeline_of(VALUES[rows], times[rows])[0].skips == {}


def test_a_sensor_that_often_pauses_keeps_few_readings_waiting():
    kde = fitted(VALUES, TIMES + 5000 * (ROWS // 300))
    assert kde._timeline.times.size < DEPTH + 1300


@pytest.mark.parametrize("steps", [[0] * 9 + [1], [0, 1, 2, 1]], ids=["coarse", "rounded"])
def test_a_constant_on_a_clock_that_repeats_its_stamps_keeps_every_reading(steps):
    assert timeline_of(np.ones(2000), np.resize(steps, 2000).cumsum())[0].readings == 2000

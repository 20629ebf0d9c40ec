"""One incident for the series that go quiet together."""

import json
import math

import numpy as np
import pytest
from support.fleet import START

from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message, Reading
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import EventSettings
from stream_kde.changes.events import LINK, Silence
from stream_kde.history.calendar import DAY, HOUR

INTERVALS = {"north/a": 20, "north/b": 30, "north/c": 300, "south/a": 20, "south/b": 60}


def watched(recall=None):
    pipeline, events = Pipeline(Settings(events=EventSettings(enabled=True)), recall=recall), []
    pipeline.on_event.append(lambda event: isinstance(event, Silence) and events.append(event))
    return pipeline, events


def arrivals(outages, end=9_000):
    """`outages` gives the start of topics, and from when until when they send nothing."""
    for topic, interval in INTERVALS.items():
        times = np.arange(len(topic) + interval / 7, end, interval)
        for prefix, (start, stop) in outages.items():
            if topic.startswith(prefix):
                times = times[(times < start) | (times > stop)]
        yield topic, START + times


def live(pipeline, outages, start=0, end=9_000):
    sent = sorted((time, topic) for topic, times in arrivals(outages, end) for time in times)
    for time, topic in sent:
        if time >= START + start:
            pipeline.take(Message(topic, b'{"x": 1, "y": 2}', float(time)))


def told(events):
    return [(event.series, event.count, event.active) for event in events]


@pytest.mark.parametrize(
    ("prefix", "branch", "count"),
    [("north/b", "north/b", 2), ("north", "north", 6), ("", LINK, 10)],
)
def test_a_device_a_building_or_the_link_is_one_incident_live_and_in_a_table(prefix, branch, count):
    outages, (pipeline, events), (table, found) = {prefix: (4_000, 7_000)}, watched(), watched()
    live(pipeline, outages)
    assert told(events) == [(branch, count, True), (branch, count, False)]
    assert (events[0].time - START, events[1].age) == pytest.approx((4_000, 3_000), abs=60)
    table.extend_together(
        [(f"{topic}/.{field}", t, t) for topic, t in arrivals(outages) for field in "xy"]
    )
    assert found == events


def test_a_sensor_that_stays_silent_after_the_others_gets_its_own_incident():
    pipeline, events = watched()
    live(pipeline, {"north": (4_000, 7_000), "north/b": (4_000, math.inf)})
    assert told(events) == [("north", 6, True), ("north", 6, False), ("north/b", 2, True)]
    (incident,) = pipeline.report("north/b/.y").incidents
    assert incident.sentence.startswith("Nothing from the 2 series of north/b")
    assert pipeline.report("north/a/.y").incidents == []


def test_a_quick_sensor_among_slow_ones_is_silent_alone():
    pipeline, events = watched()
    for second in range(0, 33_000, 10):
        for topic in ["quick"] * (second < 32_500) + ["a", "b"] * (second % 3_600 == 0):
            pipeline.take(Message(topic, b"1", START + second))
    pipeline.advance(START + 33_000)
    assert told(events) == [("quick", 1, True)]


def test_a_link_that_is_down_is_one_incident_and_no_sensor_is_silent():
    pipeline, events = watched()
    live(pipeline, {}, end=4_000)
    pipeline.gap(START + 4_000)
    for second in (4_005, 4_010):
        pipeline.advance(START + second, math.inf)
    assert events == []
    pipeline.advance(START + 7_000, math.inf)
    assert not any(report.silence for report in pipeline.reports())
    pipeline.advance(START + 7_001, START + 7_001)
    live(pipeline, {}, start=7_002)
    assert told(events) == [(LINK, 10, True), (LINK, 10, False)]
    assert pipeline.silences.pulses["north/a/.x"].weeks[-1][1] < 21


def test_a_sensor_is_overdue_by_its_arrivals_and_only_while_somebody_listens():
    pipeline, events = watched()
    for batch in range(10):
        for second in range(60):
            body = json.dumps({"ts": START + 60 * batch + second, "value": 1}).encode()
            pipeline.take(Message("pump", body, START + 60 * batch + 60))
    pipeline.advance(START + 600 + 130)
    pipeline.gap(START + 600 + 130)
    pipeline.advance(START + 9_000, listening_since=START + 8_900)
    assert (events, pipeline.report("pump").silence) == ([], None)
    pipeline.changed.clear()
    pipeline.advance(START + 9_600, listening_since=START + 8_900)
    assert (pipeline.changed, len(events)) == ({"pump"}, 1)
    assert pipeline.report("pump").silence.age == 9_000
    pipeline.add(Reading("pump", 1.0, START + 9_700))
    assert (events[1].silent, pipeline.report("pump").silence) == (False, None)


@pytest.mark.parametrize("stamped", [False, True])
def test_no_sensor_is_overdue_before_its_interval_after_a_backlog(stamped):
    pipeline, events = watched()
    for number in range(200):
        body = {"value": 1} | ({"ts": START - 600 * (200 - number)} if stamped else {})
        pipeline.take(
            Message("pump", json.dumps(body).encode(), START + number / (10 if stamped else 100))
        )
    pipeline.advance(START + 700)
    assert events == []


def test_sensors_that_send_at_random_are_not_overdue_while_they_are_new():
    (pipeline, events), random = watched(), np.random.default_rng(0)
    for name in map(str, range(200)):
        pipeline.extend(name, np.ones(100), START + random.exponential(60, 100).cumsum())
    assert sum(event.active for event in events) <= 4  # one is expected, and ten without the care


def test_a_sensor_that_was_told_to_slow_down_is_given_the_time():
    pipeline, events = watched()
    pipeline.extend("pump", np.ones(40), START + np.arange(40))
    pipeline.silences.expect("pump", 600)
    pipeline.advance(START + 2_000)
    assert events == []
    pipeline.advance(START + 3_000)
    assert len(events) == 1


def test_a_column_that_ends_in_gaps_is_silent():
    pipeline, times = Pipeline(), START + np.arange(100)
    pipeline.extend("alive", np.ones(99), times[:99])
    pipeline.extend("dead", np.append(np.ones(49), [np.nan] * 50), times[:99])
    pipeline.add(Reading("dead", np.nan, times[99]))
    pipeline.finish()
    assert [each.silence and each.silence.age for each in pipeline.reports()] == [None, 50]


def test_a_series_on_disk_falls_overdue_after_a_restart_and_a_reset_clears_it():
    first, _ = watched()
    first.extend("pump", np.ones(20), START + np.arange(20))
    second, events = watched(recall=first.export_series)
    second.import_state(first.export_state())
    second.advance(START + 24)
    second.advance(START + 70)
    assert (list(second.resident), second.changed) == ([], {"pump"})
    assert [event.since for event in events] == [START + 19]
    second.forget("pump")
    assert (second.silences.open, second.silences.state.ended) == ({}, {})


def test_a_nightly_rest_is_a_habit_and_one_outage_is_not():
    times = np.arange(0, 5 * DAY, 60)
    pipeline, resting, interrupted = Pipeline(), times % DAY < 14 * HOUR, abs(times - 2 * DAY) > DAY
    for name, heard in ("resting", times[resting]), ("interrupted", times[interrupted]):
        pipeline.extend(name, heard, heard)
    assert pipeline.silences.pulses["resting"].patience > 10 * HOUR
    assert 120 < pipeline.silences.pulses["interrupted"].patience < 600


@pytest.mark.parametrize("names", [["pump"], ["pump/.in", "pump/.out"]])
def test_a_table_s_silence_ends_at_its_next_row_although_the_clock_is_later_set_back(names):
    times = START + np.r_[0:300, 900:1_000, -5_000:-3_000]
    pipeline, events = watched()
    pipeline.extend_together([(name, np.ones(times.size), times) for name in names])
    assert [(each.time - START, each.active) for each in events] == [(299, True), (900, False)]


def test_rows_in_bulk_are_silent_when_they_would_be_one_by_one():
    times = START + np.cumsum(np.random.default_rng(1).pareto(0.7, 3_000) * 100).round()
    (single, events), (bulk, found) = watched(), watched()
    for part in np.array_split(times, [1, 5, 40, 2_000]):
        bulk.extend("pump", part, part)
        for time in part.tolist():
            single.add(Reading("pump", time, time))
        assert single.silences.pulses == bulk.silences.pulses
    assert found == events != []

"""Events from the pipeline, their listener, `replay --events`, and `watch` on a recording."""

import asyncio
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import aiomqtt
import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from support.fleet import START, publish

from stream_kde.adapters.aio import watch
from stream_kde.adapters.cli import main
from stream_kde.adapters.files.playback import readings
from stream_kde.adapters.listeners.event_publisher import Events
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Message, Reading
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import EventSettings, PageSettings
from stream_kde.changes.events import LINK, Anomaly, Change, Drift, Limit, Silence

SIZE = 4_000
HEALTHY = np.random.default_rng(0).normal(np.resize([-10, 10], SIZE))
TIMES = START + np.arange(SIZE)
NEXT = START + SIZE


def watched(settings=None, recall=None, **keys):
    settings = msgspec.structs.replace(
        settings or Settings(), events=EventSettings(enabled=True, **keys)
    )
    pipeline, events = Pipeline(settings, recall=recall), []
    pipeline.on_event.append(events.append)
    return pipeline, events


def healthy(values=HEALTHY, settings=None, **keys):
    pipeline, events = watched(settings, **keys)
    pipeline.extend("pump", values, TIMES)
    pipeline.extend("pump", values[-1:], [NEXT - 0.5])
    pipeline.finish()
    events.clear()
    return pipeline, events


def message(value, time, received=None):
    return Message("pump", json.dumps({"ts": time, "value": value}).encode(), received or time)


def eventful():
    """Two shifts, a spike, and a silence of ten minutes."""
    values = np.random.default_rng(1).normal(np.repeat([20, 23, 20], 1_000)).round(3)
    values[500] = 60
    times = START + np.arange(3_000.0)
    times[2_500:] += 600
    return values, times


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def test_repeats_fault_codes_and_values_out_of_bounds_are_not_anomalies():
    settings = Settings().overridden(missing=(-127.0,), bounds=(-200, 200), unit="rpm")
    pipeline, events = healthy(settings=settings)
    for value, time in ((50.0, NEXT), (50.0, NEXT), (-127.0, NEXT + 1), (300.0, NEXT + 2)):
        pipeline.take(message(value, time))
    assert [(event.value, event.count) for event in events] == [(50, 1)]
    (incident,) = pipeline.report("pump").incidents
    assert incident.sentence == "Reached 50.0 rpm, which is 36.9 rpm above the usual range."


@pytest.mark.parametrize("resent", [20, 700, 2_900])
def test_a_resent_backlog_raises_nothing(resent):
    values = HEALTHY / 10 + np.repeat([0, 6], [3_500, 500])
    pipeline, events = healthy(values)
    pipeline.extend("pump", values[-resent - 500 : -500], TIMES[-resent - 500 : -500])
    pipeline.extend("pump", values[-500:], NEXT + np.arange(500))
    assert events == of(Silence, events)


@pytest.mark.parametrize("first", [[], [NEXT + 80_000]])
def test_alerts_go_on_after_a_clock_is_set_back_or_sends_a_stray_stamp(first):
    times = np.append(first, NEXT + (0 if first else -3_600) + 0.5 + np.arange(200))
    values = np.append(np.resize([-10.0, 10.0], times.size - 1), 77)
    (bulk, expected), (single, events) = healthy(), healthy()
    bulk.extend("pump", values, times)
    for value, time in zip(values.tolist(), times.tolist(), strict=True):
        single.add(Reading("pump", value, time))
    assert [each.time for each in of(Anomaly, events)] == [times[-1]]
    assert of(Anomaly, events) == of(Anomaly, expected)


def test_each_field_of_a_joint_series_is_watched_and_named():
    pipeline, events = watched()
    pipeline.extend("pump/.x,y", np.column_stack([HEALTHY, -HEALTHY]), TIMES)
    pipeline.add(Reading("pump/.x,y", (10, 90), NEXT))
    assert [(each.axis, each.value, each.sentence[:3]) for each in events] == [(1, 90, "y: ")]


def test_a_report_says_until_when_a_series_is_not_watched_and_lists_the_worst_first():
    pipeline, _ = watched(Settings().overridden(spec=(-20, 20)))
    pipeline.extend("pump", HEALTHY, TIMES)
    young = pipeline.report("pump")
    assert (young.watched, young.watched_from) == (False, START + 3 * 86_400)
    pipeline.extend("pump", [90], [young.watched_from])
    report = pipeline.report("pump")
    assert (report.watched, list(map(type, report.incidents))) == (True, [Limit, Anomaly])
    assert Report.from_json(report.to_json()).incidents == report.incidents


def test_a_reset_clears_the_open_incidents():
    pipeline, events = healthy()
    pipeline.add(Reading("pump", 90, NEXT))
    pipeline.forget("pump")
    assert [(type(each), each.active) for each in events] == [(Anomaly, True), (Anomaly, False)]


def test_turning_alerts_off_for_a_while_loses_nothing():
    (first, _), plain, (last, events) = healthy(), Pipeline(), watched()
    plain.import_series("pump", first.export_series("pump"))
    assert plain.report("pump").watched_from is None
    last.import_series("pump", plain.export_series("pump"))
    last.add(Reading("pump", 90, NEXT))
    assert list(map(type, events)) == [Anomaly]


@pytest.mark.parametrize("drift", [False, True])
def test_drift_is_an_event_only_if_asked_for(drift):
    pipeline, events = watched(Settings().overridden(window=2_000), drift=drift)
    listener = listening(pipeline)
    values = np.random.default_rng(2).normal(np.minimum(np.arange(8_000), 3_000) / 200)
    for rows in np.split(np.arange(8_000), 8):
        pipeline.extend("pump", values[rows], START + rows)
        listener.on_report(pipeline.report("pump"), 0)
    assert [event.active for event in of(Drift, events)] == [True, False] * drift


def test_rows_messages_and_a_series_that_leaves_memory_raise_the_same_events():
    values, times = eventful()
    saved = {}
    (rows, expected), (live, events) = watched(), watched(recall=saved.get)
    rows.extend("pump", values, times)
    for number, (value, time) in enumerate(zip(values.tolist(), times.tolist(), strict=True)):
        if number == 2_500:
            live.advance(time - 1)
        live.take(message(value, time))
        if number % 250 == 249:
            saved["pump"] = live.export_series("pump")
            live.release("pump")
    assert sorted(map(msgspec.json.encode, events)) == sorted(map(msgspec.json.encode, expected))
    changes = [(round(each.time - START, -2), each.active) for each in of(Change, events)]
    assert changes == [(1_000, True), (2_000, False)]
    assert [each.silent for each in of(Silence, events)] == [True, False]
    assert 60 in [each.value for each in of(Anomaly, events)]
    assert live.report("pump").changes == of(Change, events)[:1]


def test_rows_in_bulk_raise_the_events_that_they_do_one_by_one():
    random = np.random.default_rng(4)
    values = random.standard_t(2, 5_000).round(1) * (random.random(5_000) < 0.7)
    times = START + (600 * random.pareto(1.5, 5_000)).cumsum()
    times[::97] -= 5_000
    times += (4.0 ** np.arange(8, 13)).repeat(1_000)
    (bulk, expected), (single, events) = (watched(threshold=0.5, quiet=3e4) for _ in range(2))
    bulk.extend("pump", values, times)
    for value, time in zip(values.tolist(), times.tolist(), strict=True):
        single.add(Reading("pump", value, time))
    assert sorted(map(msgspec.json.encode, events)) == sorted(map(msgspec.json.encode, expected))
    assert min(len(of(Anomaly, events)), len(of(Silence, events))) > 3


def test_only_the_series_asked_for_raise_events_but_the_page_has_changes():
    pipeline, events = watched(Settings(page=PageSettings(enabled=True)), series=("other/#",))
    pipeline.extend("pump", *eventful())
    assert (events, len(pipeline.report("pump").changes)) == ([], 1)


async def test_the_service_tells_of_a_silence_and_reports_it(mosquitto):
    settings = Settings(events=EventSettings(enabled=True)).overridden(max_hold=0.5)
    async with (
        watch(mosquitto.url, "plant/#", every=0.05, publish=True, settings=settings) as reports,
        aiomqtt.Client(mosquitto.host, mosquitto.port) as client,
    ):
        await client.subscribe("stream_kde/plant/pump/event", qos=1)
        await asyncio.to_thread(publish, mosquitto, [("plant/pump", b"1.5")])
        event = json.loads((await anext(client.messages)).payload)
        report = await anext(each async for each in reports if each.silence)
    assert (event["event"], event["silent"]) == ("silence", True)
    assert event["since"] == report.silence.since


def listening(pipeline, saved=None, ready=True):
    listener, flag = Events(), asyncio.Event()
    if saved:
        listener.load(saved)
    if ready:
        flag.set()
    listener.on_start(SimpleNamespace(pipeline=pipeline, ready=flag))
    return listener


def test_the_journal_s_events_are_sent_after_a_crash_unless_they_were_acknowledged():
    values, times = eventful()
    (first, _), (second, expected) = watched(), watched()
    before = listening(first)
    first.extend("a+b", values[:1_500], times[:1_500])
    sent = list(before.on_tick(0))[:-1]  # the last is never acknowledged
    for message in sent:
        message.done()
    first.extend("a+b", values[1_500:1_900], times[1_500:1_900])
    assert (len(sent) > 0, before.pressing) == (True, True)
    after = listening(second, before.save(), ready=False)
    second.extend("a+b", values, times)
    sent += after.on_tick(0)
    assert sorted(each.payload for each in sent) == sorted(map(msgspec.json.encode, expected))
    assert {(each.topic, each.retain) for each in sent} == {("stream_kde/a%2Bb/event", False)}


def test_a_link_that_was_down_at_a_crash_is_cleared_afterwards():
    (first, _), (second, _) = healthy(), healthy()
    before = listening(first)
    for now in (NEXT, NEXT + 60):
        first.advance(now, np.inf)
    (raised,) = before.on_tick(0)
    raised.done()
    after = listening(second, before.save())
    second.take(message(10.0, NEXT + 90))
    (cleared,) = after.on_tick(0)
    assert (cleared.topic, json.loads(cleared.payload)["active"]) == (f"stream_kde/{LINK}/event", 0)


def test_the_state_of_the_first_release_is_taken_up():
    unsent = {
        "event": "anomaly",
        "series": "x",
        "time": 5.0,
        "value": 9.0,
        "score": 1.0,
        "count": 3,
    }
    pipeline, _ = watched(threshold=1)
    listener = listening(pipeline, json.dumps([["moving", "pump"], {"x": unsent}]).encode())
    pipeline.extend("moving", HEALTHY + np.arange(SIZE) / 20, TIMES)
    pipeline.extend("pump", HEALTHY, TIMES)
    for name in ("moving", "pump"):
        listener.on_report(pipeline.report(name), 0)
    first, *rest = (json.loads(each.payload) for each in listener.on_tick(0))
    drifts = [(each["series"], each["drifting"]) for each in rest if each["event"] == "drift"]
    assert (first, drifts) == (unsent, [("pump", False)])


@pytest.fixture
def recording(tmp_path):
    path = tmp_path / "pump.csv"
    values, times = eventful()
    np.savetxt(path, np.column_stack([times, values]), "%.3f", ",", header="time,flow", comments="")
    return path


def replayed(*arguments):
    result = CliRunner().invoke(main, ["replay", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.splitlines()


def test_replay_prints_the_events_before_the_reports(recording):
    *events, report = map(json.loads, replayed(recording, "--events", "--json"))
    assert {event["event"] for event in events} >= {"anomaly", "change", "silence"}
    assert [event["noticed"] for event in events] == sorted(event["noticed"] for event in events)
    assert report["changes"] == [event for event in events if event["event"] == "change"][:1]
    assert sum("change, info: The level went" in x for x in replayed(recording, "--events")) == 1


def test_replay_prints_a_table_s_silence_once_for_all_its_columns(tmp_path):
    values, times = eventful()
    table, path = np.column_stack([times, values, -values]), tmp_path / "pump.csv"
    np.savetxt(path, table, "%.3f", ",", header="time,flow,head", comments="")
    lines = map(json.loads, replayed(path, "--events", "--json"))
    told = [(each["series"], each["count"]) for each in lines if each.get("event") == "silence"]
    assert told == [("pump", 2)] * 2


async def test_watch_reports_on_a_recording_as_replay_does(recording):
    expected = await asyncio.to_thread(replayed, recording, "--json", "--every", 500)
    async with watch(readings(recording), every=500) as reports:
        assert [report.to_json().decode() async for report in reports] == expected
    assert len(expected) >= 7
    async with watch(readings(recording)) as reports:
        assert [report.readings async for report in reports] == [3_000]


async def test_watch_gives_the_events_that_replay_prints(recording):
    *expected, _ = await asyncio.to_thread(replayed, recording, "--json", "--events")
    async with watch(readings(recording), events=True) as reports:
        *events, report = [each async for each in reports.with_events()]
    assert [msgspec.json.encode(each).decode() for each in events] == expected
    assert report.readings == 3_000


def test_a_machine_s_labelled_failures_raise_events_and_few_other_days_do(shared):
    lines = replayed(shared / "recordings" / "nab_machine_temperature.csv", "--events", "--json")
    times = [each["noticed"] for each in map(json.loads, lines[:-1]) if each["active"]]
    days = {(time.month, time.day) for time in (datetime.fromtimestamp(t, UTC) for t in times)}
    starts = (12, 10), (12, 15), (1, 27), (2, 7)
    windows = [{(month, day + later) for later in range(3)} for month, day in starts]
    assert sum(bool(days & window) for window in windows) >= 3
    assert len(days.difference(*windows)) <= 8

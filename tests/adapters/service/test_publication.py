"""Which reports are published, over two weeks of a plug that reports every ten seconds."""

import asyncio
import time

import numpy as np
import pytest
from msgspec.structs import replace
from support.fleet import START, publish
from support.live import until

from stream_kde.adapters.aio import Listener, Settings
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.service.publication import Answer, Published
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.settings.broker import BrokerSettings

DAY = 86_400
BYTES_A_READING = 255 / 8  # Tasmota's message has eight fields


@pytest.fixture(scope="module")
def snapshot():
    pipeline = Pipeline()
    pipeline.extend("plug", np.random.default_rng(0).normal(size=3000), START + np.arange(3000))
    return pipeline.snapshot("plug")


def published(snapshot, median):
    first, last, times = Answer.of(snapshot), None, []
    for now in range(600, 14 * DAY, 600):
        quantiles = [[-1.6, median(now), 1.6]]
        answer = replace(first, readings=now // 10, observed=now, quantiles=quantiles)
        if not last or last.due(answer) <= now:
            last = Published.after(last, answer, now)
            times.append(now)
    return np.array(times)


def test_a_steady_answer_is_published_daily_and_a_change_at_once(snapshot):
    times = published(snapshot, lambda now: float(now >= 10.3 * DAY))
    assert np.diff(times).max() == DAY
    assert (times > 7 * DAY).sum() <= 8
    assert 0 <= times[times >= 10.3 * DAY][0] - 10.3 * DAY < 600


def test_an_answer_that_always_changes_takes_under_a_tenth_of_the_sensors_bytes(snapshot):
    times = published(snapshot, float)
    ours = (times > 7 * DAY).sum() * len(snapshot.report().to_json())
    assert ours < 0.1 * BYTES_A_READING * 7 * DAY / 10


async def test_an_unchanged_answer_is_not_built_until_it_is_due(mosquitto, monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.service.reporter._EVERY", 0.01)
    monkeypatch.setattr("stream_kde.adapters.service.publication._LONGEST_REST", 0)
    monkeypatch.setattr("stream_kde.adapters.service.service._HELD_EVERY", 1)
    steady = [b'{"ts": %d, "value": 7}' % (START + step) for step in range(201)]
    service = Service(
        Settings(broker=BrokerSettings(url=mosquitto.url, topics=("a",))), durable=False
    )
    running = asyncio.create_task(service.run())
    try:
        await service.listening()
        reporter = service.reporter
        publish(mosquitto, [("a", b"[%b]" % b",".join(steady[:200]))])
        await until(lambda: reporter.reports)
        publish(mosquitto, [("a", steady[200])])
        await until(lambda: reporter.held)
        assert reporter.reports == 1
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + DAY)
        await until(lambda: reporter.reports == 2 and not reporter.held)
    finally:
        service.stop()
        await running


async def test_a_series_that_nobody_follows_rests_until_it_has_an_incident(mosquitto, monkeypatch):
    class Follower(Listener):
        def follows(self, series):
            return series == "followed"

        def on_report(self, report, now):
            seen.append((report.series, report.readings, bool(report.silence)))
            return ()

    monkeypatch.setattr("stream_kde.adapters.service.reporter._EVERY", 0.01)
    broker = BrokerSettings(url=mosquitto.url, topics=("followed", "other"))
    seen, service = [], Service(Settings(broker=broker), listeners=[Follower()], durable=False)
    running = asyncio.create_task(service.run())
    try:
        await service.listening()
        await service.ready.wait()
        for hour in range(1, 21):
            payload = b'{"ts": %d, "value": %d}' % (START + 3600 * hour, hour)
            publish(mosquitto, [("other", payload), ("followed", payload)])
            await until(lambda: ("followed", hour, False) in seen)  # noqa: B023
        assert [readings for name, readings, _ in seen if name == "other"] == [1, 2]
        service.pipeline.alarmed.add("other")
        await until(lambda: seen[-1][:2] == ("other", 20))
    finally:
        service.stop()
        await running

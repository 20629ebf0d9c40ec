"""Which reports are published, over two weeks of a plug that reports every ten seconds."""

import asyncio

import numpy as np
import pytest
from msgspec.structs import replace
from support.fleet import START, publish
from support.live import until

from stream_kde.adapters.aio import Listener, Settings
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.service.publication import Publication
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.settings.broker import BrokerSettings

DAY = 86_400
BYTES_A_READING = 255 / 8  # Tasmota's message has eight fields


@pytest.fixture(scope="module")
def report():
    pipeline = Pipeline()
    pipeline.extend("plug", np.random.default_rng(0).normal(size=3000), START + np.arange(3000))
    return pipeline.report("plug")


def published(report, median):
    publication = Publication(everything=False)
    return np.array(
        [
            time
            for time in range(600, 14 * DAY, 600)
            if publication.admits(
                replace(
                    report,
                    readings=time // 10,
                    observed=time,
                    quantiles=report.quantiles | {"0.5": median(time)},
                ),
                time,
            )
        ]
    )


def test_a_steady_answer_is_published_daily_and_a_change_at_once(report):
    times = published(report, lambda time: float(time >= 10.3 * DAY))
    assert np.diff(times).max() == DAY
    assert (times > 7 * DAY).sum() <= 8
    assert 0 <= times[times >= 10.3 * DAY][0] - 10.3 * DAY < 600


def test_an_answer_that_always_changes_takes_under_a_tenth_of_the_sensors_bytes(report):
    times = published(report, float)
    ours = (times > 7 * DAY).sum() * len(report.to_json())
    assert ours < 0.1 * BYTES_A_READING * 7 * DAY / 10


def test_a_held_report_is_published_even_if_no_more_news_comes(report):
    publication = Publication(everything=False)
    assert [publication.admits(report, now) for now in (0, 10)] == [True, False]
    assert [publication.overdue(now) for now in (DAY - 60, DAY)] == [set(), {"plug"}]
    assert publication.admits(report, DAY)


async def test_a_series_that_nobody_follows_rests_until_it_has_an_incident(mosquitto, monkeypatch):
    class Follower(Listener):
        def follows(self, series):
            return series == "followed"

        def on_report(self, report, now):
            seen.append((report.series, report.readings, bool(report.silence)))
            return ()

    monkeypatch.setattr("stream_kde.adapters.service.service._EVERY", 0.01)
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

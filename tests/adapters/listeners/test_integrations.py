"""Events and Home Assistant together: their settings, and a real broker."""

import asyncio
import json
import re

import aiomqtt
import numpy as np
import pytest
from support.fleet import START, publish

from stream_kde.adapters.aio import watch
from stream_kde.adapters.listeners.configured import configured_listeners
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.listeners import EventSettings, HomeAssistantSettings

SIZE = 4_000
HEALTHY = np.random.default_rng(0).normal(np.resize([-10, 10], SIZE))
TIMES = START + np.arange(SIZE)
NEXT = START + SIZE
CONFIG_TOPIC = re.compile(r"homeassistant/sensor/[a-zA-Z0-9_-]+/([a-zA-Z0-9_-]+)/config")


def test_all_are_off_unless_asked_for():
    assert configured_listeners(Settings()) == []
    assert Settings().service.http is None


@pytest.mark.parametrize("section", [EventSettings, HomeAssistantSettings])
def test_a_filter_may_name_a_topic_or_a_field(section):
    names = ["a/1", "a/1/.flow", "a/1/@id=7/.flow", "a/1/more", "b/.flow", "b/.level"]
    chosen = list(filter(section(series=("a/+", "b/.flow")).covers, names))
    assert chosen == ["a/1", "a/1/.flow", "a/1/@id=7/.flow", "b/.flow"]


async def test_both_through_a_real_broker(mosquitto, tmp_path):
    settings = Settings(
        events=EventSettings(enabled=True, quiet=0),
        home_assistant=HomeAssistantSettings(enabled=True),
    )

    async def send(values, times):
        rows = [{"ts": t, "value": x} for x, t in zip(values, times, strict=True)]
        await asyncio.to_thread(publish, mosquitto, [("pump", json.dumps(rows).encode())])

    service = watch(mosquitto.url, "#", every=0.05, publish=True, state=tmp_path, settings=settings)
    async with asyncio.timeout(120), service as reports:
        await send(HEALTHY.tolist(), TIMES.tolist())
        await anext(reports)
        async with aiomqtt.Client(mosquitto.host, mosquitto.port) as client:
            await client.subscribe("#", qos=1)
            await send([60.0], [NEXT])
            seen = {}
            async for message in client.messages:
                seen[message.topic.value] = message.payload
                if json.loads(seen.get("stream_kde/pump/event", b"{}")).get("time") == NEXT:
                    break
        assert reports.series == ["pump"]
    assert json.loads(seen["stream_kde/pump/event"])["event"] == "anomaly"
    configs = [json.loads(seen[topic]) for topic in seen if CONFIG_TOPIC.fullmatch(topic)]
    assert len(configs) == 9
    for config in configs:
        assert seen[config["availability_topic"]] == b"online"
        assert json.loads(seen[config["state_topic"]])["series"] == "pump"

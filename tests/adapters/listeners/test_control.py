import asyncio
import json
import logging
import lzma
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from support import ROOT, SAVED, paced
from support.manual import blocks
from support.paced import room

from stream_kde.adapters.aio import watch
from stream_kde.adapters.listeners.closed_loop import ClosedLoop
from stream_kde.adapters.mqtt.connection import connected, run_loop
from stream_kde.adapters.mqtt.simulation import obeying, publish_batch, publish_sensors
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.settings.control import ControlSettings
from stream_kde.adapters.settings.duration_keys import converted
from stream_kde.adapters.settings.service import ServiceSettings
from stream_kde.plans import pacing
from stream_kde.simulators import Sensor

DAY, SENSOR = 86_400, "tele/pump 1/SENSOR"
RULE = {"sensors": "plant/$device", "topic": "plant/$device/interval/set", "maximum": 60}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"preset": "tasmota", "minimum": 10}, "maximum"),
        ({"preset": "tasmota", "minimum": 1, "maximum": 60}, "10 to 3600"),
        ({"preset": "tasmota", "minimum": 10.5, "maximum": 60}, "multiple"),
        (RULE | {"minimum": 90}, "below maximum"),
        (RULE | {"minimum": 1, "payload": "$secs"}, "template"),
        (RULE | {"minimum": 1, "payload": "5"}, "needs"),
        (RULE | {"minimum": 1, "payload": '{"id": $device, "s": $seconds}'}, "quotes"),
        (RULE | {"minimum": 1, "topic": "plant/+/set"}, "one topic"),
        (RULE | {"minimum": 1, "topic": "plant/$device"}, "own messages"),
    ],
)
def test_a_mistaken_rule_is_named(keys, complaint):
    with pytest.raises(msgspec.ValidationError, match=complaint):
        msgspec.convert(keys, ControlSettings)


def test_names_stay_text():
    name = 'a", "reset": "$seconds\\'
    payload = '{"id": "$device", "ms": $milliseconds}'
    rule = ControlSettings(minimum=1, **RULE | {"topic": "bridge", "payload": payload})
    assert json.loads(rule.command(name, 2.5).payload) == {"id": name, "ms": 2500}
    for keys, name in [({}, "a/b"), ({}, "#"), ({}, ""), ({"payload": "$device $seconds"}, "a;b")]:
        with pytest.raises(ValueError, match="name"):
            ControlSettings(minimum=1, **RULE | keys).command(name, 2.5)


def tasmota(days, *others, dry_run=False, trial=False):
    """The commands for a plug whose voltage drifts and whose energy counters rise."""
    rule = ControlSettings(preset="tasmota", minimum=10, maximum=3600, dry_run=dry_run)
    plug = Plug(Settings(control=(rule,), service=ServiceSettings(trial=trial)))
    for message in others:
        plug.pipeline.take(message)
    return plug.run(days)


class Plug:
    """It obeys at once. With `bursts` it also reports changes of load, a few seconds apart."""

    def __init__(self, settings, interval=120, bursts=False):
        self.pipeline, self.loop = Pipeline(settings), None
        self.interval, self.bursts, self.now = interval, bursts, paced.START
        self.restart(settings)

    def restart(self, settings):
        before, self.loop = self.loop, ClosedLoop(settings)
        if before:
            self.loop.load(before.save())
            saved = {name: self.pipeline.export_series(name) for name in self.pipeline.series}
            state, self.pipeline = (
                self.pipeline.export_state(),
                Pipeline(settings, recall=saved.get),
            )
            self.pipeline.import_state(state)
        self.loop.on_start(SimpleNamespace(pipeline=self.pipeline))

    def run(self, days):
        sent, end, random = [], self.now + days * DAY, np.random.default_rng(1)
        while self.now < end:
            for _ in range(40):
                self.now += self.interval
                for time in self.now + 2.0 * np.arange(
                    1 + 3 * (random.random() < 0.4) * self.bursts
                ):
                    volts = 230 + 3 * np.sin(time / 13_751) + random.normal(0, 0.02)
                    payload = {"ENERGY": {"Voltage": volts, "Total": time - paced.START}}
                    self.pipeline.take(Message(SENSOR, json.dumps(payload).encode(), float(time)))
            for report in self.pipeline.reports():
                sent += self.loop.on_report(report, self.now)
            sent += self.loop.on_tick(self.now)
            self.interval = int(sent[-1].payload.split()[-1]) if sent else self.interval
        return sent


@pytest.mark.parametrize(("dry_run", "trial"), [(False, False), (True, False), (False, True)])
def test_tasmota_is_told_whole_seconds_unless_it_is_a_dry_run_or_a_trial(dry_run, trial, caplog):
    caplog.set_level(logging.INFO, "stream_kde")
    sent = tasmota(3.2, dry_run=dry_run, trial=trial)
    assert ("would send" in caplog.text, len(sent)) == (dry_run or trial, not (dry_run or trial))
    assert "since tele/pump 1/SENSOR/.ENERGY.Voltage allows no slower" in caplog.text
    for topic, payload, retain, *_ in sent:
        assert (topic, retain) == ("cmnd/pump 1/TelePeriod", False)
        assert 300 < int(payload) <= 3_600


def preset(**keys):
    rule = ControlSettings(preset="tasmota", minimum=10, maximum=3600, checking=0.3, **keys)
    return Settings(control=(rule,))


def test_a_plug_that_also_sends_bursts_is_never_told_to_report_faster():
    intervals = [int(each.payload) for each in Plug(preset(), 300, bursts=True).run(8)]
    assert (intervals[0] > 375, min(intervals)) == (True, 300)


@pytest.mark.parametrize("edit", [{"payload": "every $seconds"}, {"topic": "cmnd/$device/Period"}])
def test_a_paced_device_is_checked_again_after_its_command_is_edited(edit):
    plug = Plug(preset())
    assert plug.run(3.2)
    plug.restart(preset(**edit))
    intervals = [int(each.payload.split()[-1]) for each in plug.run(5)]
    assert (intervals[0], intervals[1] > 300, intervals[2]) == (120, True, 120)
    assert len(pacing.decode(plug.loop.save())) == 1


WAKING = "2020-09-13T12:36:40"
ANNOUNCEMENTS = [
    ("tele/pump 1/DEEPSLEEP", {"Time": WAKING, "DeepSleep": 1.6e9, "Wakeup": 1.6e9}, True),
    ("stat/pump 1/RESULT", {"Time": WAKING, "Epoch": 1_600_000_000}, False),
]


@pytest.mark.parametrize(("topic", "fields", "retain"), ANNOUNCEMENTS)
def test_tasmota_in_deep_sleep_is_left_alone(topic, fields, retain):
    asleep = Message(topic, json.dumps({"DeepSleep": fields}).encode(), paced.START, retain)
    assert tasmota(3.2, asleep) == []
    plug = Plug(preset())
    assert plug.run(3.2)
    plug.pipeline.take(asleep)
    assert plug.run(3) == []
    plug.restart(preset(payload="every $seconds"))
    assert [*plug.run(0.1), *plug.loop.on_stop()] == []


def test_through_a_broker_a_room_is_paced_and_left_so_when_the_service_stops(mosquitto, tmp_path):
    times, fields = room(14, 120)
    device = paced.Device(times, **fields)

    def run(until):
        return run_loop(paced.run(mosquitto.url, device, 120, tmp_path, until, checking=0.3))

    run(until=lambda: len(device.commands) == 2)
    slow, fast, parting = (interval for _, interval in device.commands)
    assert (slow > 300, fast, parting) == (True, 120, slow)
    reports = run(until=lambda: len(device.commands) == 5)
    assert [interval > 300 for _, interval in device.commands[3:5]] == [False, True]
    assert np.mean(device.gaps(DAY) <= 0.05) >= 0.8
    for report in reports.values():
        assert report.advice.readings < report.readings
        assert report.advice.mean_spacing == pytest.approx(120, rel=0.02)


def test_the_state_of_version_1_opens_and_a_paced_device_is_checked():
    rule = ControlSettings(minimum=0.05, rest=1.0, **RULE)
    settings = Settings(control=(rule,))
    pipeline, loop = Pipeline(settings), ClosedLoop(settings)
    for name in ("plant/tank", "plant/pump"):
        pipeline.extend(name, [1.0], [0.0])
    loop.load(lzma.decompress((SAVED / "control-1.xz").read_bytes()))
    loop.on_start(SimpleNamespace(pipeline=pipeline))
    assert [each[:3] for each in loop.on_tick(1e6)] == [("plant/tank/interval/set", b"0.05", False)]
    assert [each[:3] for each in loop.on_stop()] == [("plant/tank/interval/set", b"0.578", False)]


def test_a_check_that_was_under_way_in_state_version_2_is_taken_up():
    plug = Plug(preset())
    plug.loop = ClosedLoop(preset())
    plug.loop.load(lzma.decompress((SAVED / "control-2.xz").read_bytes()))
    plug.restart(preset())
    assert [int(each.payload) for each in plug.run(0.1)] == [120]


async def serve(url, sensor, batches):
    """Publish through a running service, and return the topics of all else that was said."""
    broker, topics = BrokerSettings(url=url), set()

    async def overhear():
        async for message in spy.messages:
            if message.topic.value == "end":
                return
            topics.add(message.topic.value)

    async with connected(broker) as spy, connected(broker) as client, obeying(client, [sensor]):
        await spy.subscribe("#", qos=1)
        overhearing = asyncio.create_task(overhear())
        settings = Settings(broker=broker)
        async with watch(url, "plant/#", settings=settings, every=0.005, publish=True) as reports:
            for _ in range(batches):
                await publish_batch(client, sensor, 1_000)
                while (await anext(reports)).end < sensor.next_time - 61:
                    pass
        await client.publish("end", qos=1)
        await overhearing
    return topics - {sensor.topic}


def test_by_default_no_device_is_sent_anything(mosquitto):
    topics = run_loop(serve(mosquitto.url, Sensor("plant/tank", interval=0.1, seed=1), 25))
    assert {topic.partition("/")[0] for topic in topics} == {"stream_kde"}


def test_a_published_sensor_wakes_for_a_faster_interval(mosquitto):
    sensor, broker = Sensor("plant/tank", interval=3_600), BrokerSettings(url=mosquitto.url)

    async def scene():
        async with connected(broker) as device, connected(broker) as client:
            await client.subscribe(sensor.topic, qos=1)
            publishing = asyncio.create_task(publish_sensors(device, [sensor], readings=3))
            await anext(client.messages)
            for payload in ("soon", "-1", "0.01"):
                await client.publish(sensor.command_topic, payload, qos=1)
            return await asyncio.wait_for(publishing, 60)

    assert (run_loop(scene()), sensor.interval) == (3, 0.01)


def test_the_manual_s_rules_work():
    manual = (ROOT / "docs" / "plans.md").read_text(encoding="utf-8")
    for text in blocks(manual, "toml"):
        assert converted(msgspec.toml.decode(text), Settings).control
    for key in ControlSettings.__struct_fields__:
        assert f"`{key}`" in manual

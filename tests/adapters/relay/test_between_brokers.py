"""The relay between two Mosquittos, and on one."""

import asyncio
import json
import signal
import subprocess

import aiomqtt
import pytest
from paho.mqtt.client import Client
from support import ordeals
from support.brokers import Mosquitto, wait_until
from support.fleet import Receiver, ServiceProcess, publish, until_readings
from support.live import until

from stream_kde.adapters.aio import Settings, watch
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.settings.overrides import with_overrides
from stream_kde.adapters.storage.recovery import saved_reports


@pytest.fixture
def far(mosquitto, tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("far")) as broker:
        yield broker


def relaying(near, url, topics="plant/#", keys=(), **options):
    settings = with_overrides(Settings(), {"relay.to.url": url, **dict(keys)})
    return watch(near.url, topics, every=0.01, settings=settings, **options)


def test_kills_of_the_relay_and_the_far_broker_break_no_promise(mosquitto, far, tmp_path):
    found = ordeals.relay_kills(tmp_path, mosquitto, far, times=4, series=2, readings=2000)
    assert found["saving"] > 4


async def test_topic_payload_qos_and_retain_flag_arrive_as_they_left(mosquitto, far):
    sent = [
        (f"plant/{qos}/{retain}", b"\xff\0" + bytes(200 * qos), qos, retain)
        for qos in range(3)
        for retain in (False, True)
    ]
    sent += [("plant/lamp/set", b"ON", 1, False), ("plant/0/True", b"", 0, True)]
    async with (
        relaying(mosquitto, far.url),
        aiomqtt.Client(mosquitto.host, mosquitto.port) as sensor,
        aiomqtt.Client(far.host, far.port, protocol=aiomqtt.ProtocolVersion.V5) as receiver,
    ):
        as_published = aiomqtt.client.SubscribeOptions(2, retainAsPublished=True)
        await receiver.subscribe("plant/#", options=as_published)
        for message in sent:
            await sensor.publish(*message)
            got = await anext(receiver.messages)
            assert (got.topic.value, got.payload, got.qos, got.retain) == message


async def test_without_bridge_mode_a_topic_that_was_retained_stays_so(mosquitto, far, monkeypatch):
    # Asking for bridge mode is made to fail, by offering an unknown user with it.
    (mosquitto.folder / "users").touch()
    mosquitto.restart(f"password_file {mosquitto.folder}/users")
    monkeypatch.setattr(Client, "enable_bridge_mode", lambda paho: paho.username_pw_set("nobody"))
    async with aiomqtt.Client(mosquitto.host, mosquitto.port) as sensor:
        await sensor.publish("plant/door", b"open", qos=1, retain=True)
        with Receiver(far) as receiver:
            async with relaying(mosquitto, far.url):
                await sensor.publish("plant/door", b"shut", qos=1, retain=True)
                await until(lambda: len(receiver.got) == 2)
    with Receiver(far) as later:
        await until(lambda: later.got)
    assert later.got[0][2] == b"shut"


async def test_a_sensor_that_retains_is_thinned_and_estimated(mosquitto, far):
    async with (
        relaying(mosquitto, far.url) as reports,
        aiomqtt.Client(mosquitto.host, mosquitto.port) as sensor,
    ):
        for _ in range(50):
            await sensor.publish("plant/a", b"21.5", qos=1, retain=True)
        counts = (await until_readings(reports, 49)).relay
    # The first is taken for a replay of unknown age, which is passed on but is no reading.
    assert (counts.messages_in, counts.messages_out, counts.bytes_out) == (50, 2, 22)


async def test_a_timer_sends_what_falls_due_and_a_stop_sends_the_rest(mosquitto, far):
    with Receiver(far) as receiver:
        async with relaying(mosquitto, far.url, keys={"override.heartbeat": 1}) as reports:
            await reports.service.ready.wait()
            publish(mosquitto, [("plant/a", b"1"), ("plant/a", b"1.0")])
            await until(lambda: len(receiver.got) == 2)
            publish(mosquitto, [("plant/a", b"1.00")])
            await until_readings(reports, 3)
        await until(lambda: len(receiver.got) == 3)
    assert [payload for _, _, payload in receiver.got] == [b"1", b"1.0", b"1.00"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_on_one_broker_by_any_name_it_never_feeds_on_itself(mosquitto, host):
    with Receiver(mosquitto, "thinned/#") as receiver:
        async with relaying(mosquitto, f"mqtt://{host}:{mosquitto.port}", "#") as reports:
            publish(mosquitto, [("door", b"open")])
            await until(lambda: reports.skipped.get("own_output"))
            publish(mosquitto, [("door", b"shut")])
            await until(lambda: receiver.got[-1][2] == b"shut")
            assert reports.service.relay.total.messages_in == 2
    assert [topic for _, topic, _ in receiver.got] == ["thinned/door"] * 2


async def test_what_the_far_broker_refuses_holds_up_nothing_else(mosquitto, far, monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.mqtt.connection._LONGEST_WAIT", 0.1)
    monkeypatch.setattr("stream_kde.adapters.mqtt.outbox._BETWEEN_TRIES", 0)
    far.restart("max_packet_size 500", "max_qos 1")
    with Receiver(far) as receiver:
        async with (
            relaying(mosquitto, far.url) as reports,
            aiomqtt.Client(mosquitto.host, mosquitto.port) as sensor,
        ):
            for payload, qos in (b"x" * 999, 1), (b"small", 2):
                await sensor.publish("plant/a", payload, qos)
            await until(lambda: receiver.got and not reports.service.forwarder.queue.waiting)
            assert reports.service.forwarder.dropped == 1
    assert {payload for _, _, payload in receiver.got} == {b"small"}


async def test_a_broker_that_hangs_up_on_everything_costs_nothing(
    mosquitto, far, monkeypatch, caplog
):
    monkeypatch.setattr("stream_kde.adapters.mqtt.connection._LONGEST_WAIT", 0.02)
    far.restart("max_packet_size 500")
    async with relaying(mosquitto, far.url) as reports:
        publish(mosquitto, [(f"plant/{number}", b"x" * 999) for number in range(3)])
        await until(lambda: caplog.text.count("Lost the broker") > 30)
        far.config.clear()
        await asyncio.to_thread(far.restart)
        await until(lambda: not reports.service.forwarder.queue.waiting)
        assert reports.service.forwarder.dropped == 0


async def test_a_refused_reconnection_is_waited_out(mosquitto, far, monkeypatch, caplog):
    monkeypatch.setattr("stream_kde.adapters.service.forwarder._AFTER_REFUSAL", 0.1)
    async with relaying(mosquitto, far.url) as reports:
        forwarder = reports.service.forwarder
        await until(lambda: forwarder.connected)
        await asyncio.to_thread(far.restart, "allow_anonymous false")
        publish(mosquitto, [("plant/a", b"on")])
        await until(lambda: "refused the connection" in caplog.text and forwarder.queue.waiting)
        await asyncio.to_thread(far.restart, "allow_anonymous true")
        await until(lambda: not forwarder.queue.waiting)
        assert forwarder.dropped == 0


async def test_one_broker_is_known_whatever_its_access_list(mosquitto):
    (acl := mosquitto.folder / "acl").write_text("topic plant/#\ntopic thinned/#\n")
    mosquitto.restart(f"acl_file {acl}")
    with Receiver(mosquitto, "thinned/#") as receiver:
        async with relaying(mosquitto, f"mqtt://localhost:{mosquitto.port}") as reports:
            publish(mosquitto, [("plant/door/set", b"TOGGLE")])
            await until(lambda: receiver.got or reports.service.relay.total.messages_in > 1)
            assert reports.service.relay.total.messages_in == 1


async def takes_a_command_once(reports, near):
    """Whether the relay leaves out its own copy of a command, when that comes back to it."""
    await until(lambda: reports.service.forwarder.connected)
    before, relay = reports.skipped.get("own_output", 0), reports.service.relay
    publish(near, [("door/set", b"TOGGLE")])
    await until(lambda: reports.service.pipeline.messages > before + 1)
    return relay.total.messages_in == 1


@pytest.mark.parametrize("direction", ["both", "in"])
async def test_it_does_not_feed_on_itself_through_a_bridge(mosquitto, far, direction):
    with Receiver(far, "$SYS/broker/connection/#") as bridge:
        mosquitto.restart("connection up", f"address {far.host}:{far.port}", f"topic # {direction}")
        await until(lambda: bridge.got)
        async with relaying(mosquitto, far.url, "#") as reports:
            assert await takes_a_command_once(reports, mosquitto)


async def test_one_broker_is_known_although_it_takes_only_known_ids(mosquitto, monkeypatch):
    enter = Session.__aenter__

    async def refusing_other_ids(session):
        if session._paho._client_id not in (b"near", b"far"):
            raise aiomqtt.MqttError("it hung up")
        return await enter(session)

    monkeypatch.setattr(Session, "__aenter__", refusing_other_ids)
    keys = {"broker.client_id": "near", "relay.to.client_id": "far"}
    keys |= {"broker.exact_id": True, "relay.to.exact_id": True}
    async with relaying(mosquitto, f"mqtt://localhost:{mosquitto.port}", "#", keys) as reports:
        assert await takes_a_command_once(reports, mosquitto)


async def test_a_web_server_s_answer_is_no_acknowledgement(mosquitto, monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.mqtt.connection._LONGEST_WAIT", 0.02)
    calls = []

    async def refuse(reader, writer):
        calls.append(await reader.read(1))
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n" + b"This is no MQTT. " * 200)
        await asyncio.sleep(0.05)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        url = f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with relaying(mosquitto, url, keys={"relay.prefix": "up"}) as reports:
            publish(mosquitto, [("plant/door/set", b"TOGGLE")])
            await until(lambda: reports.service.relay.total.messages_in)
            calls.clear()
            await until(lambda: len(calls) > 3)
            assert reports.service.forwarder.queue.waiting == 1


async def test_each_end_has_its_own_password(mosquitto, far, monkeypatch):
    for broker, user in (mosquitto, "near"), (far, "far"):
        add_user = ["mosquitto_passwd", "-c", "-b", broker.folder / "users", user, user.upper()]
        await asyncio.to_thread(subprocess.run, add_user, check=True)
        broker.restart(f"password_file {broker.folder}/users")
    monkeypatch.setenv("STREAM_KDE_PASSWORD", "NEAR")
    monkeypatch.setenv("STREAM_KDE_TO_PASSWORD", "FAR")
    users = {"broker.username": "near", "relay.to.username": "far"}
    async with relaying(mosquitto, far.url, keys=users) as reports:
        await until(lambda: reports.service.forwarder.connected)


def test_counts_and_accounts_outlive_a_kill_and_what_waits_is_shown(mosquitto, far, tmp_path):
    far.stop()
    service = ServiceProcess(tmp_path, mosquitto.url, "[service]\ncheckpoint = 0.05")
    service.arguments = ["relay", "--to", far.url, *service.arguments[1:]]
    values = [0, 100, *[50, 51] * 20]
    messages = [
        ("plant/a", b'{"ts": %d, "value": %d}' % (1.7e9 + k, x)) for k, x in enumerate(values)
    ]
    with service:
        service.wait_for("connections_total")
        publish(mosquitto, messages)
        wait_until(lambda: service.metrics().get("relay_messages_in_total") == 42)
        wait_until(lambda: not service.metrics()["journal_bytes"])
        before = next(saved_reports(service.state, ["#"])).relay
        assert service.metrics()["relay_waiting"] == before.messages_out == 3
        assert service.health()[1] == ["the relay is not connected to the far broker"]
        service.stop(signal.SIGKILL)
        far.start()
        with Receiver(far) as receiver:
            service.start()
            wait_until(lambda: len(receiver.got) == 4)
        assert service.metrics()["relay_messages_in_total"] == 42
    assert [json.loads(payload)["value"] for _, _, payload in receiver.got] == [0, 100, 50, 51]
    assert next(saved_reports(service.state, ["#"])).relay.errors["lag"] == before.errors["lag"] > 0


async def test_a_trial_counts_and_passes_nothing_on(mosquitto, far):
    async with relaying(mosquitto, far.url, keys={"service.trial": True}) as reports:
        publish(mosquitto, [("plant/a", b"1")] * 5)
        assert (await until_readings(reports, 5)).relay.messages_out == 1
    assert "streamkde" not in (far.folder / "mosquitto.log").read_text()

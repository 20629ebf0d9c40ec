"""Reaching a real broker: credentials, TLS, WebSockets, and one that is not up yet."""

import asyncio
import base64
import hashlib
import json
import re
import ssl
import subprocess
from pathlib import Path

import pytest
from amqtt.broker import Broker
from support.brokers import free_port
from support.fleet import publish, stream

from stream_kde.adapters.aio import Settings, watch
from stream_kde.adapters.mqtt.connection import BrokerError, connected, connected_by
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.settings.broker import BrokerSettings


async def follows(count=300, **broker):
    """Whether small and large messages, sent the same way, all reach the service."""
    settings = Settings(broker=BrokerSettings(topics=("plant/#",), **broker))
    async with asyncio.timeout(200), watch(settings=settings, every=0.01) as reports:
        async with connected(settings.broker) as client:
            for number, (topic, payload) in enumerate(stream(1, count)):
                await client.publish(topic, payload + b" " * 70_000 * (number % 50 == 0), qos=1)
        while (await anext(reports)).readings < count:
            pass
        return not reports.skipped


async def logged(caplog, text):
    async with asyncio.timeout(60):
        while text not in caplog.text:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates for the broker and for a client."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("broker", "client"):
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 "
            f"-keyout {name}.key -out {name}.crt"
        )
        subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def secure(mosquitto, keys):
    """The URL of a listener that wants TLS and the client's certificate."""
    port = free_port()
    mosquitto.restart(
        f"listener {port} 127.0.0.1",
        f"certfile {keys}/broker.crt",
        f"keyfile {keys}/broker.key",
        f"cafile {keys}/client.crt",
        "require_certificate true",
    )
    return f"mqtts://127.0.0.1:{port}"


async def test_tls_with_a_client_certificate(secure, keys):
    files = {"cert_file": f"{keys}/client.crt", "key_file": f"{keys}/client.key"}
    assert await follows(url=secure, ca_file=f"{keys}/broker.crt", **files)
    with pytest.raises(BrokerError, match="not trusted"):
        await follows(url=secure, **files)
    with pytest.raises(BrokerError, match="mismatch"):
        await follows(url=secure.replace("127.0.0.1", "localhost"), ca_file=f"{keys}/broker.crt")


async def test_a_broker_that_hangs_up_gets_a_hint(secure, keys, caplog):
    waiting = asyncio.create_task(follows(url=secure, ca_file=f"{keys}/broker.crt"))
    await logged(caplog, "Waiting for the broker")
    waiting.cancel()
    await asyncio.wait([waiting])
    assert "timed out" not in caplog.text


async def test_websockets():
    address = f"127.0.0.1:{free_port()}"
    # Not every build of Mosquitto has WebSockets.
    anyone = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": {"default": {"type": "ws", "bind": address}}, "plugins": anyone})
    await broker.start()
    try:
        assert await follows(60, url=f"ws://{address}")
    finally:
        await broker.shutdown()


async def test_a_packet_behind_a_control_frame_in_one_tls_record_is_read(keys):
    async def answer(reader, writer):
        key = re.search(rb"(?i)sec-websocket-key: (\S+)", await reader.readuntil(b"\r\n\r\n"))[1]
        digest = hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
        writer.write(
            b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %b\r\n\r\n" % base64.b64encode(digest)
        )
        await reader.read(1)
        writer.write(b"\x8a\0" + b"\x82\4\x20\2\0\0")  # a pong, and CONNACK
        await reader.read()
        writer.close()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "broker.crt", keys / "broker.key")
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context) as server:
        url = f"wss://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        broker = BrokerSettings(url=url, ca_file=f"{keys}/broker.crt")
        async with asyncio.timeout(10), connected_by(Session, broker) as session:
            assert session.packets.resumed is False


def test_passwords_come_from_the_environment_or_a_file(mosquitto, tmp_path, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    users, password_file = tmp_path / "users", tmp_path / "password"
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "ada", "sésame ouvre"], check=True)
    mosquitto.restart(f"password_file {users}")
    monkeypatch.setenv("STREAM_KDE_PASSWORD", "sésame ouvre")
    assert asyncio.run(follows(3, url=mosquitto.url.replace("//", "//ada@")))
    monkeypatch.setenv("STREAM_KDE_PASSWORD", "sésame wrong")
    with pytest.raises(BrokerError, match="check the username") as refusal:
        asyncio.run(follows(url=mosquitto.url, username="ada"))
    password_file.write_bytes("sésame ouvre\r\n".encode("utf-8-sig"))  # as Notepad saves it
    assert asyncio.run(
        follows(3, url=mosquitto.url, username="ada", password_file=str(password_file))
    )
    assert "sésame" not in caplog.text + str(refusal.value)


def test_a_refused_subscription_is_named(mosquitto, tmp_path):
    plugin = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)
    if not plugin:
        pytest.skip("only this plugin makes Mosquitto refuse a subscription")
    (tmp_path / "rules").write_text(json.dumps({"defaultACLAccess": {"subscribe": False}}))
    mosquitto.restart(f"plugin {plugin}", f"plugin_opt_config_file {tmp_path}/rules")
    with pytest.raises(BrokerError, match="refused the subscription to plant/#"):
        asyncio.run(follows(url=mosquitto.url))


async def test_a_broker_that_is_down_at_the_start_is_waited_for(mosquitto, caplog):
    mosquitto.stop()
    following = asyncio.create_task(follows(3, url=mosquitto.url))
    await logged(caplog, "Waiting for the broker")
    mosquitto.start()
    assert await following


async def test_a_full_inbox_makes_the_broker_wait(mosquitto, monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.service.inbox._MOST_BYTES", 5_000)
    async with watch(mosquitto.url, "plant/#", every=0.01) as reports:
        publish(mosquitto, stream(1, 8000))
        largest = 0
        while reports.service.pipeline.messages < 8000:
            largest = max(largest, reports.service.inbox.size)
            await asyncio.sleep(0)
        assert (await reports.latest("plant/0")).readings == 8000
    assert largest < 300_000  # the limit, and one read from the socket


async def test_a_broker_that_is_made_to_wait_is_not_taken_for_dead(mosquitto, monkeypatch, caplog):
    monkeypatch.setattr("stream_kde.adapters.service.inbox._MOST_BYTES", 0)
    monkeypatch.setattr("stream_kde.adapters.service.worker.warm_up", lambda _: asyncio.Future())
    async with watch(
        mosquitto.url, "a", settings=Settings(broker=BrokerSettings(keepalive=1))
    ) as seen:
        publish(mosquitto, [("a", b"1")])
        await asyncio.sleep(4)
        assert "Keep alive" not in caplog.text
        seen.service.link.subscribed.clear()  # or leaving would wait to say goodbye


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"url": "mqtt://ada:hunter2@host"}, "holds a password"),
        ({"url": "mqtt://ada:hunter2/x@host"}, "should look like"),
        ({"url": "192.168..1"}, "should look like"),
        ({"topics": ("a/b\r",)}, "no topic may"),
        ({"topics": ("caf\udce9",)}, "no topic may"),
        ({"url": "http://host"}, "needs mqtt://"),
        ({"ca_file": "ca.crt"}, "mqtts://"),
        ({"topics": ("a/#/b",)}, "not a topic filter"),
        ({"topics": ("$share/group/a",)}, "split each series"),
    ],
)
def test_unusable_settings_are_explained(keys, complaint):
    with pytest.raises(ValueError, match=complaint) as refusal:
        BrokerSettings(**keys)
    assert "hunter2" not in str(refusal.value)

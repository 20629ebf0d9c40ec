"""The service as a process, a quick publisher, and a link to cut: for tests and benchmarks."""

import asyncio
import json
import multiprocessing
import os
import select
import socket
import struct
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from itertools import islice
from pathlib import Path
from unittest import mock

import aiomqtt
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from stream_kde.adapters.cli import main
from stream_kde.adapters.mqtt.packets import Packets
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Message
from stream_kde.simulators import ornstein_uhlenbeck
from support.brokers import free_port, wait_until

COMMAND = [sys.executable, "-m", "stream_kde.adapters"]
START = 1_700_000_000.0


def stream(series, readings, seed=0):
    """(topic, payload) pairs: so many readings of each series, interleaved."""
    values = np.round(ornstein_uhlenbeck(series * readings, 0.1, seed=seed), 6)
    return [
        (f"plant/{number}", b'{"ts": %.2f, "value": %r}' % (START + step / 4, value))
        for step, row in enumerate(values.reshape(series, readings).T.tolist())
        for number, value in enumerate(row)
    ]


def undisturbed(messages, settings=None):
    """The reports, by series, of a pipeline that sees each message once."""
    pipeline = Pipeline(settings)
    for topic, payload in messages:
        pipeline.take(Message(topic, payload, 2 * START))
    return comparable(report.to_json() for report in pipeline.reports())


def comparable(lines):
    """Reports by series. The count of redeliveries is all that a disturbance may change."""
    reports = {report["series"]: report for report in map(json.loads, lines)}
    for report in reports.values():
        report["skipped"].pop("duplicate", None)
    return reports


def packet(first_byte, body):
    head, length = bytearray([first_byte]), len(body)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + body


def publish_packet(topic, payload, number=1, qos=1, retain=False):
    name = topic.encode()
    identifier = struct.pack(">H", number) if qos else b""
    return packet(
        0x30 | qos << 1 | retain, struct.pack(">H", len(name)) + name + identifier + payload
    )


async def retained(broker):
    """Payloads by topic. Retained messages come before anything published after subscribing."""
    found = {}
    async with aiomqtt.Client(broker.host, broker.port) as client:
        await client.subscribe([("stream_kde/#", 0), ("end", 0)])
        await client.publish("end")
        async for message in client.messages:
            if message.topic.value == "end":
                break
            if message.retain:
                found[message.topic.value] = message.payload
    return found


async def until_readings(reports, count):
    async with asyncio.timeout(200):
        while (report := await anext(reports)).readings < count:
            pass
    return report


def publish(broker, messages, window=500):
    """At QoS 1, far faster than a client library would. Returns once the broker has them all."""
    messages = iter(messages)
    with socket.create_connection((broker.host, broker.port)) as line, line.makefile("rb") as reply:
        line.sendall(packet(0x10, b"\0\4MQTT\4\2\0\0\0\0"))
        assert reply.read(4) == b"\x20\2\0\0"
        while batch := list(islice(messages, window)):
            line.sendall(b"".join(publish_packet(*each, n) for n, each in enumerate(batch, 1)))
            assert len(reply.read(4 * len(batch))) == 4 * len(batch)
        line.sendall(packet(0xE0, b""))


class Receiver:
    """Keeps a session on a broker, and lists each (arrival, topic, payload) in `got`.

    The probe with which a relay looks for a bridge is left out.
    """

    def __init__(self, broker, topic="#"):
        self.got, self.connections = [], 0
        self._address, self._topic, self._open = (broker.host, broker.port), topic.encode(), True
        self._thread = threading.Thread(target=self._listen)

    def _listen(self):
        hello = packet(0x10, b"\0\4MQTT\4\0\0\0\0\x08receiver")
        hello += packet(0x82, b"\0\1" + len(self._topic).to_bytes(2) + self._topic + b"\0")
        while self._open:
            with suppress(OSError), socket.create_connection(self._address) as line:
                line.sendall(hello)
                self._read(line, Packets(1 << 20))
            time.sleep(0.01)

    def _read(self, line, packets):
        while self._open:
            if select.select([line], [], [], 0.05)[0]:
                if not (data := line.recv(1 << 16)):
                    return
                messages, _ = packets.feed(data)
                messages = [each for each in messages if each.topic != "stream_kde/roll-call"]
                self.got += [(time.time(), each.topic, each.payload) for each in messages]
                if packets.unanswered < 0:  # SUBACK has followed CONNACK
                    self.connections += 1
                    packets.unanswered = 0

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self.connections)
        return self

    def __exit__(self, *exception):
        self._open = False
        self._thread.join()


class _Forked:
    """Like `Popen`, but forked from a process that has loaded everything, so it starts at once."""

    def __init__(self, arguments, log):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["support.loaded"])
        self._process = context.Process(target=_command, args=(arguments, log, dict(os.environ)))
        with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1])):
            self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()


def _command(arguments, log, environment):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    main(list(map(str, arguments)))


class ServiceProcess:
    """`stream-kde run` on `plant/#`, with its state, settings and log in `folder`.

    Ask for a `cold` start to measure its time or memory.
    """

    def __init__(self, folder, url, config="", flags=(), cold=False):
        Path(folder).mkdir(exist_ok=True)
        self.cold = cold
        self.state, self.log = Path(folder) / "state", Path(folder) / "service.log"
        self.port = free_port()
        settings = Path(folder) / "settings.toml"
        settings.write_text(config)
        self.arguments = ["run", "--broker", url, "--topic", "plant/#", "--state", self.state]
        self.arguments += ["--http", str(self.port), "--config", settings, *flags]
        self.process = None

    def start(self):
        with self.log.open("a") as log:
            if self.cold:
                command = [*COMMAND, *self.arguments]
                self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
            else:
                self.process = _Forked(self.arguments, self.log)

    def health(self):
        """The status and the problems."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/health") as reply:
                return reply.status, json.load(reply)["problems"]
        except urllib.error.HTTPError as reply:
            return reply.code, json.load(reply)["problems"]

    def stop(self, number=15):
        self.process.send_signal(number)
        return self.process.wait(120)

    def metrics(self):
        """Samples by name or, for skipped messages, by reason. Empty until the service answers."""
        assert self.process.poll() is None, (self.process.poll(), self.log.read_text())
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as reply:
                families = list(text_string_to_metric_families(reply.read().decode()))
        except (urllib.error.URLError, ConnectionError):
            return {}
        return {
            sample.labels.get("reason", sample.name.removeprefix("stream_kde_")): sample.value
            for family in families
            for sample in family.samples
        }

    def wait_for(self, metric, least=1, timeout=300):
        return wait_until(lambda: self.metrics().get(metric, 0) >= least, timeout)

    def wait_for_messages(self, count):
        """Until so many one-reading messages have been taken, redeliveries aside."""

        def taken():
            metrics = self.metrics()
            return metrics.get("messages_total", 0) - metrics.get("duplicate", 0) >= count

        wait_until(taken, 300)

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()


class Cable:
    """A TCP relay to a broker. `cut` closes what is connected; `mute` just stops carrying it."""

    deaf = False
    """While this is set, nothing is carried to the broker."""

    def __init__(self, broker):
        self._target = broker.host, broker.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        self._peers, self._muted = {}, []
        self._lock, self._open = threading.Lock(), True
        self._thread = threading.Thread(target=self._relay)

    def mute(self):
        with self._lock:
            self._muted += self._peers
            self._peers = {}

    def cut(self):
        self.mute()
        while self._muted:
            self._muted.pop().close()

    def _relay(self):
        while self._open:
            with suppress(OSError, ValueError):
                ready = select.select([self._listener, *self._peers], [], [], 0.05)[0]
                with self._lock:
                    for end in ready:
                        self._carry(end)

    def _carry(self, end):
        if end is self._listener:
            near, far = end.accept()[0], socket.create_connection(self._target)
            self._peers = self._peers | {near: far, far: near}
        elif other := self._peers.get(end):
            with suppress(OSError):
                if data := end.recv(1 << 16):
                    if not (self.deaf and other.getpeername() == self._target):
                        other.sendall(data)
                    return
            self._peers = {a: b for a, b in self._peers.items() if end not in (a, b)}
            end.close()
            other.close()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._open = False
        self._thread.join()
        self.cut()
        self._listener.close()

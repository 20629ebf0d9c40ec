"""The demo: a broker on loopback, simulated sensors on a fast clock, and the real service."""

import asyncio
import logging
import math
import socket
import threading
import warnings
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

import aiomqtt
from amqtt.broker import Broker

from stream_kde.adapters.listeners.configured import configured_listeners
from stream_kde.adapters.mqtt.connection import connected
from stream_kde.adapters.mqtt.simulation import obeying, publish_batch
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.runtime.tasks import first_to_end
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.adapters.settings.broker import BrokerSettings
from stream_kde.adapters.settings.control import ControlSettings
from stream_kde.adapters.settings.listeners import PageSettings
from stream_kde.adapters.settings.relay import FarBrokerSettings, RelaySettings
from stream_kde.adapters.settings.service import LOOPBACK, ServiceSettings
from stream_kde.simulators import Sensor

log = logging.getLogger("stream_kde")

PACE = 200  # simulated seconds in a real one
_TURN = 0.1  # real seconds between a sensor's messages
# The one sensor that shows the relay. The others publish in batches, which it cannot thin.
_RELAYED = "demo/office/temperature"
# Only the boiler is commanded to slow down, so that the others still show a saving to be had.
_CONTROL = ControlSettings(
    sensors="demo/boiler/$device",
    topic="demo/boiler/$device/interval/set",
    minimum=0.02,
    maximum=60,
    rest=1,
)


def sensors() -> list[Sensor]:
    return [
        Sensor("demo/boiler/temperature", "ou", interval=0.02, mean=74, spread=1.5, seed=1),
        Sensor("demo/pump/pressure", "wong", interval=0.05, mean=3.2, spread=0.15, seed=2),
        Sensor("demo/valve/flow", "bimodal", interval=0.05, mean=40, spread=9, seed=3),
        Sensor(_RELAYED, "wong", interval=1, speed=0.01, mean=21, spread=0.8, seed=4),
    ]


class Demo(Listener):
    """`reports` holds each sensor's latest report. Any thread may set `stopping` to end it."""

    def __init__(self) -> None:
        self.reports: dict[str, Report] = {}
        self.stopping = threading.Event()
        self._fleet = sensors()

    def savings(self) -> list[str]:
        """A sentence for each sensor that has obeyed a command, and one for the relay."""
        sentences = [
            f"{now.topic} was told to slow down, and fell from {1 / first.interval:.3g} "
            f"to {1 / now.interval:.2g} readings a second."
            for first, now in zip(sensors(), self._fleet, strict=True)
            if now.interval > first.interval
        ]
        if (report := self.reports.get(_RELAYED)) and (relay := report.relay):
            errors = ", ".join(f"{name} {error:.1%}" for name, error in relay.errors.items())
            sentences.append(
                f"The relay sent on {relay.messages_out:,} of the {relay.messages_in:,} messages "
                f"of {_RELAYED}. Its worst errors in any 20 minutes: {errors}."
            )
        return sentences

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        self.reports[report.series] = report
        return ()

    async def run(self, duration: float, listeners: Sequence[Listener] = ()) -> None:
        async with embedded_broker() as url:
            settings = Settings(
                broker=BrokerSettings(url=url, topics=tuple(each.topic for each in self._fleet)),
                service=ServiceSettings(every=0.5, http=0),
                page=PageSettings(enabled=True),
                control=(_CONTROL,),
                relay=RelaySettings(to=FarBrokerSettings(url=url)),
                topic={_RELAYED: TopicSettings(period=1200)},
            )
            listeners = [*configured_listeners(settings), self, *listeners]
            service = Service(settings, listeners=listeners, durable=False)
            await first_to_end(service.run(), self._perform(service, duration))

    async def _perform(self, service: Service, duration: float) -> None:
        await service.ready.wait()
        await service.listening()
        fleet = self._fleet
        log.info("%d simulated sensors are running at %d times real speed.", len(fleet), PACE)
        if duration < math.inf:
            log.info("They stop in %g s, and the page with them.", duration)
        else:
            log.info("Ctrl-C stops them, and the page with them.")
        async with connected(service.settings.broker) as client, obeying(client, fleet):
            await first_to_end(_publish(client, fleet, self.stopping), asyncio.sleep(duration))


async def _publish(client: aiomqtt.Client, fleet: Sequence[Sensor], stop: threading.Event) -> None:
    clock = asyncio.get_running_loop().time
    while not stop.is_set():
        due = clock() + _TURN
        for sensor in fleet:
            readings = max(round(PACE * _TURN / sensor.interval), 1)
            if sensor.topic == _RELAYED:
                for each in sensor.publications(readings):
                    await client.publish(each.topic, each.payload)
            else:
                await publish_batch(client, sensor, readings)
        await asyncio.sleep(due - clock())


@asynccontextmanager
async def embedded_broker() -> AsyncIterator[str]:
    """An MQTT broker in this process, on a free port of loopback. Yields its URL."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        address = f"{LOOPBACK}:{probe.getsockname()[1]}"
    for talkative in ("amqtt", "transitions"):
        logging.getLogger(talkative).setLevel(logging.CRITICAL)
    anyone = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    with warnings.catch_warnings(action="ignore"):
        broker = Broker(
            {"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": anyone}
        )
    await broker.start()
    try:
        yield f"mqtt://{address}"
    finally:
        await broker.shutdown()

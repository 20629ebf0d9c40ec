"""Which message a lossless outbox blames when a broker hangs up."""

import asyncio
from contextlib import suppress
from itertools import chain, repeat

import pytest
from aiomqtt import MqttError

from stream_kde.adapters.mqtt.outbox import Outbox
from stream_kde.adapters.mqtt.packets import Outgoing


class Unsteady:
    """A session that takes (+) or hangs up on (-) each batch, as told, and then takes all."""

    def __init__(self, answers):
        self.answers, self.taken = chain(answers, repeat("+")), []

    async def publish(self, messages):
        await asyncio.sleep(0)
        if next(self.answers) == "-":
            raise MqttError("it hung up")
        self.taken += messages


@pytest.mark.parametrize("answers", ["-+" + "-" * 20, "-+-+" + "-" * 20, "-+--" * 2])
async def test_a_broker_that_recovers_for_a_moment_costs_nothing(answers, monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.mqtt.outbox._BETWEEN_TRIES", 0)
    outbox, session, done = Outbox(str, lossless=True), Unsteady(answers), asyncio.Event()
    outbox.put(Outgoing("plant/a", b"1").then(done.set))

    async def keep_publishing():
        while True:
            with suppress(MqttError):
                await outbox.publish_all(session)

    publishing = asyncio.create_task(keep_publishing())
    await done.wait()
    publishing.cancel()
    assert outbox.dropped == 0

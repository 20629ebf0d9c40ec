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


async def published(messages, answers):
    """The outbox, and what the broker took, once the last of the messages is done."""
    outbox, session, done = Outbox(str, lossless=True), Unsteady(answers), asyncio.Event()
    for message in [*messages[:-1], messages[-1].then(done.set)]:
        outbox.put(message)

    async def keep_publishing():
        while True:
            with suppress(MqttError):
                await outbox.publish_all(session)

    publishing = asyncio.create_task(keep_publishing())
    await done.wait()
    publishing.cancel()
    return outbox, [(each.topic, each.payload) for each in session.taken]


@pytest.fixture(autouse=True)
def without_pauses(monkeypatch):
    monkeypatch.setattr("stream_kde.adapters.mqtt.outbox._BETWEEN_TRIES", 0)


@pytest.mark.parametrize("answers", ["--+" + "-" * 20, "--+-+" + "-" * 20, "--+--" * 2])
async def test_a_broker_that_recovers_for_a_moment_costs_nothing(answers):
    outbox, _ = await published([Outgoing("plant/a", b"1")], answers)
    assert outbox.dropped == 0


async def test_one_hang_up_repeats_nothing_but_what_was_in_flight():
    _, taken = await published([Outgoing("plant/a", b"1")], "-")
    assert taken == [("plant/a", b"1")]


@pytest.mark.parametrize("answers", ["--", "----", "-+-+--", "-+" + "-" * 41])
async def test_no_message_overtakes_another_on_its_topic(answers):
    messages = [(f"plant/{number % 3}", b"%02d" % number) for number in range(40)]
    for _ in range(20):  # since the copy is chosen at random
        _, taken = await published([Outgoing(*each) for each in messages], answers)
        by_topic = sorted(dict.fromkeys(taken), key=lambda each: each[0])
        assert by_topic == sorted(messages)

"""Before it connects, a service makes sure that no other has its name or its client id.

Two services with one client id would keep taking the session from each other, and each would see
only some readings. A retained `online` status may be stale, so a question is published, and each
running service answers with its name and a hash of its id.
"""

import asyncio
import hashlib
from contextlib import suppress
from typing import Any

from aiomqtt import MqttError

from stream_kde.adapters.mqtt.connection import BrokerError
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.readings import Delivery

TOPIC, QUESTION = f"{OUTPUT_PREFIX}/roll-call", b"?"
_PATIENCE = 2.0


def answer_of(name: str, client_id: str) -> bytes:
    """The id is hashed, since anyone who knew it could take over the session."""
    return f"{name} id-{hashlib.sha256(client_id.encode()).hexdigest()[:12]}".encode()


async def call_roll(own: bytes, keywords: dict[str, Any]) -> bool:
    """Raises BrokerError if a service has our name or id. False if the broker forbids the topic."""
    online, answers, news = set[bytes](), dict[bytes, bytes](), asyncio.Event()

    def take(deliveries: list[Delivery], _: float) -> bool:
        for each in deliveries:
            if each.topic == TOPIC:
                name, _space, mark = (each.payload or b"").partition(b" ")
                answers[name] = mark
            elif each.payload == b"online":
                online.add(each.topic.split("/")[1].encode())
        news.set()
        return True

    allowed = False
    with suppress(MqttError):
        async with Session(take, 200, **keywords) as session:
            await session.subscribe([f"{OUTPUT_PREFIX}/+/status"])
            # Once this subscription is answered, the first one's retained statuses have come.
            allowed = max(await session.subscribe([TOPIC])) <= 2
            if allowed and online:
                # At QoS 0, or it would be queued for services that are away.
                await session.publish([(TOPIC, QUESTION, False, 0)])
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PATIENCE):
                        while online - answers.keys():
                            news.clear()
                            await news.wait()
    _refuse_twins(own, answers)
    return allowed


def _refuse_twins(own: bytes, answers: dict[bytes, bytes]) -> None:
    name, mark = own.split()
    if mark in answers.values():
        raise BrokerError(
            "a running service has the same client id, and the two would split the readings. "
            "Is this state folder a copy of its? Stop it, or give this one another --client-id."
        )
    if name in answers:
        raise BrokerError(
            f"a running service is named {name.decode()} too, and the two would share a status "
            "topic; give this one another name under [service]"
        )

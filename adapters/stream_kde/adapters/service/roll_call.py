"""Before it connects, a service makes sure that no other has its name or its client id.

Two services with one client id would keep taking the session from each other, and each would see
only some readings. A retained `online` status may be stale, so a question is published, and each
running service answers with its name and a hash of its id.
"""

import hashlib
from contextlib import suppress
from typing import Any

from aiomqtt import MqttError

from stream_kde.adapters.mqtt.connection import BrokerError
from stream_kde.adapters.mqtt.packets import Outgoing
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.runtime.tasks import until, within

TOPIC, QUESTION = f"{OUTPUT_PREFIX}/roll-call", b"?"
_PATIENCE = 2.0


def answer_of(name: str, client_id: str) -> bytes:
    """The id is hashed, since anyone who knew it could take over the session."""
    return f"{name} id-{hashlib.sha256(client_id.encode()).hexdigest()[:12]}".encode()


async def call_roll(own: bytes, keywords: dict[str, Any]) -> bool:
    """Ask the running services who they are, and raise BrokerError if one has our name or id.

    `own` is our own answer, and `keywords` are for the `Session`. Returns whether TOPIC could be
    subscribed to, which a broker may forbid.
    """
    online, id_by_name = set[bytes](), dict[bytes, bytes]()

    def take(deliveries: list[Delivery]) -> None:
        for each in deliveries:
            if each.topic == TOPIC:
                name, _, hashed_id = (each.payload or b"").partition(b" ")
                id_by_name[name] = hashed_id
            elif each.payload == b"online":
                online.add(each.topic.split("/")[1].encode())

    allowed = False
    with suppress(MqttError):
        async with Session(take, largest_payload=200, **keywords) as session:
            await session.subscribe([f"{OUTPUT_PREFIX}/+/status"])
            # Once this subscription is answered, the first one's retained statuses have come.
            allowed = not await session.subscribe([TOPIC])
            if allowed and online:
                # At QoS 0, or it would be queued for services that are away.
                await session.publish([Outgoing(TOPIC, QUESTION, qos=0)])
                await within(_PATIENCE, until(lambda: online <= id_by_name.keys()))
    name, hashed_id = own.split()
    if hashed_id in id_by_name.values():
        raise BrokerError(
            "a running service has the same client id, and the two would split the readings. "
            "Is this state folder a copy of its? Stop it, or give this one another --client-id."
        )
    if name in id_by_name:
        raise BrokerError(
            f"a running service is named {name.decode()} too, and the two would share a status "
            "topic; give this one another name under [service]"
        )
    return allowed

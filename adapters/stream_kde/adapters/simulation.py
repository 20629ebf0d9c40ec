"""Publishes simulated sensors to a broker."""

import asyncio
import math
from collections.abc import Sequence

import aiomqtt

from stream_kde.simulators import Sensor


async def publish_sensors(
    client: aiomqtt.Client,
    sensors: Sequence[Sensor],
    *,
    pace: float = 1.0,
    readings: float = math.inf,
    qos: int = 1,
) -> int:
    """Publish in order of time until cancelled or `readings` are taken; return the number sent.

    `pace` is simulated seconds per real second, and `math.inf` is as fast as the broker takes them.
    """
    if not pace > 0:
        raise ValueError(f"pace must be positive, not {pace}")
    clock = asyncio.get_running_loop().time
    began, origin = clock(), min(sensor.next_time for sensor in sensors)
    taken = sent = 0
    while taken < readings:
        sensor = min(sensors, key=lambda each: each.next_time)
        await asyncio.sleep(began + (sensor.next_time - origin) / pace - clock())
        for publication in sensor.publications(1):
            await client.publish(publication.topic, publication.payload, qos=qos)
            sent += 1
        taken += 1
    return sent

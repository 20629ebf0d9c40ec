"""Recognises our own output when it comes back, directly or republished by another program."""

import re
from collections.abc import Container

from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.readings import Delivery

_OWN = f"{OUTPUT_PREFIX}/"
# A report or an event on any topic, and Home Assistant's events about our entities.
_CONTENT = re.compile(
    rb'"gamma_star"|sensor\.stream_kde_'
    rb'|"event": ?"(?:anomaly|drift|change|silence|limit|stuck)", ?"series"'
)


def is_echo(message: Delivery, published: Container[str]) -> bool:
    """`published` holds the topics that listeners have published on."""
    topic, payload = message.topic, message.payload or b""
    return bool(
        topic.startswith(_OWN)
        or topic[topic.find(f"/{_OWN}") + 1 :] in published  # a bridge may put a prefix in front
        or "/sensor/stream_kde_" in topic  # Home Assistant's statestream, about our entities
        or ((b"series" in payload or b"stream_kde_" in payload) and _CONTENT.search(payload))
    )

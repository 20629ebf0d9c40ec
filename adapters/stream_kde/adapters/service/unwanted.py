"""The messages that a service only counts: those on ignored topics, and its own output."""

import re
from collections.abc import Callable, Container
from functools import lru_cache

from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.service.forwarder import Forwarder
from stream_kde.adapters.settings import Settings

_OWN = f"{OUTPUT_PREFIX}/"
# A report or an event on any topic, and Home Assistant's events about our entities.
_CONTENT = re.compile(
    rb'"gamma_star"|sensor\.stream_kde_'
    rb'|"event": ?"(?:anomaly|drift|change|silence|limit|stuck)", ?"series"'
)


def unwanted(
    settings: Settings, published: Container[str], forwarder: Forwarder | None
) -> Callable[[Delivery], str | None]:
    """A function from a message to the reason for leaving it out, if there is one.

    `published` holds the topics that listeners have published on.
    """

    @lru_cache(50_000)
    def is_ignored(topic: str) -> object:
        if settings.relay.to:  # it passes commands and the like on, although they hold no readings
            return settings.asks_to_ignore(topic)
        return settings.for_topic(topic).ignore

    def reason(message: Delivery) -> str | None:
        topic, payload = message.topic, message.payload or b""
        if (
            topic.startswith(_OWN)
            or topic[topic.find(f"/{_OWN}") + 1 :] in published  # a bridge may add a prefix
            or "/sensor/stream_kde_" in topic  # Home Assistant's statestream of our entities
            or ((b"series" in payload or b"stream_kde_" in payload) and _CONTENT.search(payload))
            or (forwarder and forwarder.is_own(topic))
        ):
            return "own_output"
        return "ignored" if is_ignored(topic[: settings.limits.name_length]) else None

    return reason

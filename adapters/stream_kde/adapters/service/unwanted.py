"""The messages that a service only counts: those on ignored topics, and its own output."""

import re
from collections.abc import Callable, Container
from functools import lru_cache

from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.pipeline.pipeline import Pipeline
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.service.forwarder import Forwarder

_OWN = f"{OUTPUT_PREFIX}/"
# A report or an event on any topic, and Home Assistant's events about our entities.
_CONTENT = re.compile(
    rb'"gamma_star"|sensor\.stream_kde_'
    rb'|"event": ?"(?:anomaly|drift|change|silence|limit|stuck)", ?"series"'
)
# Topics on which Home Assistant's `mqtt_statestream` republishes our sensors. Those that version
# 0.1 announced lack the prefix, and are named after their series, as in /sensor/tank_level_median/.
_ENTITY = re.compile(
    r"/sensor/(?:stream_kde_|([^/]+)_(?:9?5th_percentile|median|advised_interval)(?:_\d+)?/)"
)


def unwanted(
    pipeline: Pipeline, published: Container[str], forwarder: Forwarder | None
) -> Callable[[Delivery], str | None]:
    """A function from a message to the reason for leaving it out, if there is one.

    `published` holds the topics that listeners have published on.
    """
    settings = pipeline.settings

    @lru_cache(1)
    def slugs(number_of_series: int) -> set[str]:
        """The series' names in Home Assistant's form, cached until their number changes."""
        return {"_".join(re.findall("[a-z0-9]+", name.lower())) for name in pipeline.series}

    def is_our_entity(topic: str) -> bool:
        entity = _ENTITY.search(topic)
        return entity is not None and (not entity[1] or entity[1] in slugs(pipeline.size))

    @lru_cache(50_000)
    def is_ignored(topic: str) -> object:
        if settings.relay.to:  # a relay passes on commands too, which are ignored by default
            return settings.asks_to_ignore(topic)
        return settings.for_topic(topic).ignore

    def reason(message: Delivery) -> str | None:
        topic, payload = message.topic, message.payload or b""
        if (
            topic.startswith(_OWN)
            or topic[topic.find(f"/{_OWN}") + 1 :] in published  # a bridge may add a prefix
            or ("/sensor/" in topic and is_our_entity(topic))
            or ((b"series" in payload or b"stream_kde_" in payload) and _CONTENT.search(payload))
            or (forwarder and forwarder.is_own(topic))
        ):
            return "own_output"
        return "ignored" if is_ignored(topic[: settings.limits.name_length]) else None

    return reason

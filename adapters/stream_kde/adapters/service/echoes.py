"""Recognises our own output when it comes back, directly or republished by another program."""

import re
from collections.abc import Callable

from stream_kde.adapters.names import OUTPUT_PREFIX

_OWN = f"{OUTPUT_PREFIX}/"
_MOST_TOPICS = 100_000
# A report or an event on any topic, and Home Assistant's events about our entities.
_CONTENT = re.compile(
    rb'"gamma_star"|sensor\.stream_kde_'
    rb'|"event": ?"(?:anomaly|drift|change|silence|limit|stuck)", ?"series"'
)
# Home Assistant's statestream. Entities that version 0.1 announced are named after their series.
_ENTITY = re.compile(
    r"/sensor/(?:stream_kde_|([^/]+)_(?:9?5th_percentile|median|advised_interval)(?:_\d+)?/)"
)


class Echoes:
    def __init__(self, series: Callable[[], list[str]]) -> None:
        self._series = series
        self._sent: set[str] = set()
        self._known: list[str] = []
        self._slugs: set[str] = set()

    def note_sent(self, topic: str) -> None:
        if len(self._sent) < _MOST_TOPICS:
            self._sent.add(topic)

    def is_echo(self, topic: str, payload: bytes) -> bool:
        # A bridge may put a prefix in front.
        if topic.startswith(_OWN) or topic[max(topic.find(f"/{_OWN}") + 1, 0) :] in self._sent:
            return True
        if "/sensor/" in topic and (entity := _ENTITY.search(topic)):
            return not entity[1] or self._is_series(entity[1])
        return (b"series" in payload or b"stream_kde_" in payload) and bool(
            _CONTENT.search(payload)
        )

    def _is_series(self, slug: str) -> bool:
        if slug not in self._slugs and (series := self._series()) != self._known:
            new, self._known = set(series).difference(self._known), series
            self._slugs.update("_".join(re.findall("[a-z0-9]+", name.lower())) for name in new)
        return slug in self._slugs

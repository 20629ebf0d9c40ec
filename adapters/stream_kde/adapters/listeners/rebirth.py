"""Asks a Sparkplug node to resend the birth messages that name its metrics, if we missed them."""

from collections.abc import Iterator

from stream_kde.adapters.decoding.sparkplug import rebirth_request
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service

# Every Sparkplug application on the broker receives the node's answer, so ask seldom.
_SECONDS_BETWEEN = 300.0


class Rebirth(Listener):
    def on_start(self, service: Service) -> None:
        self._service = service
        self._asked: dict[str, float] = {}

    def on_tick(self, now: float) -> Iterator[Outgoing]:
        if not (self._service.ready.is_set() and self._service.connected):
            return
        self._asked = {key: at for key, at in self._asked.items() if now - at < _SECONDS_BETWEEN}
        unborn = self._service.pipeline.decoder.sessions.unborn
        while unborn:
            topic = unborn.pop()
            if topic not in self._asked and self._service.settings.for_topic(topic).rebirth:
                self._asked[topic] = now
                yield Outgoing(topic, rebirth_request(now), qos=0)  # as Sparkplug specifies

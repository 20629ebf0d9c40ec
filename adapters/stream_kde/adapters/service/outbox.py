"""Messages on their way to a broker, kept until it has acknowledged them.

In MQTT 3.1.1 a broker refuses a message by hanging up, so one bad message could block all others.
After a hang-up, the messages that were in flight are sent again one at a time. One that is hung up
on three times is tried at QoS 1 if it had 2, and then without its retain flag. If that works, all
messages are sent so for a day. If not, messages of its size or more on its topic are left out.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from itertools import count, islice

from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.service.listener import Outgoing

log = logging.getLogger("stream_kde")

_IN_FLIGHT = 20  # as many as Mosquitto takes at QoS 2
_MOST_QUEUED = 100_000
_STRIKES = 3
_PROMPTLY = 2.0  # seconds; a later hang-up is not blamed on the message
_DAY = 86_400.0

_Batch = dict[str | int, Outgoing]


def settle(message: Outgoing) -> None:
    """Tell a message's sender that it was acknowledged or given up."""
    try:
        message.done()
    except Exception:
        log.exception("A listener failed on hearing that its message was sent.")


class Outbox:
    """With `latest_only`, a retained message replaces an unsent one on its topic.

    Otherwise messages are settled in the order in which they were put. Hang-ups within `patience`
    seconds count as one, so that a broker's brief trouble is not blamed on a message.
    """

    def __init__(
        self,
        fitted: Callable[[str], str],
        *,
        may_retain: bool = True,
        latest_only: bool = True,
        patience: float = 0.0,
    ) -> None:
        self.dropped = 0
        self._fitted, self._latest_only = fitted, latest_only
        self._retain_from = -math.inf if may_retain else math.inf
        self._qos_2_from = -math.inf
        self._messages: _Batch = {}
        self._serial = count()
        self._queued, self._sent = asyncio.Event(), asyncio.Event()
        self._suspects = 0  # messages at the head that were in flight when a connection ended
        self._strikes, self._patience, self._struck_at = 0, patience, -math.inf
        self._just_banned: str | None = None  # until the broker has taken another message
        self._banned: dict[str, tuple[float, int]] = {}  # by topic: until when, and from what size

    @property
    def retains(self) -> bool:
        return time.monotonic() > self._retain_from

    def stop_retaining(self) -> None:
        if self.retains:
            log.warning("The broker refuses retained messages, so ours are sent unretained.")
            self._retain_from = time.monotonic() + _DAY

    def put(self, message: Outgoing) -> None:
        if len(self._messages) >= _MOST_QUEUED:
            self.dropped += 1
            settle(message)
            return
        key = message.topic if message.retain and self._latest_only else next(self._serial)
        if replaced := self._messages.get(key):
            settle(replaced)
            if not message.payload:  # a withdrawal must not overtake those that came before it
                del self._messages[key]
        self._messages[key] = message
        self._queued.set()

    async def wait_for_room(self, most: int = 3 * _IN_FLIGHT) -> None:
        while len(self._messages) > most:
            self._sent.clear()
            await self._sent.wait()

    async def publish_all(self, session: Session) -> None:
        """Runs for as long as the connection lasts."""
        fitted = self._fitted
        while True:
            while not self._messages:
                self._queued.clear()
                await self._queued.wait()
            batch = dict(islice(self._messages.items(), 1 if self._suspects else _IN_FLIGHT))
            began, first = time.monotonic(), next(iter(batch.values()))
            most_qos = 2 if began > self._qos_2_from and self._strikes < _STRIKES else 1
            without_retain = self._strikes >= _STRIKES + (first.qos == 2)
            retain = self.retains and not without_retain
            allowed = [each for each in batch.values() if not self._is_banned(each, began)]
            try:
                await session.publish(
                    (fitted(m.topic), m.payload, m.retain and retain, min(m.qos, most_qos))
                    for m in allowed
                )
            except BaseException:
                if time.monotonic() < began + _PROMPTLY:
                    self._suspect(batch)
                raise
            if without_retain:
                self.stop_retaining()
            elif self._strikes >= _STRIKES:
                log.warning("The broker refuses QoS 2, so such messages are sent at QoS 1.")
                self._qos_2_from = began + _DAY
            if allowed:
                self._just_banned = None
            self.dropped += len(batch) - len(allowed)
            self._remove(batch)

    def _is_banned(self, message: Outgoing, now: float) -> bool:
        until, size = self._banned.get(message.topic, (-math.inf, 0))
        return now < until and len(message.payload) >= size

    def _remove(self, batch: _Batch) -> None:
        for key, message in batch.items():
            if self._messages.get(key) is message:
                del self._messages[key]
                settle(message)
        self._suspects, self._strikes = max(self._suspects - 1, 0), 0
        self._sent.set()

    def _suspect(self, batch: _Batch) -> None:
        self._suspects = max(self._suspects, len(batch))
        if len(batch) == 1 and time.monotonic() >= self._struck_at + self._patience:
            self._strikes, self._struck_at = self._strikes + 1, time.monotonic()
        key, message = next(iter(batch.items()))
        if self._strikes >= _STRIKES + (message.qos == 2) + (message.retain and self.retains):
            log.error(
                "The broker hangs up when sent %r, so that topic is left out for a day. "
                "Check its limits on a packet's size and a topic's levels, and its access list.",
                message.topic[:200],
            )
            if self._patience and self._just_banned:  # it takes nothing, so no topic is to blame
                self._banned.pop(self._just_banned, None)
            self._just_banned = message.topic
            self._banned[message.topic] = time.monotonic() + _DAY, len(message.payload)
            self.dropped += 1
            self._remove({key: self._messages[key]})

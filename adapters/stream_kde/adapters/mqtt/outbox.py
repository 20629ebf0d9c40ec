"""Messages on their way to a broker, kept until it has acknowledged them.

In MQTT 3.1.1 a broker refuses a message by hanging up, so one bad message could block all others.
After a hang-up, the messages that were in flight are sent again one at a time. If one causes three
hang-ups (*strikes*), it is tried at QoS 1 if it had 2, and then without its retain flag. If that
works, every message is sent that way for a day. If not, the message is dropped, and for a day so
are those on its topic that are at least as large.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import Callable
from itertools import count, islice

from stream_kde.adapters.mqtt.packets import Outgoing
from stream_kde.adapters.mqtt.session import Session

log = logging.getLogger("stream_kde")

_IN_FLIGHT = 20  # as many as Mosquitto takes at QoS 2
_MOST_QUEUED, _MOST_TRIED = 100_000, 1_000
_STRIKES = 3
_IN_ORDER_FOR = 10  # hang-ups in a row; see `_try_another`
_PROMPTLY = 2.0  # seconds; a later hang-up is not blamed on the message
_BETWEEN_TRIES = 10.0  # seconds, in a lossless outbox, so that a brief fault drops nothing
_DAY = 86_400.0

_Batch = dict[str | int, Outgoing]


class Outbox:
    """A queue of messages to publish. `fitted` maps each one's topic to the topic that is sent.

    A retained message replaces an unsent one on its topic, unless the outbox is `lossless`.
    After a hang-up, a lossless outbox tests the broker with a copy of a message: `_try_another`.
    Only if that is accepted does the next hang-up count against the message that is being retried.
    So no message is dropped while a broker hangs up on everything.
    """

    def __init__(
        self, fitted: Callable[[str], str], *, may_retain: bool = True, lossless: bool = False
    ) -> None:
        self.dropped = 0
        self._fitted, self._lossless = fitted, lossless
        self._retain_from = -math.inf if may_retain else math.inf
        self._qos_2_from = -math.inf
        self._messages: _Batch = {}
        self._serial = count()
        self._queued, self._moved = asyncio.Event(), asyncio.Event()
        self._suspects = 0  # messages at the head that were in flight when a connection ended
        self._strikes = 0  # hang-ups that are blamed on the first message
        # Hang-ups since the broker last accepted anything, if lossless. While the number is odd,
        # the next try is with a copy of another message.
        self._unexplained = 0
        self._just_took_another = False
        self._last_taken: list[Outgoing] = []
        self._banned: dict[str, tuple[float, int]] = {}  # by topic: until when, and from what size

    def stop_retaining(self) -> None:
        if (now := time.monotonic()) > self._retain_from:
            log.warning("The broker refuses retained messages, so ours are sent unretained.")
            self._retain_from = now + _DAY

    def put(self, message: Outgoing) -> None:
        if len(self._messages) >= _MOST_QUEUED:
            self.dropped += 1
            message.done()
            return
        key = message.topic if message.retain and not self._lossless else next(self._serial)
        if replaced := self._messages.get(key):
            replaced.done()
            if not message.payload:  # it clears the topic, so it goes after all earlier messages
                del self._messages[key]
        self._messages[key] = message
        self._queued.set()

    async def wait_for_room(self, most: int = 3 * _IN_FLIGHT) -> None:
        """Wait until at most `most` messages are queued.

        Each hang-up allows one more, so that `_try_another` has more messages to choose from.
        """
        while len(self._messages) > most + min(self._unexplained, _MOST_TRIED):
            self._moved.clear()
            await self._moved.wait()

    async def publish_all(self, session: Session) -> None:
        """Runs for as long as the connection lasts."""
        while True:
            while not self._messages:
                self._queued.clear()
                await self._queued.wait()
            if self._unexplained % 2:
                await asyncio.sleep(_BETWEEN_TRIES if self._strikes else 0)
                await self._try_another(session)
            batch = dict(islice(self._messages.items(), 1 if self._suspects else _IN_FLIGHT))
            await self._publish(session, batch)
            self._remove(batch)

    async def _try_another(self, session: Session) -> None:
        """Test whether the broker accepts anything: send a copy of some message, unretained.

        The copy must not overtake a message on its topic. So it is of the last one accepted, or of
        the first that waits on some topic. Only if the broker has accepted none, however many
        were tried, may it be of any, since the queue would otherwise be blocked for good.
        """
        waiting = [*self._messages.values()]
        if self._last_taken or self._unexplained < _IN_ORDER_FOR:
            waiting = [*{each.topic: each for each in reversed(waiting)}.values()]
        other = random.choice([*self._last_taken, random.choice(waiting)])
        self._unexplained += 1
        await session.publish([Outgoing(self._fitted(other.topic), other.payload)])
        self._unexplained, self._just_took_another = 0, True

    async def _publish(self, session: Session, batch: _Batch) -> None:
        began, first = time.monotonic(), next(iter(batch.values()))
        may_blame, self._just_took_another = self._just_took_another or not self._lossless, False
        lower_qos = first.qos == 2 and self._strikes >= _STRIKES
        unretained = self._strikes >= _STRIKES + (first.qos == 2)
        qos = 1 if lower_qos or began < self._qos_2_from else 2
        retain = began > self._retain_from and not unretained
        allowed = [each for each in batch.values() if not self._is_banned(each, began)]
        try:
            await session.publish(
                Outgoing(self._fitted(topic), payload, retained and retain, min(own_qos, qos))
                for topic, payload, retained, own_qos, _ in allowed
            )
        except BaseException:
            if time.monotonic() < began + _PROMPTLY:
                self._note_hang_up(batch, may_blame)
            raise
        if unretained:
            self.stop_retaining()
        elif lower_qos:
            log.warning("The broker refuses QoS 2, so such messages are sent at QoS 1.")
            self._qos_2_from = began + _DAY
        self.dropped += len(batch) - len(allowed)
        self._last_taken = allowed[-1:] or self._last_taken

    def _is_banned(self, message: Outgoing, now: float) -> bool:
        until, size = self._banned.get(message.topic, (-math.inf, 0))
        return now < until and len(message.payload) >= size

    def _note_hang_up(self, batch: _Batch, may_blame: bool) -> None:
        is_retry, self._suspects = self._suspects > 0, max(self._suspects, len(batch))
        if len(batch) > 1:
            return
        self._unexplained += self._lossless and is_retry  # one hang-up may be a mere restart
        self._moved.set()
        if not may_blame:
            return
        self._strikes += 1
        ((key, message),) = batch.items()
        was_retained = message.retain and time.monotonic() > self._retain_from
        if self._strikes >= _STRIKES + (message.qos == 2) + was_retained:
            log.error(
                "The broker hangs up when sent %r, so that topic is left out for a day. "
                "Check its limits on a packet's size and a topic's levels, and its access list.",
                message.topic[:200],
            )
            self._banned[message.topic] = time.monotonic() + _DAY, len(message.payload)
            self.dropped += 1
            self._remove({key: self._messages[key]})

    def _remove(self, batch: _Batch) -> None:
        for key, message in batch.items():
            if self._messages.get(key) is message:
                del self._messages[key]
                message.done()
        self._suspects, self._strikes, self._unexplained = max(self._suspects - 1, 0), 0, 0
        self._moved.set()

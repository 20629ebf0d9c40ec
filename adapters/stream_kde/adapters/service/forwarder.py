"""The far end of a relay: publishes its queue of messages, in order, on the far broker.

If what is published on the far broker can reach the near one, the relay would take in its own
output, and pass a command on for ever. So it first tests whether the two are *joined*: whether they
are one broker, or linked by a bridge. If so, it puts a prefix on its topics, and ignores those.
"""

import asyncio
import logging
import secrets
from functools import partial

from stream_kde.adapters.mqtt.connection import BrokerError, are_one_broker, stay_connected
from stream_kde.adapters.mqtt.outbox import Outbox
from stream_kde.adapters.mqtt.packets import Outgoing
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.runtime.tasks import first_to_end, until, within
from stream_kde.adapters.service import roll_call
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.relay import DEFAULT_PREFIX, FarBrokerSettings
from stream_kde.adapters.storage.relay_queue import RelayQueue
from stream_kde.adapters.storage.store import StoreError

log = logging.getLogger("stream_kde")

_AFTER_REFUSAL = 15.0  # seconds
_AT_ONCE = 20  # messages read from the queue
_MOST_TESTS = 3  # a broker may hang up on a probe that its access list forbids
_TO_CROSS = 0.5  # seconds for a probe to cross a bridge


def _new_probe() -> bytes:
    """It is JSON, so that a program which parses every message on the far broker is not upset."""
    return b'{"probe":"relay-%b"}' % secrets.token_hex(8).encode()


class Forwarder:
    """Each message arrives at least once. Those in flight at a crash or a cut are sent again."""

    def __init__(
        self, settings: Settings, far: FarBrokerSettings, queue: RelayQueue, near: Link | None
    ) -> None:
        self.queue, self.connected = queue, False
        self.failure: StoreError | None = None
        """Why the queue cannot be written, while that is so."""
        self._far, self._near, self._near_broker = far, near, settings.broker
        self._was_connected = False
        self._own_prefix = f"{settings.relay.prefix or DEFAULT_PREFIX}/"
        is_one_broker = near and far.address == settings.broker.address
        self._needs_prefix = bool(settings.relay.prefix or is_one_broker)
        self._tests_left = _MOST_TESTS
        self._from_near, self._from_far = _new_probe(), _new_probe()
        if near:
            near.on_roll_call = partial(self._hear, self._from_far)
        # A second relay in a chain subscribes to the first one's output.
        self._is_chained = any(each.startswith(self._own_prefix) for each in settings.broker.topics)
        self._outbox = Outbox(lambda topic: self._prefix + topic, lossless=True)
        self._queued = asyncio.Event()

    @property
    def dropped(self) -> int:
        return self.queue.dropped + self._outbox.dropped

    @property
    def _prefix(self) -> str:
        return self._own_prefix if self._needs_prefix else ""

    def is_own(self, topic: str) -> bool:
        """Whether a message on the near broker is one that the relay has published.

        Until the test is over, one under the prefix is assumed to be, left from an earlier run.
        """
        may_be_joined = not (self._was_connected or self._is_chained)
        return (self._needs_prefix or may_be_joined) and topic.startswith(self._own_prefix)

    def flush(self) -> None:
        """Write the queue's changes, and have its new messages sent."""
        try:
            self.queue.flush()
            self.failure = None
        except StoreError as error:
            self.failure = error
        if self.queue.waiting:
            self._queued.set()

    async def run(self) -> None:
        try:
            await first_to_end(self._stay_connected(), self._fill_outbox())
        finally:
            self.flush()

    async def _stay_connected(self) -> None:
        """A broker that once took our password and now refuses it is waited for, as if down."""
        connect = partial(Session, partial(self._hear, self._from_near), largest_payload=200)
        while True:
            try:
                await stay_connected(self._far, connect, self._use)
            except BrokerError as error:
                if not self._was_connected:
                    raise
                log.error("Messages wait on disk, since %s.", error)
                await asyncio.sleep(_AFTER_REFUSAL)

    async def _use(self, session: Session) -> None:
        if self._near and self._tests_left and not (self._needs_prefix or self._was_connected):
            await self._near.subscribed.wait()
            self._tests_left -= 1
            await self._test_whether_joined(self._near, session)
        log.info("Relaying to %s%s.", self._far.address, self._prefix and f" under {self._prefix}")
        self.connected = self._was_connected = True
        try:
            await first_to_end(self._outbox.publish_all(session), session.lost())
        finally:
            self.connected = False

    async def _test_whether_joined(self, near: Link, far: Session) -> None:
        """A bridge may carry messages one way only, so a probe is published at each end."""
        if await are_one_broker(self._near_broker, self._far):
            self._needs_prefix = True
            return
        await far.subscribe([roll_call.TOPIC], qos=0)
        sent = asyncio.Event()
        near.outbox.put(Outgoing(roll_call.TOPIC, self._from_near, qos=0, done=sent.set))
        await sent.wait()
        await far.publish([Outgoing(roll_call.TOPIC, self._from_far, qos=0)])
        await within(_TO_CROSS, until(lambda: self._needs_prefix))
        await far.unsubscribe([roll_call.TOPIC])

    def _hear(self, probe: bytes, deliveries: list[Delivery]) -> None:
        """The other end's probe counts however late it comes, as it may behind a backlog."""
        self._needs_prefix |= any(each.payload == probe for each in deliveries)

    async def _fill_outbox(self) -> None:
        while True:
            self._queued.clear()
            while rows := self.queue.unsent(_AT_ONCE):
                for number, topic, payload, retain, qos in rows:
                    done = partial(self._acknowledged, number)
                    self._outbox.put(Outgoing(topic, payload, retain, qos, done))
                await self._outbox.wait_for_room()
            await self._queued.wait()

    def _acknowledged(self, number: int) -> None:
        self.queue.acknowledge(number)
        asyncio.get_running_loop().call_soon(self.flush)  # so a batch costs one write

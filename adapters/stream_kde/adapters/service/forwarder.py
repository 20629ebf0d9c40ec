"""The far end of a relay: publishes its queue of messages, in order, on the far broker."""

import asyncio
import logging
from functools import partial

from stream_kde.adapters.mqtt.connection import BrokerError, are_joined, stay_connected
from stream_kde.adapters.mqtt.outbox import Outbox
from stream_kde.adapters.mqtt.packets import Outgoing
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.runtime.tasks import first_to_end
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.relay import DEFAULT_PREFIX, FarBrokerSettings
from stream_kde.adapters.storage.relay_queue import RelayQueue
from stream_kde.adapters.storage.store import StoreError

log = logging.getLogger("stream_kde")

_AFTER_REFUSAL = 15.0  # seconds
_AT_ONCE = 20  # messages read from the queue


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
        # Without a prefix in the settings, the two ends are taken to be joined until tested.
        self._prefix = f"{settings.relay.prefix or DEFAULT_PREFIX}/"
        is_one_broker = near and far.address == settings.broker.address
        self._is_untested = not (settings.relay.prefix or is_one_broker)
        # A second relay in a chain subscribes to the first one's output.
        self._is_chained = any(each.startswith(self._prefix) for each in settings.broker.topics)
        self._outbox = Outbox(lambda topic: self._prefix + topic, lossless=True)
        self._queued = asyncio.Event()

    @property
    def dropped(self) -> int:
        return self.queue.dropped + self._outbox.dropped

    def is_own(self, topic: str) -> bool:
        """Whether a message on the near broker is one that the relay has published."""
        has_prefix = self._prefix and not (self._is_untested and self._is_chained)
        return bool(has_prefix) and topic.startswith(self._prefix)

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
        while True:
            try:
                await stay_connected(self._far, Session, self._use)
            except BrokerError as error:
                if not self._was_connected:
                    raise
                log.error("Messages wait on disk, since %s.", error)
                await asyncio.sleep(_AFTER_REFUSAL)

    async def _use(self, session: Session) -> None:
        if self._is_untested:
            if self._near:
                await self._near.subscribed.wait()
            if not (self._near and await are_joined(self._near_broker, self._far)):
                self._prefix = ""
        log.info("Relaying to %s%s.", self._far.address, self._prefix and f" under {self._prefix}")
        self.connected, self._was_connected, self._is_untested = True, True, False
        try:
            await first_to_end(self._outbox.publish_all(session), session.lost())
        finally:
            self.connected = False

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

"""The far end of a relay: publishes its queue of messages, in order, on the far broker."""

import asyncio
import logging
import secrets
from functools import partial

from stream_kde.adapters.mqtt.connection import BrokerError, are_one_broker, stay_connected
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.runtime.tasks import first_to_end
from stream_kde.adapters.service import roll_call
from stream_kde.adapters.service.link import Link
from stream_kde.adapters.service.listener import Outgoing
from stream_kde.adapters.service.outbox import Outbox
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.relay import DEFAULT_PREFIX, FarBrokerSettings
from stream_kde.adapters.storage.relay_queue import RelayQueue

log = logging.getLogger("stream_kde")

_MOST_PROBES = 3  # a broker may hang up on a subscription that it does not allow
_AFTER_REFUSAL = 15.0  # seconds
_PATIENCE = 20.0  # seconds of hang-ups that count as one against a message


class Forwarder:
    """Each message arrives at least once. Those in flight at a crash or a cut are sent again."""

    def __init__(
        self, settings: Settings, far: FarBrokerSettings, queue: RelayQueue, near: Link | None
    ) -> None:
        self.queue, self.connected = queue, False
        self.failure: OSError | None = None
        """Why the queue cannot be written, while that is so."""
        self._far, self._near, self._near_broker = far, near, settings.broker
        self._was_connected = False
        one_broker = near and far.address == settings.broker.address
        prefix = settings.relay.prefix or (DEFAULT_PREFIX if one_broker else None)
        self._prefix = f"{prefix}/" if prefix else ""
        self._probes_left = 0 if prefix else _MOST_PROBES
        # Until the probe shows two brokers, messages under the default prefix may be our own.
        self._may_be_near = not any(
            each.startswith(f"{DEFAULT_PREFIX}/") for each in settings.broker.topics
        )
        self._probe = b"relay " + secrets.token_hex(8).encode()
        self._outbox = Outbox(
            lambda topic: self._prefix + topic, latest_only=False, patience=_PATIENCE
        )
        self._progress_unsaved = False
        self._queued = asyncio.Event()

    def is_own(self, topic: str) -> bool:
        """Whether a message on the near broker is one that the relay has published."""
        if self._prefix:
            return topic.startswith(self._prefix)
        return self._may_be_near and topic.startswith(f"{DEFAULT_PREFIX}/")

    @property
    def dropped(self) -> int:
        return self.queue.dropped + self._outbox.dropped

    def flush(self) -> None:
        """Write what has been added to the queue, and have it sent."""
        try:
            self.queue.flush()
            self.failure = None
        except OSError as error:
            self.failure = error
        if self.queue.waiting:
            self._queued.set()

    async def secure(self) -> None:
        """A checkpoint says that messages were sent, so they must reach the disk before it does."""
        self.queue.flush()
        await asyncio.to_thread(self.queue.sync)

    async def drain(self) -> None:
        while self.connected and self.queue.waiting:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def run(self) -> None:
        await first_to_end(self._stay_connected(), self._fill_outbox())

    async def _stay_connected(self) -> None:
        """A broker that once took our password and now refuses it is waited for, as if down."""
        connect = partial(Session, self._hear, len(self._probe))
        while True:
            try:
                await stay_connected(self._far, connect, self._use)
            except BrokerError as error:
                if not self._was_connected:
                    raise
                log.error("Messages wait on disk, since %s.", error)
                await asyncio.sleep(_AFTER_REFUSAL)

    async def _use(self, session: Session) -> None:
        if self._near and self._probes_left:
            await self._near.subscribed.wait()
            self._probes_left -= 1
            await self._find_whether_near(session, self._near)
        self._probes_left, self._may_be_near = 0, False
        log.info("Relaying to %s%s.", self._far.address, self._prefix and f" under {self._prefix}")
        self.connected = self._was_connected = True
        try:
            await first_to_end(self._outbox.publish_all(session), session.lost())
        finally:
            self.connected = False

    async def _find_whether_near(self, session: Session, near: Link) -> None:
        """Two addresses may lead to one broker, or to two that a bridge joins.

        Then a probe sent to one is heard at the other, unless an access list drops it.
        """
        if await are_one_broker(self._near_broker, self._far):
            self._prefix = f"{DEFAULT_PREFIX}/"
            return
        await session.subscribe([roll_call.TOPIC])
        said = asyncio.Event()
        near.outbox.put(Outgoing(roll_call.TOPIC, self._probe).at_qos(0).then(said.set))
        await said.wait()
        await session.unsubscribe([roll_call.TOPIC])  # if the probe comes, it precedes this answer

    def _hear(self, deliveries: list[Delivery], _: float) -> bool:
        if any(each.payload == self._probe for each in deliveries):
            self._prefix = f"{DEFAULT_PREFIX}/"
        return True

    async def _fill_outbox(self) -> None:
        while True:
            self._queued.clear()
            for each in self.queue.unsent():
                message = Outgoing(each.topic, each.payload or b"", each.retained_at_source)
                self._outbox.put(message.at_qos(each.qos).then(self._acknowledged))
                await self._outbox.wait_for_room()
            await self._queued.wait()

    def _acknowledged(self) -> None:
        self.queue.acknowledge()
        if not self._progress_unsaved:  # once for each batch
            self._progress_unsaved = True
            asyncio.get_running_loop().call_soon(self._save_progress)

    def _save_progress(self) -> None:
        self._progress_unsaved = False
        self.queue.save_progress()

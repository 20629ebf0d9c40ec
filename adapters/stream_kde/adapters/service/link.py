"""The service's session on the broker: messages into the inbox, reports and its status out."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import count, product
from typing import Any

from aiomqtt import MqttError, Will

from stream_kde.adapters.mqtt.connection import stay_connected, subscribe
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.runtime.tasks import first_to_end, within
from stream_kde.adapters.service import roll_call
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.service.listener import Outgoing
from stream_kde.adapters.service.outbox import Outbox
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.broker import new_client_id
from stream_kde.adapters.storage.folder import service_name, status_topic

log = logging.getLogger("stream_kde")

# After a crash, downtime is counted from the last record. So a quiet link writes one this often.
_HEARTBEAT = 30
# A last will's QoS and retain flag, in order of preference. MQTT 3.1.1 gives no reason for
# refusing a connection, so each is tried in turn, and last no will.
_WILLS = (1, True), (0, True), (0, False), None
# Seconds of silence after which the broker is pinged, and after which it counts as hung.
_PING_AFTER, _HUNG_AFTER = 2, 5


class Link:
    """With a `client_id`, the broker keeps the session and queues messages while we are away."""

    def __init__(
        self,
        settings: Settings,
        inbox: Inbox,
        on_connect: Callable[[], None] = lambda: None,
        *,
        announce: bool = False,
        relaying: bool = False,
        client_id: str | None = None,
        old_topics: list[str] | None = None,
    ) -> None:
        self.subscribed = asyncio.Event()
        self.connections = 0
        self.outbox = Outbox(settings.broker.fitted, may_retain=not settings.service.trial)
        self._settings, self._inbox, self._on_connect = settings, inbox, on_connect
        self._client_id, self._old_topics = client_id, old_topics
        self._status = status_topic(settings) if announce else None
        self._bridge_modes = (True, False) if relaying else (None,)
        self._hindered = asyncio.Event()  # the inbox is full, or the journal has failed
        self._refused = False  # the journal could not take a batch
        self._closed = False
        self._first = False  # no batch has come on this connection yet
        self._will: tuple[int, bool] | None = _WILLS[0]
        self._answer = roll_call.answer_of(service_name(settings), client_id or new_client_id())
        self._on_the_roll = False  # whether we answer roll calls
        self._session: Session

    @property
    def answering(self) -> bool:
        """Whether the subscription stands, on a broker that has not hung."""
        return self.subscribed.is_set() and self._session.silent_for < _HUNG_AFTER

    @property
    def heard(self) -> float:
        """When the broker last sent anything. Ask only while it is `answering`."""
        return self._session.heard

    def stop_taking(self) -> None:
        """Leave further messages unacknowledged, for the next run."""
        self._closed = True

    async def say_goodbye(self) -> None:
        # A broker discards the last will at a clean disconnection, so publish it ourselves.
        self._announce(b"offline")
        await self.outbox.wait_for_room(0)

    async def run(self) -> None:
        while True:
            await stay_connected(self._settings.broker, self._connect, self._use)
            # The disk is full. Staying away makes the broker queue what we cannot keep.
            await asyncio.sleep(1)
            while not self._inbox.put_mark(self._session.heard, gap=True):  # noqa: ASYNC110
                await asyncio.sleep(1)

    @asynccontextmanager
    async def _connect(self, **given: Any) -> AsyncIterator[Session]:
        if self._status and not self._settings.broker.exact_id:
            self._on_the_roll = await roll_call.call_roll(self._answer, given)
        if self._client_id:
            given |= {"identifier": self._client_id, "clean_session": False}
        largest, filters = self._settings.limits.payload_bytes, self._settings.broker.topics
        attempts = list(product(self._bridge_modes, _WILLS if self._status else [None]))
        async with AsyncExitStack() as stack:
            for bridge, terms in attempts:
                will = Will(self._status, b"offline", *terms) if self._status and terms else None
                # Set first, since a kept session delivers its backlog before any subscription.
                self._refused, self._first = False, True
                self._session = Session(
                    self._take, largest, filters, _PING_AFTER, bridge, will=will, **given
                )
                try:
                    await stack.enter_async_context(self._session)
                    break
                except MqttError as error:
                    if (bridge, terms) == attempts[-1] or isinstance(error.__cause__, OSError):
                        raise
            if self._status and terms != self._will:
                self._will = terms
                if terms != _WILLS[0]:
                    # A broker that is starting up refuses too, so believe only a second refusal.
                    raise MqttError("it seems to refuse our last will")
            yield self._session

    def _take(self, deliveries: list[Delivery], now: float) -> bool:
        if self._closed or self._refused:
            return False
        if calls := [each.payload for each in deliveries if each.topic == roll_call.TOPIC]:
            if roll_call.QUESTION in calls and self._on_the_roll:
                self.outbox.put(Outgoing(roll_call.TOPIC, self._answer))
            deliveries = [each for each in deliveries if each.topic != roll_call.TOPIC]
        resumed, self._first = self._session.resumed if self._first else None, False
        # Once one batch is refused, taking a later one would put readings out of order.
        self._refused = not self._inbox.put_messages(deliveries, now, resumed)
        if self._refused:
            self._hindered.set()
        elif not self._inbox.room.is_set():
            self._session.pause()
            self._hindered.set()
        return not self._refused

    async def _use(self, session: Session) -> None:
        """Run a session until it is cut, which raises, or the journal cannot be written."""
        try:
            await first_to_end(self._regulate(), self._talk(session), self._watch(), session.lost())
            if self._status:
                goodbye = self._status, b"offline", self.outbox.retains, 1
                await within(1, partial(session.publish, [goodbye]))
        except MqttError:
            self._inbox.put_mark(self._session.heard, gap=True)
            raise
        finally:
            self.subscribed.clear()

    async def _regulate(self) -> None:
        """Resume reading whenever a full inbox has room again. Returns if the journal fails."""
        while not self._refused:
            await self._hindered.wait()
            self._hindered.clear()
            await self._inbox.room.wait()
            self._session.resume()

    async def _watch(self) -> None:
        """Record in the journal that the broker has hung, or now and then that it is only quiet."""
        session, inbox = self._session, self._inbox
        for second in count(1):
            await asyncio.sleep(1)
            if session.silent_for >= _HUNG_AFTER:
                log.warning("The broker has not answered for %d seconds.", session.silent_for)
                inbox.put_mark(session.heard, gap=True)
                while session.silent_for >= _HUNG_AFTER:  # noqa: ASYNC110
                    await asyncio.sleep(1)
            elif second % _HEARTBEAT == 0 and session.heard > inbox.time + _HEARTBEAT / 2:
                if not inbox.position:
                    log.warning("No message yet. Check the topic filter, and the access list.")
                if not self._closed:
                    inbox.put_mark(session.heard, gap=False)

    async def _talk(self, session: Session) -> None:
        """Subscribe, announce that we are online, and then publish the outbox."""
        broker = self._settings.broker
        if self._old_topics:
            await session.unsubscribe(self._old_topics)
            self._old_topics.clear()
        await subscribe(session, broker.topics)
        if self._on_the_roll:
            await session.subscribe([roll_call.TOPIC])
        self._adapt_to(session)
        self.connections += 1
        log.info("Listening to %s on %s.", ", ".join(broker.topics), broker.address)
        if self._status and self.connections == 1:
            log.info("The status is on %s.", self._status)
        self._announce(b"online")
        self._on_connect()
        self.subscribed.set()
        await self.outbox.publish_all(session)

    def _adapt_to(self, session: Session) -> None:
        """Do without what the broker has refused, and warn of that once."""
        if self._will and not self._will[1]:
            self.outbox.stop_retaining()
        if not self.connections and not session.qos:
            log.warning("The broker allows only QoS 0, so a cut or a crash can lose messages.")
        if not self.connections and session.bridge is False:
            log.warning(
                "The broker does not say which live messages are retained. The relay retains "
                "those of the topics that had a retained message when it connected."
            )
        if not self.connections and not self._will:
            log.warning("The broker refuses a last will, so a crash leaves the status online.")

    def _announce(self, status: bytes) -> None:
        if self._status:
            self.outbox.put(Outgoing(self._status, status, retain=True))

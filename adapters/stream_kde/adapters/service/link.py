"""The session on the broker: messages go into the inbox, and the outbox and a status go out."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count, product
from typing import Any

from aiomqtt import MqttError

from stream_kde.adapters.mqtt.connection import BrokerError, stay_connected
from stream_kde.adapters.mqtt.outbox import Outbox
from stream_kde.adapters.mqtt.overlaps import Overlaps
from stream_kde.adapters.mqtt.packets import Outgoing
from stream_kde.adapters.mqtt.session import Session
from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.runtime.tasks import first_to_end, until
from stream_kde.adapters.service import roll_call
from stream_kde.adapters.service.inbox import Inbox
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.broker import new_client_id
from stream_kde.adapters.storage.folder import service_name, status_topic

log = logging.getLogger("stream_kde")

# After a crash, downtime is counted from the journal's last record. So while no messages come, an
# empty record is written this often, in seconds.
_HEARTBEAT = 30
# A last will's retain flag and QoS, in order of preference. MQTT 3.1.1 gives no reason for
# refusing a connection, so each is tried in turn, and last no will.
_WILLS = (True, 1), (True, 0), (False, 0), None
# Seconds of silence after which the broker is pinged, and after which it counts as hung.
_PING_AFTER, _HUNG_AFTER = 2, 5
_MOST_RETAINED_TOPICS = 1_000_000


class _JournalError(Exception):
    """Ends a session, so that the broker queues the messages that we cannot keep."""


class Link:
    """With a `client_id`, the broker keeps the session and queues messages while we are away.

    `old_filters` are those that the session was subscribed to under earlier settings.
    """

    session: Session

    def __init__(
        self,
        settings: Settings,
        inbox: Inbox,
        client_id: str = "",
        old_filters: Sequence[str] = (),
        announce: bool = False,
        relaying: bool = False,
    ) -> None:
        self.subscribed = asyncio.Event()
        self.connections = 0
        self.outbox = Outbox(settings.broker.fitted, may_retain=not settings.service.trial)
        self.on_connect: Callable[[], None] = lambda: None
        self.on_roll_call: Callable[[list[Delivery]], None] = lambda _: None
        """Takes the messages on the roll call's topic, which never reach the inbox."""
        self.taking = True
        """Set this to False to leave further messages unacknowledged, for the next run."""
        self._settings, self._broker, self._inbox = settings, settings.broker, inbox
        self._client_id, self._relaying = client_id, relaying
        self._dropped_filters = sorted(set(old_filters).difference(self._broker.topics))
        self._status = status_topic(settings) if announce else ""
        self._will = _WILLS[0] if announce else None
        self._answer = roll_call.answer_of(service_name(settings), client_id or new_client_id())
        self._on_the_roll = False  # whether we answer services that are starting: see roll_call.py

    @property
    def answering(self) -> bool:
        """Whether the subscription stands, on a broker that has not hung."""
        return self.subscribed.is_set() and self.session.silent_for < _HUNG_AFTER

    async def say_goodbye(self) -> None:
        # A broker discards the last will at a clean disconnection, so publish it ourselves.
        self._announce(b"offline")
        await self.outbox.wait_for_room(0)

    async def run(self) -> None:
        while True:
            with suppress(_JournalError):
                await stay_connected(self._broker, self._connect, self._use)
            await asyncio.sleep(1)
            await until(lambda: self._inbox.put_mark(self.session.heard, gap=True), every=1)

    @asynccontextmanager
    async def _connect(self, **given: Any) -> AsyncIterator[Session]:
        if self._status and not self._broker.exact_id:
            self._on_the_roll = await roll_call.call_roll(self._answer, given)
        if self._client_id:
            given |= {"identifier": self._client_id, "clean_session": False}
        modes = (True, False) if self._relaying else (False,)
        attempts = list(product(modes, _WILLS if self._status else [None]))
        async with AsyncExitStack() as stack:
            for bridge, will in attempts:
                try:
                    await stack.enter_async_context(self._new_session(bridge, will, given))
                    break
                except MqttError as error:
                    if (bridge, will) == attempts[-1] or isinstance(error.__cause__, OSError):
                        raise
            is_news, self._will = will not in (self._will, _WILLS[0]), will
            if is_news:  # A broker that is starting up refuses too, so believe a second refusal.
                raise MqttError("it seems to refuse our last will")
            yield self.session

    def _new_session(self, bridge: bool, will: tuple[bool, int] | None, given: Any) -> Session:
        self._bridge, self._is_first_batch = bridge, True
        self._overlaps, self._retained_topics = Overlaps(self._broker.topics), set[str]()
        self.session = Session(
            self._take,
            is_full=self._inbox.is_full,
            largest_payload=self._settings.limits.payload_bytes,
            ping_after=_PING_AFTER,
            bridge=bridge,
            will=will and Outgoing(self._status, b"offline", *will),
            **given,
        )
        return self.session

    def _take(self, deliveries: list[Delivery]) -> bool:
        if not self.taking:
            return False
        if calls := [each for each in deliveries if each.topic == roll_call.TOPIC]:
            self.on_roll_call(calls)
            if self._on_the_roll and any(each.payload == roll_call.QUESTION for each in calls):
                self.outbox.put(Outgoing(roll_call.TOPIC, self._answer))
            deliveries = [each for each in deliveries if each.topic != roll_call.TOPIC]
        if self._relaying:
            self._interpret_retain_flags(deliveries)
        now, resumed = self.session.heard, self.session.packets.resumed
        resumed, self._is_first_batch = resumed if self._is_first_batch else None, False
        if not self._inbox.put_messages(self._overlaps.originals(deliveries, now), now, resumed):
            raise _JournalError
        return True

    def _interpret_retain_flags(self, deliveries: list[Delivery]) -> None:
        """Work out which messages the relay must publish as retained (`retained_at_source`).

        A topic's first message with the retain flag is the broker's stored copy, of unknown age, so
        it keeps `retain`. Later ones are live. In bridge mode their flag is the publisher's own.
        Otherwise they have none, and a topic that had a stored copy is assumed to retain them all.
        """
        known = self._retained_topics
        for each in deliveries:
            if each.topic in known:
                each.retained_at_source, each.retain = each.retain or not self._bridge, False
            elif each.retain:
                each.retained_at_source = True
                if len(known) < _MOST_RETAINED_TOPICS:
                    known.add(each.topic)

    async def _use(self, session: Session) -> None:
        try:
            await first_to_end(self._talk(session), self._watch(session), session.lost())
        except MqttError:
            self._inbox.put_mark(session.heard, gap=True)
            raise
        finally:
            self.subscribed.clear()

    async def _watch(self, session: Session) -> None:
        """Journal a gap if the broker stops answering, and a heartbeat if it has no messages."""
        inbox, was_hung = self._inbox, False
        for second in count(1):
            await asyncio.sleep(1)
            if (is_hung := session.silent_for >= _HUNG_AFTER) and not was_hung:
                log.warning("The broker has not answered for %d seconds.", session.silent_for)
                inbox.put_mark(session.heard, gap=True)
            elif second % _HEARTBEAT == 0 and session.heard > inbox.time + _HEARTBEAT / 2:
                if not inbox.position:
                    log.warning("No message yet. Check the topic filter, and the access list.")
                inbox.put_mark(session.heard, gap=False)
            was_hung = is_hung

    async def _talk(self, session: Session) -> None:
        """Subscribe, announce that we are online, and then publish the outbox."""
        broker = self._broker
        await session.unsubscribe(self._dropped_filters)
        # QoS 2 is asked for only in bridge mode, since AWS IoT Core never answers such a request.
        if refused := ", ".join(await session.subscribe(broker.topics, 2 if self._bridge else 1)):
            raise BrokerError(
                f"the broker refused the subscription to {refused}; check its access list"
            )
        if self._on_the_roll:
            await session.subscribe([roll_call.TOPIC])
        if self._will and not self._will[0]:
            self.outbox.stop_retaining()
        log.info("Listening to %s on %s.", ", ".join(broker.topics), broker.address)
        if not self.connections:
            self._log_terms()
        self.connections += 1
        self._announce(b"online")
        self.on_connect()
        self.subscribed.set()
        await self.outbox.publish_all(session)

    def _log_terms(self) -> None:
        if self._status:
            log.info("The status is on %s.", self._status)
        if self._status and not self._will:
            log.warning("The broker refuses a last will, so a crash leaves the status online.")
        if not self.session.qos:
            log.warning("The broker allows only QoS 0, so a cut or a crash can lose messages.")
        if self._relaying and not self._bridge:
            log.warning(
                "The broker does not say which live messages are retained. The relay retains "
                "those of the topics that had a retained message when it connected."
            )

    def _announce(self, status: bytes) -> None:
        if self._status:
            self.outbox.put(Outgoing(self._status, status, retain=True))

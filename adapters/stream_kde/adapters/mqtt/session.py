"""A connection to a broker that acknowledges messages only once its owner has stored them."""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from aiomqtt import MqttError, Will
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.client import ConnectFlags
from paho.mqtt.enums import CallbackAPIVersion

from stream_kde.adapters.mqtt.overlaps import Overlaps
from stream_kde.adapters.mqtt.tap import TappedClient
from stream_kde.adapters.readings import Delivery

# Events that are awaited like a packet's answer, under numbers that no packet has.
_CONNECTED, _ALL_ANSWERED, _NEVER = 0, -1, -2
_NOT_YET = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
_CHUNK = 1 << 15
_MOST_FILTERS = 8  # in one packet, on AWS IoT Core
_MOST_RETAINED_TOPICS = 1_000_000


class Session:
    """One connection, with the keywords and errors of `aiomqtt.Client`.

    Messages go to `take` in batches, and a batch is acknowledged if `take` returns True. A message
    that several of the `filters` cover is delivered once. The broker is pinged when it has been
    silent for `ping_after` seconds.

    For a relay, `bridge` says whether to connect in Mosquitto's bridge mode. Only in that mode does
    a broker pass on the retain flag of a live message.
    """

    def __init__(
        self,
        take: Callable[[list[Delivery], float], bool],
        largest_payload: int,
        filters: Sequence[str] = (),
        ping_after: int | None = None,
        bridge: bool | None = None,
        **given: Any,
    ) -> None:
        self.heard = time.time()
        """When the broker last sent anything."""
        self.silent_for = 0
        """For how many seconds nothing has come. Time in which we were not reading is left out."""
        self.qos = 2
        """The highest QoS to publish at. It falls if the broker grants a subscription less."""
        self.resumed = False
        """Whether the broker had kept the session."""
        self.bridge = bridge
        self._take, self._loop = take, asyncio.get_running_loop()
        self._overlaps = Overlaps(filters)
        self._retained_topics: set[str] = set()
        self._keepalive: int = given["keepalive"]
        self._ping_after = min(ping_after or self._keepalive, self._keepalive)
        self._unspoken_for = 0  # seconds since we last sent anything
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._paused = True
        self._failure: Exception | None = None
        self._paho = paho = TappedClient(
            CallbackAPIVersion.VERSION2,
            given["identifier"],
            given.get("clean_session"),
            largest_payload,
            transport=given["transport"],
            reconnect_on_failure=False,
        )
        paho.connect_async(given["hostname"], given["port"], given["keepalive"])
        paho.username_pw_set(given["username"], given["username"] and given["password"])
        paho.ws_set_options(given["websocket_path"])
        if given["tls_context"]:
            paho.tls_set_context(given["tls_context"])
        if bridge:
            paho.enable_bridge_mode()
        if isinstance(will := given.get("will"), Will):
            paho.will_set(will.topic, will.payload, will.qos, will.retain)
        paho.on_connect = lambda _, __, flags, code, ___: self._connected(flags, code)
        paho.on_disconnect = lambda _, __, ___, code, ____: self._fail(MqttError(str(code)))
        paho.on_subscribe = paho.on_unsubscribe = self._acknowledged

    async def __aenter__(self) -> Self:
        dialling = self._loop.run_in_executor(None, self._paho.reconnect)
        try:
            await asyncio.shield(dialling)
        except OSError as error:
            raise MqttError(str(error)) from error
        except asyncio.CancelledError:
            dialling.add_done_callback(lambda _: dialling.exception() or self._paho.line.close())
            raise
        self._line = self._paho.line
        if isinstance(self._line, socket.socket):
            self._line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            self.resume()
            self._timer = self._loop.call_later(1, self._keep_alive)
            if (code := await self._answer(_CONNECTED)).is_failure:
                raise MqttConnectError(code)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._paho.disconnect()
        self._write()
        self._timer.cancel()
        self._loop.remove_writer(self._line.fileno())
        self.pause()
        self._line.close()

    async def subscribe(self, topics: Sequence[str]) -> list[int]:
        """Returns the QoS that is granted to each, or 128 for a refusal."""
        granted: list[int] = []
        wanted = 2 if self.bridge else 1  # AWS IoT Core never answers a request for 2
        for start in range(0, len(topics), _MOST_FILTERS):
            some = [(topic, wanted) for topic in topics[start : start + _MOST_FILTERS]]
            granted += [code.value for code in await self._answer(self._paho.subscribe(some)[1])]
        self.qos = min([self.qos, *(qos for qos in granted if qos < wanted)])
        return granted

    async def unsubscribe(self, topics: list[str]) -> None:
        for topic in topics:
            await self._answer(self._paho.unsubscribe(topic)[1])

    async def publish(self, messages: Iterable[tuple[str, bytes, bool, int]]) -> None:
        """Send each (topic, payload, retain, QoS), and wait until the broker has them all."""
        tap, lowest = self._paho.tap, self.qos
        for topic, payload, retain, qos in messages:
            tap.publish(topic, payload, retain, min(qos, self.qos))
            lowest = min(lowest, qos)
        if not lowest:  # QoS 0 has no acknowledgement, but a broker reads packets in order
            tap.ping()
        if tap.unanswered:
            await self._answer(_ALL_ANSWERED)

    async def lost(self) -> None:
        """Waits for the connection to end, and raises why."""
        await self._answer(_NEVER)

    def pause(self) -> None:
        """Stop reading the socket, so that the broker has to hold what it has for us."""
        self._paused = True
        self._loop.remove_reader(self._line.fileno())

    def resume(self) -> None:
        if not self._failure:
            self._paused = False
            self._loop.add_reader(self._line.fileno(), self._read)

    async def _answer(self, number: int | None) -> Any:
        """Wait for the answer to a packet.

        It may queue behind a backlog, so there is no timeout. The keepalive detects a dead broker.
        """
        self._write()
        if self._failure or number is None:
            raise self._failure or MqttError("not connected")
        self._answers[number] = answer = self._loop.create_future()
        return await answer

    def _connected(self, flags: ConnectFlags, code: object) -> None:
        self.resumed = flags.session_present
        self._answered(_CONNECTED, code)

    def _acknowledged(self, _: object, __: object, number: int, codes: object, ___: object) -> None:
        self._answered(number, codes)

    def _answered(self, number: int, answer: object) -> None:
        if (waiting := self._answers.pop(number, None)) and not waiting.done():
            waiting.set_result(answer)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, OSError):
            hint = "; does it want TLS, a client certificate, or another client id?" * (
                _CONNECTED in self._answers
            )
            error = MqttError(f"it hung up{hint}")
        self._failure = self._failure or error
        self.pause()
        for waiting in self._answers.values():
            if not waiting.done():
                waiting.set_exception(self._failure)

    def _keep_alive(self) -> None:
        self._timer = self._loop.call_later(1, self._keep_alive)
        self.silent_for = 0 if self._paused else self.silent_for + 1
        self._unspoken_for += 1
        if self.silent_for > self._ping_after + self._keepalive:
            self._fail(MqttError("it has stopped answering"))
        elif self._paho.is_connected() and (
            self.silent_for == self._ping_after or self._unspoken_for >= self._keepalive - 1
        ):
            self._paho.tap.ping()
        self._write()

    def _read(self) -> None:
        tap = self._paho.tap
        try:
            # TLS may hold bytes that the event loop cannot see.
            while data := self._line.recv(_CHUNK):
                self.heard, self.silent_for = time.time(), 0
                deliveries, acknowledgements = tap.feed(data)
                while tap.for_paho and self._paho.socket():
                    self._paho.loop_read()
                if not tap.unanswered:
                    self._answered(_ALL_ANSWERED, None)
                if self.bridge is not None:
                    self._interpret_retain_flags(deliveries)
                originals = self._overlaps.originals(deliveries, self.heard)
                if deliveries and self._take(originals, self.heard):
                    tap.unsent += acknowledgements
                if not (hasattr(self._line, "pending") and self._line.pending()):
                    return self._write()
            raise ConnectionResetError
        except _NOT_YET:
            self._write()
        except Exception as error:
            self._fail(error)

    def _interpret_retain_flags(self, deliveries: list[Delivery]) -> None:
        """Only a topic's first flagged message on a connection is a replay of unknown age.

        Outside bridge mode no other is flagged, and the replay stands for those that follow it.
        """
        known = self._retained_topics
        for each in deliveries:
            if each.topic in known:
                each.retained_at_source, each.retain = each.retain or not self.bridge, False
            elif each.retain:
                each.retained_at_source = True
                if len(known) < _MOST_RETAINED_TOPICS:
                    known.add(each.topic)

    def _write(self) -> None:
        unsent = self._paho.tap.unsent
        try:
            if unsent:
                del unsent[: self._line.send(bytes(unsent))]
                self._unspoken_for = 0
        except _NOT_YET:
            pass
        except OSError as error:
            unsent.clear()
            self._fail(error)
        if unsent:
            self._loop.add_writer(self._line.fileno(), self._write)
        else:
            self._loop.remove_writer(self._line.fileno())

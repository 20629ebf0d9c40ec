"""A connection to a broker that acknowledges messages only once its owner has stored them."""

import asyncio
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

from aiomqtt import MqttError
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.client import Client, convert_connack_rc_to_reason_code
from paho.mqtt.enums import CallbackAPIVersion, ConnackCode

from stream_kde.adapters.mqtt.packets import Outgoing, Packets
from stream_kde.adapters.readings import Delivery

_NOT_YET = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
_CHUNK = 1 << 15
_MOST_FILTERS = 8  # in one packet, on AWS IoT Core
_PAUSE = 0.01  # seconds between looks at whether there is room again


class Session:
    """One connection, with the keywords and errors of `aiomqtt.Client`. Make one request at a time.

    Incoming messages go to `take` in batches, and a batch is acknowledged unless `take` returns
    False. Nothing is read while `is_full()`, so the broker has to queue. The broker is pinged after
    `ping_after` seconds of silence. `bridge` asks for Mosquitto's bridge mode, in which live
    messages keep the retain flag that their publisher set.
    """

    def __init__(
        self,
        take: Callable[[list[Delivery]], object] = lambda _: None,
        *,
        is_full: Callable[[], bool] = lambda: False,
        largest_payload: int = sys.maxsize,
        ping_after: int = sys.maxsize,
        bridge: bool = False,
        will: Outgoing | None = None,
        **given: Any,
    ) -> None:
        self.packets = Packets(largest_payload)
        self.heard = time.time()
        """When the broker last sent anything."""
        self.silent_for = 0
        """For how many seconds nothing has come. Time in which we were not reading is left out."""
        self.qos = 2
        """The highest QoS to publish at. It falls if the broker grants a subscription less."""
        self._take, self._is_full, self._loop = take, is_full, asyncio.get_running_loop()
        self._keepalive: int = given["keepalive"]
        self._ping_after = min(ping_after, self._keepalive)
        self._answered, self._ended = asyncio.Event(), asyncio.Event()
        self._failure: Exception = MqttError("it is closed")
        self._paho = paho = Client(
            CallbackAPIVersion.VERSION2,
            given["identifier"],
            given.get("clean_session"),
            transport=given["transport"],
        )
        paho.connect_async(given["hostname"], given["port"], self._keepalive)
        paho.username_pw_set(given["username"], given["username"] and given["password"])
        paho.ws_set_options(given["websocket_path"])
        if given["tls_context"]:
            paho.tls_set_context(given["tls_context"])
        if bridge:
            paho.enable_bridge_mode()
        if will:
            paho.will_set(will.topic, will.payload, will.qos, will.retain)

    async def __aenter__(self) -> Self:
        try:
            await asyncio.to_thread(self._paho.reconnect)  # which dials, and sends CONNECT
        except OSError as error:
            raise MqttError(str(error)) from error
        self._socket: Any = self._paho.socket()
        if not self._socket:
            raise MqttError("it hung up")
        if isinstance(self._socket, socket.socket):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._read_on()
        self._loop.call_later(1, self._keep_alive, 1)
        try:
            await self._answers()
            if code := sum(self.packets.codes):
                raise MqttConnectError(convert_connack_rc_to_reason_code(ConnackCode(code)))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        """After an error no DISCONNECT is sent, so the broker publishes our last will."""
        self.packets.disconnect()
        self._write()
        self._end(self._failure)
        self._socket.close()

    async def subscribe(self, filters: Sequence[str], qos: int = 1) -> list[str]:
        """Returns the filters that the broker refused."""
        granted = b""
        for start in range(0, len(filters), _MOST_FILTERS):
            self.packets.subscribe(filters[start : start + _MOST_FILTERS], qos)
            await self._answers()
            granted += self.packets.codes
        self.qos = min([self.qos, *(code for code in granted if code < qos)])
        return [each for each, code in zip(filters, granted, strict=False) if code > 2]

    async def unsubscribe(self, filters: Iterable[str]) -> None:
        for each in filters:
            self.packets.unsubscribe(each)
            await self._answers()

    async def publish(self, messages: Iterable[Outgoing], leaving: int = 0) -> None:
        """Send the messages, and wait until at most `leaving` are unacknowledged."""
        lowest = self.qos
        for each in messages:
            self.packets.publish(each.topic, each.payload, each.retain, min(each.qos, self.qos))
            lowest = min(lowest, each.qos)
        # QoS 0 has no acknowledgement, but the answer to a later ping shows that it was read.
        await (self._answers(leaving) if lowest else self.ping())

    async def ping(self) -> None:
        self.packets.ping()
        await self._answers()

    async def lost(self) -> None:
        """Wait for the connection to end, and raise why."""
        await self._ended.wait()
        raise self._failure

    async def _answers(self, leaving: int = 0) -> None:
        """Send our requests, and wait for the broker's answers.

        They may queue behind a backlog, so there is no timeout. Pings detect a dead broker.
        """
        self._write()
        while self.packets.unanswered > leaving:
            if self._ended.is_set():
                raise self._failure
            self._answered.clear()
            await self._answered.wait()

    def _end(self, error: Exception) -> None:
        if not self._ended.is_set():
            hint = "; does it want TLS, WebSockets, a client certificate, or another client id?"
            hung_up = MqttError("it hung up" + hint * (self.packets.resumed is None))
            self._failure = hung_up if isinstance(error, OSError) else error
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._ended.set()
            self._answered.set()

    def _keep_alive(self, second: int) -> None:
        self.silent_for += 1
        if self.silent_for > self._ping_after + self._keepalive:
            self._end(MqttError("it has stopped answering"))
        is_due = self.silent_for == self._ping_after or second % max(self._keepalive - 1, 1) == 0
        if is_due and self.packets.resumed is not None:
            self.packets.ping()
            self._write()
        if not self._ended.is_set():
            self._loop.call_later(1, self._keep_alive, second + 1)

    def _read_on(self) -> None:
        """Resume reading the socket, as soon as the owner has room for more messages."""
        self.silent_for = 0
        if self._ended.is_set():
            return
        if self._is_full():
            self._loop.remove_reader(self._socket.fileno())
            self._loop.call_later(_PAUSE, self._read_on)
        else:
            self._loop.add_reader(self._socket.fileno(), self._read)

    def _read(self) -> None:
        try:
            is_readable = True
            while is_readable:
                with suppress(*_NOT_YET):  # as after a partial TLS record, or a WebSocket ping
                    self._take_bytes(self._socket.recv(_CHUNK))
                # TLS may hold decrypted bytes, for which the event loop would not wake us.
                is_readable = hasattr(self._socket, "pending") and self._socket.pending() > 0
        except Exception as error:
            self._end(error)
        self._write()
        if self._is_full():
            self._read_on()

    def _take_bytes(self, data: bytes) -> None:
        if not data:
            raise ConnectionResetError
        self.heard, self.silent_for = time.time(), 0
        deliveries, acknowledgements = self.packets.feed(data)
        self._answered.set()
        if deliveries and self._take(deliveries) is not False:
            self.packets.unsent += acknowledgements

    def _write(self) -> None:
        if self._ended.is_set() or not (unsent := self.packets.unsent):
            return
        try:
            with suppress(*_NOT_YET):
                del unsent[: self._socket.send(unsent[:_CHUNK])]
        except OSError as error:
            self._end(error)
            return
        if unsent:
            self._loop.add_writer(self._socket.fileno(), self._write)
        else:
            self._loop.remove_writer(self._socket.fileno())

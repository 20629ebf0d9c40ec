"""aiomqtt's client, mended where a process that reconnects for a year would trip on it."""

import asyncio
import math
import threading
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Self, TypeVar

import aiomqtt

Result = TypeVar("Result")


class Client(aiomqtt.Client):
    """Good for one connection, and closes its socket however that ends."""

    _abandoned = False

    async def __aenter__(self) -> Self:
        self._loop_thread = threading.current_thread()
        try:
            return await super().__aenter__()
        except BaseException:
            self._abandon()
            raise

    async def __aexit__(self, *exception: Any) -> None:
        try:
            # A goodbye that times out must not hide why the block ended.
            with suppress(aiomqtt.MqttError):
                await super().__aexit__(*exception)
        finally:
            self._abandon()

    async def _wait_for(self, fut: Awaitable[Result], timeout: float | None) -> Result:  # noqa: ASYNC109
        # Before Python 3.12, aiomqtt's `wait_for` loses a Ctrl-C that comes with an answer.
        seconds = self.timeout if timeout is None else timeout
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                return await fut
        except TimeoutError:
            raise aiomqtt.MqttError("it did not answer in time") from None

    def _abandon(self) -> None:
        # Otherwise a late answer would revive this connection beside its successor.
        self._abandoned = True
        self._client._sock_close()
        for future in (self._connected, self._disconnected):
            if future.done() and not future.cancelled():
                future.exception()  # marks it as seen

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        if self._abandoned:
            raise ConnectionAbortedError  # in the connecting thread, whose caller was cancelled
        super()._on_socket_open(client, userdata, sock)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        # aiomqtt always defers this, by when the socket may be flushed, closed, or another's.
        if threading.current_thread() is not self._loop_thread:
            self._loop.call_soon_threadsafe(self._on_socket_register_write, client, userdata, sock)
        elif client.socket() is sock:
            self._loop.add_writer(sock.fileno(), client.loop_write)

    def _on_disconnect(self, *arguments: Any, **keywords: Any) -> None:
        connected: asyncio.Future[None] = self._connected
        if not connected.done():
            # aiomqtt would wait for its timeout, and give that as the reason.
            connected.set_exception(
                aiomqtt.MqttError("it hung up; does it want TLS, or a client certificate?")
            )
        elif not connected.cancelled():
            super()._on_disconnect(*arguments, **keywords)

"""Takes incoming messages off an aiomqtt connection in batches, and acknowledges them afterwards.

Left alone, paho (under aiomqtt) makes four system calls a message, holds a message of any size in
memory, and cannot be asked to wait. So PUBLISH packets are read here, and every other packet is
passed on to paho. Only this package uses private names of those two libraries.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, cast

import aiomqtt

# Topic, payload (None if it was too large to keep) and retain flag.
Delivery = tuple[str, bytes | None, bool]

# MQTT 3.1.1, sections 2.2, 3.3 and 3.4.
_PUBLISH, _QOS, _RETAIN = 3, 0b110, 0b1
_PUBACK = b"\x40\x02"
_CHUNK = 1 << 15


class Splitter:
    """Bytes from a broker in, however they are cut; messages, acknowledgements and the rest out."""

    def __init__(self, largest_payload: int) -> None:
        self._largest = largest_payload
        self._held = bytearray()
        self._needed = 0
        self._surplus = 0  # bytes of an oversized payload still to come

    def feed(self, data: bytes) -> tuple[list[Delivery], bytearray, list[bytes]]:
        deliveries: list[Delivery] = []
        acknowledgements = bytearray()
        others: list[bytes] = []
        if self._surplus:
            data, self._surplus = data[self._surplus :], max(self._surplus - len(data), 0)
        if self._held:
            self._held += data
            if len(self._held) < self._needed:
                return deliveries, acknowledgements, others
            data = bytes(self._held)
        start, size, self._needed = 0, len(data), 0
        while start + 2 <= size:
            flags, length, body = data[start], data[start + 1], start + 2
            if length > 127:
                length, body = _long_length(data, start + 1)
            end = needed = body + length
            is_message = flags >> 4 == _PUBLISH
            if is_message and body + 2 <= size:
                topic_end = body + 2 + (data[body] << 8 | data[body + 1])
                payload = topic_end + 2 if flags & _QOS else topic_end
                kept = end - payload <= self._largest
                needed = end if kept else payload
            elif is_message:
                needed = size + 1
            if needed > size:
                self._needed = needed - start
                break
            if is_message:
                topic = data[body + 2 : topic_end].decode(errors="replace")
                deliveries.append((topic, data[payload:end] if kept else None, flags & _RETAIN > 0))
                if flags & _QOS:
                    acknowledgements += _PUBACK + data[topic_end:payload]
            else:
                others.append(data[start:end])
            start = end
        self._held = bytearray(data[start:])
        self._surplus += max(start - size, 0)
        return deliveries, acknowledgements, others


def _long_length(data: bytes, start: int) -> tuple[int, int]:
    """A length of seven bits a byte, and where it ends: past `data` if it is incomplete."""
    length = 0
    for index, byte in enumerate(data[start : start + 4]):
        length |= (byte & 127) << 7 * index
        if byte < 128:
            return length, start + index + 1
    if start + 4 <= len(data):
        raise ConnectionError("the broker sent a malformed packet")
    return 0, len(data) + 1


class Tap:
    """Put on a client before it connects. A batch is acknowledged if `take` returns True."""

    def __init__(
        self, client: aiomqtt.Client, largest_payload: int, take: Callable[[list[Delivery]], bool]
    ) -> None:
        self.heard = time.time()
        """When the broker last sent anything."""
        self._take = take
        self._splitter = Splitter(largest_payload)
        self._for_paho = bytearray()
        self._closed = False
        self._paho = cast(Any, client)._client
        self._receive, self._paho._sock_recv = self._paho._sock_recv, self._pass_on
        self._paho_read, self._paho.loop_read = self._paho.loop_read, self._read

    def pause(self) -> None:
        """Stop reading the socket, so that the broker has to hold what it has for us."""
        if socket := self._paho.socket():
            asyncio.get_running_loop().remove_reader(socket.fileno())

    def resume(self) -> None:
        if socket := self._paho.socket():
            asyncio.get_running_loop().add_reader(socket.fileno(), self._read)

    def _read(self) -> None:
        try:
            while self._read_chunk() and self._decrypted_bytes_wait():
                pass
        except BlockingIOError:
            pass
        except OSError:
            self._closed = True
            self._paho_read()

    def _read_chunk(self) -> bool:
        data = self._receive(_CHUNK)
        if not data:
            raise ConnectionResetError
        self.heard = time.time()
        deliveries, acknowledgements, others = self._splitter.feed(data)
        for packet in others:
            self._for_paho += packet
            self._paho_read()
        if deliveries and self._take(deliveries) and acknowledgements:
            self._acknowledge(acknowledgements)
        return self._paho.socket() is not None

    def _decrypted_bytes_wait(self) -> bool:
        """TLS may hold bytes that the event loop cannot see."""
        socket = self._paho.socket()
        return hasattr(socket, "pending") and bool(socket.pending())

    def _acknowledge(self, packets: bytearray) -> None:
        # Queued behind whatever paho has half written, and sent now rather than a loop turn later.
        self._paho._out_packet.append(
            {"command": _PUBACK[0], "packet": packets, "pos": 0, "to_process": len(packets)}
        )
        self._paho.loop_write()

    def _pass_on(self, size: int) -> bytes:
        if not self._for_paho and not self._closed:
            raise BlockingIOError
        data = bytes(self._for_paho[:size])
        del self._for_paho[:size]
        return data

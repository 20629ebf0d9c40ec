"""Stands between paho and its socket, and handles PUBLISH packets and pings in batches.

paho is left with dialling, connecting and subscribing. Given messages too, it would hold a payload
of any size in memory, and add half to the cost of each. It has no public way to be given a socket,
so its version is pinned for the one private name that is used here, `_create_socket`.
"""

from itertools import cycle
from typing import Any

from paho.mqtt.client import Client

from stream_kde.adapters.readings import Delivery

# Packet types and flags, from sections 2.2 and 3.3 to 3.13 of MQTT 3.1.1.
_PUBLISH, _DUP, _QOS, _RETAIN = 0x30, 0b1000, 0b110, 0b1
_PUBACK, _PUBREC, _PUBREL, _PUBCOMP, _PINGREQ, _PINGRESP = 0x40, 0x50, 0x62, 0x70, 0xC0, 0xD0
_RECEIPT_BY_QOS = b"", bytes([_PUBACK, 2]), bytes([_PUBREC, 2])
_OUR_PACKET_IDS = range(64_000, 65_000)  # paho numbers its few packets from 1


class Tap:
    """The socket that paho sees. It does no I/O: `feed` it, and send what is `unsent`."""

    def __init__(self, largest_payload: int) -> None:
        self.for_paho, self.unsent = bytearray(), bytearray()
        self.unanswered = 0
        """How many of our messages and pings the broker has yet to acknowledge."""
        self._largest = largest_payload
        self._packet_ids = cycle(_OUR_PACKET_IDS)
        self._held = bytearray()  # the start of an incomplete packet
        self._needed = 0
        self._surplus = 0  # bytes of an oversized payload still to come

    def publish(self, topic: str, payload: bytes, retain: bool, qos: int) -> None:
        name = topic.encode()
        packet_id = next(self._packet_ids).to_bytes(2) if qos else b""
        body = len(name).to_bytes(2) + name + packet_id + payload
        self.unsent.append(_PUBLISH | qos << 1 | retain)
        length = len(body)
        while length > 127:
            self.unsent.append(length & 127 | 128)
            length >>= 7
        self.unsent.append(length)
        self.unsent += body
        self.unanswered += qos > 0

    def ping(self) -> None:
        self.unsent += bytes([_PINGREQ, 0])
        self.unanswered += 1

    def recv(self, size: int) -> bytes:
        if not (data := bytes(self.for_paho[:size])):
            raise BlockingIOError
        del self.for_paho[:size]
        return data

    def send(self, data: bytes) -> int:
        self.unsent += data
        return len(data)

    def close(self) -> None:
        pass

    def setblocking(self, flag: bool) -> None:
        pass

    def feed(self, data: bytes) -> tuple[list[Delivery], bytearray]:
        """The messages in a broker's bytes, however they are cut, and their acknowledgements."""
        deliveries: list[Delivery] = []
        acknowledgements = bytearray()
        if self._surplus:
            data, self._surplus = data[self._surplus :], max(self._surplus - len(data), 0)
        if self._held:
            self._held += data
            if len(self._held) < self._needed:
                return deliveries, acknowledgements
            data = bytes(self._held)
        start, size, self._needed = 0, len(data), 0
        while start + 2 <= size:
            flags, length, body = data[start], data[start + 1], start + 2
            if length > 127:
                length, body = _long_length(data, start + 1)
            end = needed = body + length
            is_message = flags & 0xF0 == _PUBLISH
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
                body_kept = data[payload:end] if kept else None
                deliveries.append(delivery := Delivery(topic, body_kept, flags & _RETAIN > 0))
                if flags & _QOS:
                    delivery.qos = qos = 1 if flags & _QOS == 0b010 else 2
                    delivery.packet = data[topic_end] << 8 | data[topic_end + 1]
                    delivery.resent = flags & _DUP > 0
                    acknowledgements += _RECEIPT_BY_QOS[qos] + data[topic_end:payload]
            elif flags in (_PUBACK, _PUBCOMP, _PINGRESP):
                self.unanswered -= 1
            elif flags == _PUBREC:
                self.unsent += bytes([_PUBREL, 2]) + data[body:end]
            else:
                self.for_paho += data[start:end]
            start = end
        self._held = bytearray(data[start:])
        self._surplus += max(start - size, 0)
        return deliveries, acknowledgements


def _long_length(data: bytes, start: int) -> tuple[int, int]:
    """Decode a variable-length integer. Its end is given as past `data` if it is incomplete."""
    length = 0
    for index, byte in enumerate(data[start : start + 4]):
        length |= (byte & 127) << 7 * index
        if byte < 128:
            return length, start + index + 1
    if start + 4 <= len(data):
        raise ConnectionError("the broker sent a malformed packet")
    return 0, len(data) + 1


class TappedClient(Client):
    """paho's `userdata` is the largest payload to keep. Once dialled, `line` is the real socket."""

    def _create_socket(self) -> Any:
        self.line: Any = super()._create_socket()
        self.line.setblocking(False)
        self.tap = Tap(self.user_data_get())
        return self.tap

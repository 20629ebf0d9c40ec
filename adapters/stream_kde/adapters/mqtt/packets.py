"""The packets of an open MQTT 3.1.1 connection, written and read in batches, with no I/O.

paho opens the connection, but is not given its messages. It would acknowledge one at QoS 2 before
we could store it, hold a payload of any size in memory, and add half to the cost of each.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from stream_kde.adapters.readings import Delivery

# Packet types and flags, from sections 2.2 and 3.1 to 3.14 of the specification.
_CONNACK, _PINGREQ, _DISCONNECT = 0x20, 0xC0, 0xE0
_SUBSCRIBE, _SUBACK, _UNSUBSCRIBE = 0x82, 0x90, 0xA2
_PUBLISH, _DUP, _QOS, _RETAIN = 0x30, 0b1000, 0b110, 0b1
_PUBACK, _PUBREC, _PUBREL, _PUBCOMP = 0x40, 0x50, 0x62, 0x70
_UNSUBACK, _PINGRESP = 0xB0, 0xD0
_ANSWERS = _CONNACK, _SUBACK, _UNSUBACK, _PUBACK, _PUBCOMP, _PINGRESP
_RECEIPT_BY_QOS = b"", bytes([_PUBACK, 2]), bytes([_PUBREC, 2])
_MALFORMED = "the broker sent a malformed packet"


class Outgoing(NamedTuple):
    """A message to publish. Under `--trial`, `retain` is ignored."""

    topic: str
    payload: bytes
    retain: bool = False
    qos: int = 1
    done: Callable[[], None] = lambda: None

    def then(self, done: Callable[[], None]) -> "Outgoing":
        """A copy that calls `done` once the broker has acknowledged it, or it is given up."""
        return self._replace(done=done)


class Packets:
    """Our side of one connection. Its owner sends what is `unsent`, and `feed`s it what arrives."""

    def __init__(self, largest_payload: int) -> None:
        self.unsent = bytearray()
        self.unanswered = 1
        """How many of our packets the broker has yet to answer. The first is paho's CONNECT."""
        self.resumed: bool | None = None
        """Whether the broker had kept the session. None until it has answered CONNECT."""
        self.codes = b""
        """The return codes in the last answer to CONNECT or SUBSCRIBE."""
        self._largest = largest_payload
        self._packet_ids = ((number % 0xFFFF + 1).to_bytes(2) for number in count())
        self._held = bytearray()  # the start of an incomplete packet
        self._needed = 0  # bytes that must be held before it is worth parsing them again
        self._surplus = 0  # bytes of an oversized payload still to come

    def subscribe(self, filters: Sequence[str], qos: int) -> None:
        requests = b"".join(_field(each) + bytes([qos]) for each in filters)
        self._write(_SUBSCRIBE, next(self._packet_ids) + requests)

    def unsubscribe(self, topic_filter: str) -> None:
        self._write(_UNSUBSCRIBE, next(self._packet_ids) + _field(topic_filter))

    def publish(self, topic: str, payload: bytes, retain: bool, qos: int) -> None:
        body = _field(topic) + (next(self._packet_ids) if qos else b"") + payload
        self._write(_PUBLISH | qos << 1 | retain, body, is_request=qos > 0)

    def ping(self) -> None:
        self._write(_PINGREQ, b"")

    def disconnect(self) -> None:
        self._write(_DISCONNECT, b"", is_request=False)

    def feed(self, data: bytes) -> tuple[list[Delivery], bytearray]:
        """Parse the next bytes from the broker, which may end in the middle of a packet.

        Returns the complete messages, and the acknowledgements to send once they are stored.
        """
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
                if payload > end:
                    raise ConnectionError(_MALFORMED)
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
            else:
                self._take_control(flags, data[body:end])
            start = end
        self._held = bytearray(data[start:])
        self._surplus += max(start - size, 0)
        return deliveries, acknowledgements

    def _take_control(self, kind: int, body: bytes) -> None:
        """Handle any packet but PUBLISH: a step of the QoS 2 handshake, or a request's answer."""
        if kind in (_PUBREC, _PUBREL):
            self._write(_PUBREL if kind == _PUBREC else _PUBCOMP, body, is_request=False)
            return
        if kind not in _ANSWERS:  # a web server's error page must not pass for acknowledgements
            raise ConnectionError(_MALFORMED)
        self.unanswered -= 1
        if kind == _CONNACK:
            self.resumed, self.codes = body[:1] == b"\1", body[1:]
        elif kind == _SUBACK:
            self.codes = body[2:]

    def _write(self, kind: int, body: bytes, is_request: bool = True) -> None:
        self.unsent.append(kind)
        length = len(body)
        while length > 127:
            self.unsent.append(length & 127 | 128)
            length >>= 7
        self.unsent.append(length)
        self.unsent += body
        self.unanswered += is_request


def _field(text: str) -> bytes:
    data = text.encode()
    return len(data).to_bytes(2) + data


def _long_length(data: bytes, start: int) -> tuple[int, int]:
    """Decode a variable-length integer. Its end is given as past `data` if it is incomplete."""
    length = 0
    for index, byte in enumerate(data[start : start + 4]):
        length |= (byte & 127) << 7 * index
        if byte < 128:
            return length, start + index + 1
    if start + 4 <= len(data):
        raise ConnectionError(_MALFORMED)
    return 0, len(data) + 1

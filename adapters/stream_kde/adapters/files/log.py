"""MQTT traffic as `mosquitto_sub -F %j` writes it: one JSON object a message."""

import base64
import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from stream_kde.adapters.decoding.times import to_time
from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.readings import Message

# A line on this topic says that the recorder was not listening from that time on.
GAP_TOPIC = f"{OUTPUT_PREFIX}/record/gap"


class Gap(NamedTuple):
    time: float


def time_of(event: Message | Gap) -> float:
    return event.time if isinstance(event, Gap) else event.received


class _Line(msgspec.Struct):
    tst: str | float
    topic: str
    retain: int | bool = 0
    payload: msgspec.Raw = msgspec.Raw(b"null")
    payload_base64: bytes | None = None  # Added by `record`, for a payload that is not UTF-8.


_decode = msgspec.json.Decoder(_Line).decode
_decode_text = msgspec.json.Decoder(str).decode


def is_log(lines: Iterable[bytes]) -> bool:
    return any(_event(line) is not None for line in lines)


def read_log(blocks: Iterable[bytes], summary: ReadSummary) -> Iterator[Message | Gap]:
    for block in blocks:
        for line in filter(bytes.strip, block.splitlines()):
            summary.rows += 1
            if (event := _event(line)) is None:
                summary.skip_rows("lines without a message", 1, line[:60].decode(errors="replace"))
            else:
                yield event


def log_line(message: Message, qos: int = 0) -> bytes:
    """A message as a line, with its line end."""
    text = message.payload.decode(errors="replace")
    line = {
        "tst": datetime.fromtimestamp(message.received, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z"),
        "topic": message.topic,
        "qos": qos,
        "retain": int(message.retain),
        "payloadlen": len(message.payload),
        "payload": text,
    }
    if text.encode() != message.payload:
        line["payload_base64"] = base64.b64encode(message.payload).decode()
    return msgspec.json.encode(line) + b"\n"


def _event(text: bytes) -> Message | Gap | None:
    try:
        line = _decode(text)
    except (ValueError, RecursionError):
        return None
    # Some builds print local time followed by both a Z and its offset.
    stamp = line.tst.replace("Z+", "+").replace("Z-", "-") if type(line.tst) is str else line.tst
    received = to_time(stamp)[0]
    if not math.isfinite(received):
        return None
    if line.topic == GAP_TOPIC:
        return Gap(received)
    payload = line.payload_base64 or _payload(bytes(line.payload))
    return Message(line.topic, payload, received, bool(line.retain))


def _payload(written: bytes) -> bytes:
    """`%j` writes a payload as a string, or null if it is empty; `%J` writes it as it is."""
    try:
        return b"" if written == b"null" else _decode_text(written).encode()
    except ValueError:
        return written

"""MQTT traffic as `mosquitto_sub -F %j` writes it: one JSON object a message."""

import base64
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from stream_kde.adapters.decoding.times import FARTHEST_TIME, to_time
from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.readings import Message

# A line on this topic says that the recorder was not listening from that time on.
GAP_TOPIC = f"{OUTPUT_PREFIX}/record/gap"


class Gap(NamedTuple):
    time: float


def time_of(event: Message | Gap) -> float:
    return event.time if isinstance(event, Gap) else event.received


class _Line(msgspec.Struct, gc=False):
    tst: str | float
    topic: str
    retain: int | bool = 0
    payload: msgspec.Raw = msgspec.Raw(b"null")
    payload_base64: bytes | None = None  # Added by `record`, for a payload that is not UTF-8.


_DECODER, _decode_text = msgspec.json.Decoder(_Line), msgspec.json.Decoder(str | None).decode


def is_log(lines: Iterable[bytes]) -> bool:
    return any(True for _ in read_log(lines, ReadSummary()))


def read_log(blocks: Iterable[bytes], summary: ReadSummary) -> Iterator[Message | Gap]:
    for block in blocks:
        try:
            lines = _DECODER.decode_lines(block)
        except (ValueError, RecursionError):
            if len(each := block.splitlines()) > 1:  # Only the lines that are at fault are lost.
                yield from read_log(each, summary)
                continue
            lines = [_Line("", block.decode(errors="replace"))]
        summary.rows += len(lines)
        for line in lines:
            time: Any = line.tst
            if type(time) is str:  # Some builds print local time followed by a Z and its offset.
                time = to_time(time.replace("Z+", "+").replace("Z-", "-"))[0]
            elif not 0 <= time < FARTHEST_TIME:
                time = to_time(time)[0]
            if time != time:
                summary.skip_rows("lines without a message", 1, line.topic)
            elif line.topic == GAP_TOPIC:
                yield Gap(time)
            else:
                try:  # `%j` writes a payload as a string, or as null if it is empty.
                    payload = line.payload_base64 or (_decode_text(line.payload) or "").encode()
                except ValueError:  # `%J` writes it as it is.
                    payload = bytes(line.payload)
                yield Message(line.topic, payload, time, bool(line.retain))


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

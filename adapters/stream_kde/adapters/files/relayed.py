"""A recording through the relay, on recorded time. What would have been sent is written out."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from stream_kde.adapters.decoding.decoder import Decoder
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.files.account import FileError
from stream_kde.adapters.files.log import GAP_TOPIC, Gap, log_line
from stream_kde.adapters.files.recording import Recording
from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.readings import Delivery, Found, Message, Value
from stream_kde.adapters.relay.decisions import Contents, Relay

Write = Callable[[bytes], object]
# A message, what was found in it, and its arrival; or the time at which messages stopped coming.
_Step = tuple[Delivery, Contents, float] | Gap


class _RowContents(NamedTuple):
    carried: Sequence[Found]
    rest: Sequence[tuple[str, object]]
    batched: bool = False
    gone: Sequence[str] = ()


def relay_recording(recording: Recording, write: Write) -> Relay:
    """A log's messages are written with the times at which they would have gone."""
    relay, now = Relay(recording.settings), -math.inf

    def write_going(time: float) -> None:
        for each in relay.going:
            payload = each.payload or b""
            if recording.is_log:
                payload = log_line(Message(each.topic, payload, time, each.retain), each.qos)
            write(payload)
        relay.going.clear()

    for step in _messages(recording) if recording.is_log else _rows(recording, write):
        now = step[-1]
        while (due := relay.next_due) <= now and recording.is_log:  # as the service's timer would
            relay.advance(due)
            write_going(due)
        if isinstance(step, Gap):
            relay.interrupt(now)
            write_going(now)
            write(log_line(Message(GAP_TOPIC, b"", now)))
        else:
            relay.take(*step)
            write_going(now)
    relay.interrupt(now)
    write_going(now)
    return relay


def _messages(recording: Recording) -> Iterator[_Step]:
    decoder = Decoder(recording.settings, lambda *_: None)
    ignored = lru_cache(50_000)(recording.settings.asks_to_ignore)
    for event in recording.events():
        if isinstance(event, Gap):
            decoder.interrupt(event.time)
            yield event
        elif not (event.topic.startswith(f"{OUTPUT_PREFIX}/") or ignored(event.topic)):
            with suppress(RefusedError):
                decoder.decode(event)
            yield (
                Delivery(event.topic, event.payload, event.retain, qos=event.qos),
                decoder,
                event.received,
            )


def _rows(recording: Recording, write: Write) -> Iterator[_Step]:
    if not recording.table:
        raise FileError("relay reads one table, or a log of messages")
    write(recording.table.sheet.header())
    for row in recording.rows():
        carried = [(*reading, row.time) for each in row.readings for reading in _axes(*each)]
        rest = [(f"text column {place}", cell) for place, cell in enumerate(row.rest, 1)]
        yield Delivery(row.source, row.text), _RowContents(carried, rest), row.time


def _axes(series: str, value: Value) -> list[tuple[str, float]]:
    """The promises are for single fields, so a joint series is taken apart."""
    if isinstance(value, tuple):
        return [(f"{series}[{axis}]", x) for axis, x in enumerate(value)]
    return [(series, value)]

"""Runs a recording through the relay, at its recorded times, and writes what would be sent."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.decoded import new_decoder
from stream_kde.adapters.files.log import GAP_TOPIC, Gap, log_line
from stream_kde.adapters.files.recording import Recording, open_recording
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.names import OUTPUT_PREFIX
from stream_kde.adapters.readings import Delivery, Message
from stream_kde.adapters.relay.decisions import Contents, Relay
from stream_kde.adapters.settings import Settings

Write = Callable[[bytes], object]
# A message, what was found in it, and its arrival; or the time at which messages stopped coming.
_Step = tuple[Delivery, Contents, float] | Gap


@dataclass
class _RowContents:
    carried: list[tuple[str, float, float | None]]
    rest: Sequence[tuple[str, object]]
    batched: bool = False
    partly_read: bool = False
    gone: tuple[str, ...] = ()
    revision: object = None


def relay_recording(recording: Recording, write: Write) -> Relay:
    """Write what would be sent: a table's rows unchanged, or a log's messages, retimed."""
    settings, now = recording.settings, -math.inf
    if table := recording.table:
        write(table.sheet.header())
        steps = _rows(recording)
    elif lines := recording.lines:
        steps = _decoded(lines.messages(), settings := lines.settings, is_log=False)
    elif recording.is_log:
        steps = _decoded(recording.events(), settings, is_log=True)
    else:
        raise FileError("the file holds several tables; save one alone, or name it with --sheet")
    relay, has_no_topics = Relay(settings), not recording.is_log

    def write_going(time: float) -> None:
        for message in relay.going:
            write(_written(recording, message, time))
            relay.total.bytes_out -= len(message.topic) * has_no_topics
        relay.going.clear()

    for step in steps:
        now = step[-1]
        # Only a log has arrivals. Other readings hold from their own times, whenever they are sent.
        while recording.is_log and (due := relay.next_due) <= now:
            relay.advance(due)
            write_going(due)
        if isinstance(step, Gap):
            relay.interrupt(now)
            write_going(now)
            write(log_line(Message(GAP_TOPIC, b"", now)))
        else:
            relay.take(*step)
            relay.total.bytes_in -= len(step[0].topic) * has_no_topics
            write_going(now)
    relay.interrupt(now)
    write_going(now)
    return relay


def unthinned_in(stored: Stored, messages: int) -> dict[str, str]:
    """The topics that the relay cannot thin, and why, judged by so many of the first messages."""
    events, settings = stored.events(), stored.settings
    with ExitStack() as stack:
        # Only the readings of a file of lines were stored, so it is opened again.
        if stored.has_lines and Path(stored.paths[0]).is_file():
            again = stack.enter_context(open_recording(stored.paths[0], settings))
            if again.lines:
                events, settings = again.lines.messages(), again.lines.settings
        relay = Relay(settings)
        for step in _decoded(islice(events, messages), settings, is_log=stored.is_log):
            if not isinstance(step, Gap):
                relay.take(*step)
                relay.going.clear()
    return relay.unthinned()


def _written(recording: Recording, message: Delivery, time: float) -> bytes:
    payload = message.payload or b""
    if recording.table:
        return payload
    if recording.lines and not recording.lines.has_topics:
        return payload + b"\n"
    return log_line(Message(message.topic, payload, time, message.retain), message.qos)


def _decoded(
    events: Iterable[Message | Gap], settings: Settings, *, is_log: bool
) -> Iterator[_Step]:
    decoder = new_decoder(settings, lambda *_: None, ReadSummary(), is_log=is_log)
    ignored, now = lru_cache(50_000)(settings.asks_to_ignore), 0.0
    for event in events:
        if isinstance(event, Gap):
            decoder.interrupt(event.time)
            yield event
        elif not (event.topic.startswith(f"{OUTPUT_PREFIX}/") or ignored(event.topic)):
            with suppress(RefusedError):
                decoder.decode(event)
            # A line with no arrival time is taken to arrive at the time of its readings.
            times = event.received, *(time for _, _, time in decoder.carried), now
            now = next(time for time in times if time is not None and math.isfinite(time))
            yield Delivery(event.topic, event.payload, event.retain, qos=event.qos), decoder, now


def _rows(recording: Recording) -> Iterator[_Step]:
    for row in recording.rows():
        # The promises are for single fields, so a joint series is taken apart.
        carried: list[tuple[str, float, float | None]] = [
            (f"{series}[{axis}]" if isinstance(value, tuple) else series, x, row.time)
            for series, value in row.readings
            for axis, x in enumerate(value if isinstance(value, tuple) else [value])
        ]
        rest = [(f"text column {place}", cell) for place, cell in enumerate(row.rest, 1)]
        yield Delivery(row.source, row.text), _RowContents(carried, rest), row.time

"""Decodes a file's messages into batches of readings, with the decoder of live messages."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from stream_kde.adapters.decoding.decoder import Decoder, Memory
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.reader import Count, Reader
from stream_kde.adapters.decoding.vocabulary import FILE_LABEL_KEYS, Hint
from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.files.batches import Batch, Column, worth_a_batch
from stream_kde.adapters.files.clock import READ_AS_UTC
from stream_kde.adapters.names import MAIN_FIELD
from stream_kde.adapters.pipeline.tally import IN_REPORTS, NOTES, REASONS
from stream_kde.adapters.readings import Found, Message
from stream_kde.adapters.settings import Settings

_MESSAGES_A_BATCH, _RECORDS_A_SAMPLE = 10_000, 4096
UNTIMED = "readings with no readable time"


def decoded(
    messages: Iterable[Message], settings: Settings, summary: ReadSummary, *, is_log: bool = False
) -> Iterator[Batch]:
    """Readings at their own times, or else at their messages' arrival."""

    def count(reason: str, where: str, number: int) -> None:
        if reason == "zoneless_time":
            summary.note(READ_AS_UTC)
        elif reason == "not_a_reading":
            unused[next(iter(unused), where)] += number
        elif reason not in NOTES:
            summary.skip(f"fields because {REASONS.get(reason, reason)}", number, where)
            if number < 0:  # Skipped text was read after all. Drop a count that is now 0.
                summary.skipped = +summary.skipped
            if reason in IN_REPORTS:
                summary.cells[where, reason] += number

    def keep(readings: list[Found], received: float) -> None:
        if decoder.batched:
            readings = sorted(readings, key=lambda r: received if r[2] is None else r[2])
        for series, value, time in readings:
            values, times = found[series]
            values.append(value)
            times.append(received if time is None else time)

    def revise() -> None:
        for series in decoder.revision or ():
            found.pop(series, None)
            decoder.forget(series)
        for readings, received in decoder.revised():
            keep(readings, received)

    def handed_on() -> Batch:
        """The readings so far as a batch. A batch cannot be taken back, so revisions end here."""
        for _ in decoder.conclude(review=not is_log):
            revise()
        columns = [_timed(series, *found.pop(series), summary) for series in list(found)]
        return [column for column in columns if len(column.times)]

    decoder, messages = new_decoder(settings, count, summary, is_log=is_log), iter(messages)
    found: dict[str, tuple[list[Any], list[float]]] = defaultdict(lambda: ([], []))
    unused: Counter[str] = Counter()
    while some := list(islice(messages, _MESSAGES_A_BATCH)):
        for message in some:
            try:
                readings = decoder.decode(message)
            except RefusedError as refusal:
                skip = summary.skip_rows if refusal.args[0] == "malformed" else summary.skip
                skip(f"records because {REASONS[refusal.args[0]]}", 1, _start(message))
                continue
            if summary.survey:
                _tell_fields(summary.survey, decoder.reader)
            if not (readings or decoder.faulty or decoder.revision):
                summary.skip("records with no measurement", 1, _start(message))
            keep(readings, message.received)
            if decoder.revision:
                revise()
        series = settings.limits.series if decoder.undecided else len(found)
        if sum(len(times) for _, times in found.values()) >= worth_a_batch(series):
            yield handed_on()
    yield handed_on()
    for example, number in unused.items():
        summary.note(f"Not used: {number:,} identifiers, counters or times.", example)


def new_decoder(settings: Settings, count: Count, summary: ReadSummary, *, is_log: bool) -> Decoder:
    """A log is read just as it would have been live. Other files are read more like tables."""
    memory = Memory(summary.units)
    if is_log:
        return Decoder(settings, count, memory=memory)
    return Decoder(settings, count, memory=memory, labels=FILE_LABEL_KEYS, sample=_RECORDS_A_SAMPLE)


def _tell_fields(survey: Callable[..., None], reader: Reader) -> None:
    """Report each field of the last message to `survey`, the callback of `inspect`."""
    for layout, values, _, _ in reader.rows:
        for cell in (cell for cell in layout.cells if cell.field.hint is not Hint.STATED):
            name, verdict = ".".join(cell.field.path), partial(reader.topic.verdict_on, cell.field)
            survey(reader.topic.name, name or MAIN_FIELD, verdict, [str(values[cell.number])], 1)


def _start(message: Message) -> str:
    return message.payload[:60].decode(errors="replace")


def _timed(series: str, values: list[Any], times: list[float], summary: ReadSummary) -> Column:
    """A series' readings that have a time. The others are counted."""
    # The gap of a joint series is a single NaN.
    if point := next((value for value in values if type(value) is tuple), None):
        values = [value if type(value) is tuple else (value,) * len(point) for value in values]
    column = Column(series, np.array(values, dtype=float), np.array(times))
    if untimed := int(np.isnan(column.times).sum()):
        summary.skip(UNTIMED, untimed, series)
        summary.cells[series, "bad_time"] += untimed
    return column.part(~np.isnan(column.times))

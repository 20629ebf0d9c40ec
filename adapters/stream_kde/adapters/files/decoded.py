"""Messages as batches of readings, by the rules for live ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from stream_kde.adapters.decoding.decoder import Decoder, Memory
from stream_kde.adapters.decoding.payload import RefusedError
from stream_kde.adapters.decoding.reader import Count
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.batches import Batch, Column, worth_a_batch
from stream_kde.adapters.files.clock import READ_AS_UTC
from stream_kde.adapters.files.roles import LABEL_KEYS
from stream_kde.adapters.pipeline.tally import IN_REPORTS, NOTES, REASONS
from stream_kde.adapters.readings import Found, Message
from stream_kde.adapters.settings import Settings

_MESSAGES_A_BATCH, _RECORDS_A_SAMPLE = 10_000, 4096
_UNTIMED = "readings with no readable time"


class MessageLines:
    """Messages with no arrival time: they need times of their own, or a rate."""

    labelled = True

    def __init__(self, messages: Iterator[Message], settings: Settings, summary: ReadSummary):
        if rate := settings.file.rate:
            messages = (Message(m.topic, m.payload, n / rate) for n, m in enumerate(messages))
        head = list(islice(messages, 200))
        timed, untimed = count_times(head, settings)
        if untimed and not timed:
            raise FileError(
                "neither the lines nor their payloads have times; record with `stream-kde record` "
                "or `mosquitto_sub -F %j`, or give the lines a second with --rate"
            )
        self.settings, self.messages = settings, partial(chain, head, messages)
        self.batches = partial(decoded, self.messages(), settings, summary)


def count_times(messages: Iterable[Message], settings: Settings) -> tuple[int, int]:
    """How many readings have a time, and how many have none."""
    trial = ReadSummary()
    batches = decoded(messages, settings, trial)
    return sum(len(column.times) for batch in batches for column in batch), trial.skipped[_UNTIMED]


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
            if reason in IN_REPORTS:
                summary.cells[where, reason] += number

    def take(message: Message) -> None:
        try:
            readings = decoder.decode(message)
        except RefusedError as refusal:
            skip = summary.skip_rows if refusal.args[0] == "malformed" else summary.skip
            skip(f"records because {REASONS[refusal.args[0]]}", 1, _start(message))
            return
        if summary.survey:
            summary.survey.note_rows(decoder.reader.rows)
        if not (readings or decoder.faulty):
            summary.skip("records with no measurement", 1, _start(message))
        if untimed := keep(readings, message.received):
            summary.skip(_UNTIMED, len(untimed), _start(message))
            summary.cells.update((series, "bad_time") for series in untimed)
        if decoder.revision:
            revise()

    def keep(readings: list[Found], received: float) -> list[str]:
        """Returns the series of those that have no time."""
        timed, untimed = [(s, x, received if t is None else t) for s, x, t in readings], []
        if decoder.batched:
            timed.sort(key=lambda reading: reading[2])
        for series, value, time in timed:
            if time == time:
                values, times = found[series]
                values.append(value)
                times.append(time)
            else:
                untimed.append(series)
        return untimed

    def revise() -> None:
        for series in decoder.revision or ():
            found.pop(series, None)
            decoder.forget(series)
            summary.skipped[_UNTIMED] -= summary.cells.pop((series, "bad_time"), 0)
        for readings, received in decoder.revised():
            untimed = keep(readings, received)
            summary.skipped[_UNTIMED] += len(untimed)
            summary.cells.update((series, "bad_time") for series in untimed)
        if summary.skipped[_UNTIMED] <= 0:
            del summary.skipped[_UNTIMED]

    def taken() -> Batch:
        """Readings that have been handed on cannot be revised."""
        for _ in decoder.conclude(review=not is_log):
            revise()
        return [_column(series, *found.pop(series)) for series in list(found)]

    decoder, messages = new_decoder(settings, count, summary, is_log=is_log), iter(messages)
    found: dict[str, tuple[list[Any], list[float]]] = defaultdict(lambda: ([], []))
    unused: Counter[str] = Counter()
    while some := list(islice(messages, _MESSAGES_A_BATCH)):
        for message in some:
            take(message)
        series = settings.limits.series if decoder.undecided else len(found)
        if sum(len(times) for _, times in found.values()) >= worth_a_batch(series):
            yield taken()
    yield taken()
    if unused:
        sentence = f"Not used: {unused.total():,} identifiers, counters or times."
        summary.note(sentence, next(iter(unused)))


def new_decoder(settings: Settings, count: Count, summary: ReadSummary, *, is_log: bool) -> Decoder:
    """A log is read just as it would have been live. Other files are read more like tables."""
    memory = Memory(summary.units)
    if is_log:
        return Decoder(settings, count, memory=memory)
    return Decoder(settings, count, memory=memory, label_keys=LABEL_KEYS, sample=_RECORDS_A_SAMPLE)


def _start(message: Message) -> str:
    return message.payload[:60].decode(errors="replace")


def _column(series: str, values: list[Any], times: list[float]) -> Column:
    # The gap of a joint series is a single NaN.
    if point := next((value for value in values if type(value) is tuple), None):
        values = [value if type(value) is tuple else (value,) * len(point) for value in values]
    return Column(series, np.array(values, dtype=float), np.array(times))

"""A file with a message on each line: JSON Lines, line protocol, or a serial or text log.

A message's time is the stamp on its line, or else the time in its payload. Where the decoder finds
none there, the payloads' top-level values are treated as a table, whose time column is detected.
"""

import glob
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import structs

from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.times import DAY
from stream_kde.adapters.decoding.vocabulary import DOUBTFUL_CLOCKS, clock_rank
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.batches import Batch
from stream_kde.adapters.files.cells import as_cells
from stream_kde.adapters.files.clock import Clock, RowTimes
from stream_kde.adapters.files.clock_choice import clock_for
from stream_kde.adapters.files.decoded import UNTIMED, decoded
from stream_kde.adapters.files.sample import take_sample
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.adapters.settings.files import FileSettings

LARGEST_DOCUMENT = 32 << 20
_LINES_LOOKED_AT, _LINES_A_PIECE = 200, 2_000


class Line(NamedTuple):
    topic: str  # empty if the line is no message
    payload: bytes
    stamp: str = ""


class MessageLines:
    """Reads a file of messages. Each call of `lines` starts again from the first line.

    `saved` is when a text log of MQTT was written, which dates stamps that are only a time of day.
    """

    labelled = True
    decimal: str | None = "."

    def __init__(
        self,
        lines: Callable[[], Iterator[Line]],
        name: str,
        settings: Settings,
        summary: ReadSummary,
        saved: float | None = None,
    ) -> None:
        limits = structs.replace(settings.limits, payload_bytes=LARGEST_DOCUMENT)
        self.settings = settings = structs.replace(settings, limits=limits)
        self._lines, self._summary, self._saved = lines, summary, saved
        self.has_topics = saved is not None
        if not (head := list(islice(lines(), _LINES_LOOKED_AT))):
            raise FileError("the file holds no records")
        self.is_stamped = bool(head[0].stamp)
        self.names = tuple({key: None for line in head for key in self._cells(line)})
        self.units = ("",) * len(self.names)
        file, topic = settings.file, settings.for_topic(name)
        if self.is_stamped:  # Only these settings apply to stamps; the rest are for payloads.
            file = FileSettings(date_order=file.date_order)
            topic = TopicSettings(timezone=topic.timezone)
        for field in (*file.value, *file.by):
            key = field.rpartition(".")[2].encode()
            is_word = key.replace(b"_", b"").isalpha()  # and not a position or a wildcard
            if is_word and not any(key in line.payload for line in lines()):
                raise FileError(f"there is no field {field!r}; the file has {listed(self.names)}")
        self._rate, self._clock = file.rate, Clock()
        is_table = self.is_stamped or file.time_format or file.time_unit or file.time[1:]
        if not file.rate and (is_table or not self._carry_times(head)):
            sample = take_sample(self, file, topic)
            self._clock = clock_for(self, sample, file, topic, summary, saved)
        elif file.rate:
            summary.note(f"Time: {file.rate:g} records a second, from 0.")
        else:
            ranks = {key: rank for key in self.names if (rank := clock_rank(key)) is not None}
            best = topic.time or min(ranks, key=ranks.__getitem__, default="")
            summary.note(f"Time: {best!r}." if best else "Time: inside each record.")
        if file.rate or self._clock.columns:
            exclude = (*(topic.exclude or ()), *map(glob.escape, self._clock.columns))
            self.settings = settings.overridden(exclude=exclude, clock="arrival")

    def pieces(self, wanted: Sequence[str] = ()) -> Iterator[list[Line]]:
        lines = self._lines()
        return iter(lambda: list(islice(lines, _LINES_A_PIECE)), [])

    def parse(self, piece: list[Line], wanted: Sequence[str], summary: ReadSummary) -> Block:
        rows = list(map(self._cells, piece))
        return {key: as_cells(row.get(key, "") for row in rows) for key in wanted}

    def batches(self) -> Iterator[Batch]:
        return decoded(self.messages(), self.settings, self._summary)

    def messages(self) -> Iterator[Message]:
        """The file's messages. Each arrives at the time of its line, or at NaN if that has none."""
        clock, summary = self._clock, self._summary
        row_times = RowTimes(clock, self._rate, self._saved and self._saved // DAY * DAY)
        for piece in self.pieces():
            summary.rows += len(piece)
            times = np.full(len(piece), math.nan)
            if clock.columns:
                times = clock.read(self.parse(piece, clock.columns, summary), summary)
            for (topic, payload, _), time in zip(piece, row_times.of(times).tolist(), strict=True):
                if topic and (time == time or not self.is_stamped):
                    yield Message(topic, payload, time)
                else:
                    text = payload.decode(errors="replace")
                    summary.skip_rows("lines without a message", 1, text)

    def _cells(self, line: Line) -> dict[str, str]:
        if self.is_stamped:
            return {"time": line.stamp}
        with suppress(RefusedError):
            record = parse(line.payload)
            items = record.items() if isinstance(record, dict) else [("value", record)]
            return {key: str(raw) for key, raw in items if type(raw) in (str, int, float)}
        return {}

    def _carry_times(self, head: list[Line]) -> bool:
        """Whether the decoder finds a time for most of the readings in these lines."""
        messages = (Message(line.topic, line.payload, math.nan) for line in head if line.topic)
        batches = decoded(messages, self.settings, trial := ReadSummary())
        timed = sum(len(column.times) for batch in batches for column in batch)
        if self.names != ("value",) and not self.has_topics:
            may_be_elapsed = not timed and not set(self.names).isdisjoint(DOUBTFUL_CLOCKS)  # `t`
            return timed >= trial.skipped[UNTIMED] and not may_be_elapsed
        if trial.skipped[UNTIMED] and not timed:
            raise FileError(
                "neither the lines nor their payloads have times; record with `stream-kde record` "
                "or `mosquitto_sub -F %j`, or give the lines a second with --rate"
            )
        return True

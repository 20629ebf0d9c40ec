"""JSON Lines and logged messages as batches of readings, by the rules for live messages."""

import glob
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_kde.adapters.decoding import senml
from stream_kde.adapters.decoding.decoder import Decoder
from stream_kde.adapters.decoding.labels import device_of
from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.vocabulary import DOUBTFUL_CLOCKS, clock_rank, plain
from stream_kde.adapters.files.account import Account, FileError
from stream_kde.adapters.files.batches import Batch, Column
from stream_kde.adapters.files.cells import Kind, usual_kind
from stream_kde.adapters.files.clock import Clock, RowTimes
from stream_kde.adapters.files.roles import LABEL_WORDS
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.files.source import Source
from stream_kde.adapters.files.table import clock_for, take_sample
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.tally import REASONS

LARGEST_DOCUMENT = 32 << 20
_MESSAGES_A_BATCH = 10_000
_LINES_LOOKED_AT = 200
# A file has no arrival time to fall back on, so these end as readings with no time.
_ABOUT_ARRIVAL = ("clock_unset", "clock_unreadable")


class _Addressed(msgspec.Struct):
    topic: str


class JsonLines:
    """A record a line. Its time is found as in a message or, failing that, as in a table's row.

    As a `Sheet`, its columns are the scalars at the top of each record.
    """

    decimal: str | None = "."

    def __init__(self, source: Source, name: str, settings: Settings, account: Account) -> None:
        self._source, self._name, self._settings, self._account = source, name, settings, account
        self._document = _records_of_document(source)
        self.labelled = True
        head = next(self.pieces(), [])[:_LINES_LOOKED_AT]
        if not head:
            raise FileError("the file holds no records")
        self.names = tuple({key: None for line in head for key in _scalars(line)})
        self.units = ("",) * len(self.names)
        account.note("JSON Lines." if self._document is None else "A JSON document.")
        if settings.for_topic(name).identity is None and (labels := _labels(head)):
            self._settings = settings = settings.overridden(identity=labels)
        self._clock: Clock | None = None
        file = settings.file
        as_table = file.rate or file.time_format or file.time_unit or len(file.time) > 1
        if as_table or not self._carry_times(head):
            topic = settings.for_topic(name)
            self._clock = clock_for(self, take_sample(self, file, topic), file, topic, account)
            exclude = (*(topic.exclude or ()), *map(glob.escape, self._clock.columns))
            self._settings = settings.overridden(exclude=exclude, clock="arrival")
        else:
            ranks = {key: rank for key in self.names if (rank := clock_rank(key)) is not None}
            best = settings.for_topic(name).time or min(ranks, key=ranks.__getitem__, default="")
            account.note(f"Time: {best!r}." if best else "Time: inside each record.")

    def pieces(self) -> Iterator[list[bytes]]:
        if self._document is not None:
            yield self._document
            return
        for block in self._source.blocks():
            lines = (line.strip().removesuffix(b",") for line in block.splitlines())
            if records := [line for line in lines if not is_comment(line)]:
                yield records

    def parse(self, piece: list[bytes], wanted: Sequence[str], account: Account) -> Block:
        records = [_scalars(line) for line in piece]
        return {key: pa.array([record.get(key, "") for record in records]) for key in wanted}

    def batches(self) -> Iterator[Batch]:
        return decoded(self._messages(), self._settings, self._account)

    def _messages(self) -> Iterator[Message]:
        row_times = RowTimes(self._clock or Clock(), self._settings.file.rate)
        for lines in self.pieces():
            self._account.rows += len(lines)
            times: Iterable[float] = repeat(math.nan)
            if self._clock is not None:
                read = np.zeros(len(lines))
                if columns := self._clock.columns:
                    read = self._clock.read(self.parse(lines, columns, Account()), self._account)
                times = row_times.of(read).tolist()
            for line, time in zip(lines, times, strict=False):
                yield Message(self._topic(line), line, time)

    def _topic(self, line: bytes) -> str:
        """Records that other loggers wrote of MQTT traffic name their topic."""
        if b'"topic"' not in line:
            return self._name
        try:
            return msgspec.json.decode(line, type=_Addressed).topic
        except (ValueError, RecursionError):
            return self._name

    def _carry_times(self, head: list[bytes]) -> bool:
        trial = Account()
        messages = (Message(self._name, line, math.nan) for line in head)
        timed = sum(
            len(c.times) for batch in decoded(messages, self._settings, trial) for c in batch
        )
        return timed >= trial.skipped["readings with no readable time"] and not (
            timed == 0 and set(self.names) & set(DOUBTFUL_CLOCKS)
        )


def decoded(messages: Iterable[Message], settings: Settings, account: Account) -> Iterator[Batch]:
    """Readings at their own times, or else at their messages' arrival."""

    def count(reason: str, where: str) -> None:
        if reason == "zoneless_time":
            account.note("Times without a zone are read as UTC; --timezone names another.")
        elif reason not in _ABOUT_ARRIVAL:
            account.skip(f"fields because {REASONS.get(reason, reason)}", 1, where)

    decoder, messages = Decoder(settings, count), iter(messages)
    while some := list(islice(messages, _MESSAGES_A_BATCH)):
        found: dict[str, tuple[list[Any], list[float]]] = defaultdict(lambda: ([], []))
        for message in some:
            try:
                readings = decoder.decode(message)
            except RefusedError as refusal:
                example = message.payload[:60].decode(errors="replace")
                account.skip(f"records because {REASONS[refusal.args[0]]}", 1, example)
                continue
            if not readings:
                example = message.payload[:60].decode(errors="replace")
                account.skip("records with no measurement", 1, example)
            timed = [(s, x, message.received if t is None else t) for s, x, t in readings]
            timed = [reading for reading in timed if math.isfinite(reading[2])]
            if len(timed) < len(readings):
                example = message.payload[:60].decode(errors="replace")
                account.skip("readings with no readable time", len(readings) - len(timed), example)
            if decoder.batched:
                timed.sort(key=lambda reading: reading[2])
            for series, value, time in timed:
                values, times = found[series]
                values.append(value)
                times.append(time)
        yield [_column(series, *lists, settings) for series, lists in found.items()]


def is_comment(line: bytes) -> bool:
    return not line or line.startswith((b"//", b"#", b"```"))


def _column(series: str, values: list[Any], times: list[float], settings: Settings) -> Column:
    # The gap of a joint series is a single NaN.
    if point := next((value for value in values if type(value) is tuple), None):
        values = [value if type(value) is tuple else (value,) * len(point) for value in values]
    array = np.array(values, dtype=float)
    if codes := settings.for_series(series).missing:
        array[np.isin(array, codes).reshape(len(array), -1).any(axis=1)] = math.nan
    return Column(series, array, np.array(times))


def _scalars(line: bytes) -> dict[str, str]:
    try:
        record = parse(line)
    except RefusedError:
        return {}
    if isinstance(record, int | float):
        record = {"value": record}
    items = record.items() if isinstance(record, dict) else ()
    return {
        key: str(raw).encode(errors="replace").decode()
        for key, raw in items
        if type(raw) in (str, int, float)
    }


def _labels(head: list[bytes]) -> tuple[str, ...]:
    """The keys that tell series apart, if they include one that a long table would use."""
    records = [_scalars(line) for line in head]
    texts = {key: [record.get(key, "") for record in records] for key in records[0]}
    extra = [
        key
        for key, cells in texts.items()
        if plain(key) in LABEL_WORDS - {"topic"}
        and 1 < len(set(cells)) < len(cells)
        and usual_kind(cells) is Kind.TEXT
    ]
    return (*(key for key, _ in device_of(parse(head[0]), None)), *sorted(extra)) if extra else ()


def _records_of_document(source: Source) -> list[bytes] | None:
    """The records of a file that is one array, or one object over many lines; else None."""
    blocks = source.blocks()
    text = next(blocks, b"").strip()
    first, _, rest = text.partition(b"\n")
    if first.strip() not in (b"[", b"{") and not (
        first.startswith(b"[") and (not rest or not first.rstrip().endswith(b"]"))
    ):
        return None
    for block in blocks:
        text += b"\n" + block
        if len(text) > LARGEST_DOCUMENT:
            raise FileError(
                f"a JSON document may be {LARGEST_DOCUMENT >> 20} MiB at most; make JSON Lines of "
                "it, as `jq -c '.[]'` does"
            )
    try:
        document = parse(text)
    except RefusedError:
        raise FileError("the file is neither JSON Lines nor one valid JSON document") from None
    # SenML records and [time, value] pairs mean something only within their array.
    records = isinstance(document, list) and not senml.is_pack(document)
    items = document if records else [document]
    return [msgspec.json.encode([item] if type(item) is list else item) for item in items]

"""JSON Lines and JSON documents, whose records are read as messages."""

import glob
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import filterfalse, islice, repeat
from typing import Any, TypeGuard

import msgspec
import numpy as np
from msgspec import structs

from stream_kde.adapters.decoding import senml
from stream_kde.adapters.decoding.payload import RefusedError, parse
from stream_kde.adapters.decoding.vocabulary import DOUBTFUL_CLOCKS, clock_rank
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.batches import Batch
from stream_kde.adapters.files.cells import as_cells
from stream_kde.adapters.files.clock import Clock, RowTimes
from stream_kde.adapters.files.clock_choice import clock_for
from stream_kde.adapters.files.decoded import count_times, decoded
from stream_kde.adapters.files.sample import Sample, take_sample
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.files.source import Source, first_lines, without_lines
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings

LARGEST_DOCUMENT = 32 << 20
_LINES_LOOKED_AT, _RECORDS_A_PIECE = 200, 2_000


class _Addressed(msgspec.Struct):
    topic: str


class JsonLines:
    """A record a line. Its time is found as in a message or, failing that, as in a table's row.

    As a `Sheet`, its columns are the scalars at the top of each record.
    """

    decimal: str | None = "."

    def __init__(
        self,
        source: Source,
        name: str,
        settings: Settings,
        summary: ReadSummary,
        as_record: Callable[[bytes], bytes] | None = None,
    ) -> None:
        """`as_record` makes JSON of a line that is not."""
        limits = structs.replace(settings.limits, payload_bytes=LARGEST_DOCUMENT)
        settings = structs.replace(settings, limits=limits)
        self._source, self._name, self.settings, self._summary = source, name, settings, summary
        self._as_record = as_record
        self._document = None if as_record else _records_of_document(source)
        self.labelled = True
        head = next(self.pieces(), [])[:_LINES_LOOKED_AT]
        if not head:
            raise FileError("the file holds no records")
        self.names = tuple({key: None for line in head for key in _scalars(line)})
        self.units = ("",) * len(self.names)
        if as_record is None:
            summary.note("JSON Lines." if self._document is None else "A JSON document.")
        file, topic = settings.file, settings.for_topic(name)
        for field in filter(None, (*file.value, *file.by)):
            self._check_present(field)
        self._clock: Clock | None = None
        ranks = {key: rank for key in self.names if (rank := clock_rank(key)) is not None}
        time_key = topic.time or min(ranks, key=ranks.__getitem__, default="")
        as_table = file.rate or file.time_format or file.time_unit or len(file.time) > 1
        if as_table or not self._carry_times(head):
            self._clock = clock_for(self, self._sample, file, topic, summary)
            exclude = (*(topic.exclude or ()), *map(glob.escape, self._clock.columns))
            self.settings = settings.overridden(exclude=exclude, clock="arrival")
        else:
            summary.note(f"Time: {time_key!r}." if time_key else "Time: inside each record.")

    def pieces(self, wanted: Sequence[str] = ()) -> Iterator[list[bytes]]:
        records = iter(self._records() if self._document is None else self._document)
        while piece := list(islice(records, _RECORDS_A_PIECE)):
            yield piece

    def _records(self) -> Iterator[bytes]:
        for block in self._source.blocks():
            lines = (line.strip().removesuffix(b",") for line in block.splitlines())
            records = filterfalse(is_comment, lines)
            yield from map(self._as_record, records) if self._as_record else records

    def parse(self, piece: list[bytes], wanted: Sequence[str], summary: ReadSummary) -> Block:
        records = [_scalars(line) for line in piece]
        return {key: as_cells(record.get(key, "") for record in records) for key in wanted}

    def batches(self) -> Iterator[Batch]:
        return decoded(self.messages(), self.settings, self._summary)

    @cached_property
    def _sample(self) -> Sample:
        return take_sample(self, self.settings.file, self.settings.for_topic(self._name))

    def _check_present(self, field: str) -> None:
        """Refuse a field that no record has. The search ends at the first record that has it."""
        key = field.rpartition(".")[2]
        if re.fullmatch(r"[a-z_][\w -]*", key, re.I | re.A) and not any(
            f'{key}"'.encode() in line for lines in self.pieces() for line in lines
        ):
            raise FileError(f"there is no field {field!r}; the file has {listed(self.names)}")

    def messages(self) -> Iterator[Message]:
        row_times = RowTimes(self._clock or Clock(), self.settings.file.rate)
        for lines in self.pieces():
            self._summary.rows += len(lines)
            times: Iterable[float] = repeat(math.nan)
            if self._clock is not None:
                read = np.zeros(len(lines))
                if columns := self._clock.columns:
                    read = self._clock.read(
                        self.parse(lines, columns, ReadSummary()), self._summary
                    )
                times = row_times.of(read).tolist()
            for line, time in zip(lines, times, strict=False):
                yield Message(self._topic(line), line, time)

    def _topic(self, line: bytes) -> str:
        """The topic that a record names, as other loggers of MQTT write; else the file's name."""
        if b'"topic"' not in line:
            return self._name
        try:
            return msgspec.json.decode(line, type=_Addressed).topic
        except (ValueError, RecursionError):
            return self._name

    def _carry_times(self, head: list[bytes]) -> bool:
        """Whether most readings in these records have a time when they are read as messages."""
        messages = (Message(self._name, line, math.nan) for line in head)
        timed, untimed = count_times(messages, self.settings)
        return timed >= untimed and not (timed == 0 and set(self.names) & set(DOUBTFUL_CLOCKS))


def is_comment(line: bytes) -> bool:
    return not line or line.startswith((b"//", b"#", b"```"))


def _parsed(line: bytes) -> Any:
    try:
        return parse(line)
    except RefusedError:
        return None


def _scalars(line: bytes) -> dict[str, str]:
    record = _parsed(line)
    if isinstance(record, int | float):
        record = {"value": record}
    items = record.items() if isinstance(record, dict) else ()
    return {
        key: str(raw).encode(errors="replace").decode()
        for key, raw in items
        if type(raw) in (str, int, float)
    }


def _is_history(item: Any) -> bool:
    return _is_list_of(item, dict) and "entity_id" in item[0]


def _rows_of_frame(document: dict[str, Any]) -> Any:
    """A record for each row, if it is one of the forms in which pandas writes a table."""
    names, index, rows = (document.get(key) for key in ("columns", "index", "data"))
    inner = list(document.values())
    if "schema" in document and _is_list_of(rows, dict):
        index = [row.pop("index", number) for number, row in enumerate(rows)]
    elif _is_list_of(names, str) and _is_list_of(rows, list):
        rows = [dict(zip(names, row, strict=False)) for row in rows]
    elif not _is_list_of(inner, dict):
        return document
    elif _is_index(document):
        index, rows = list(document), inner
    elif _is_index(inner[0]) and all(column.keys() == inner[0].keys() for column in inner):
        index = list(inner[0])
        rows = [{name: column[key] for name, column in document.items()} for key in index]
    else:
        return document
    if type(index) is not list or [*map(str, index)] == [*map(str, range(len(rows)))]:
        return rows
    timed = any(clock_rank(name) is not None for name in rows[0])
    return rows if timed else [{"time": at} | row for at, row in zip(index, rows, strict=False)]


def _is_list_of(items: Any, kind: type) -> TypeGuard[list[Any]]:
    return type(items) is list and bool(items) and all(type(item) is kind for item in items)


def _is_index(keys: Collection[str]) -> bool:
    """Whether an object's keys are times or row numbers, and not the names of fields."""
    return len(keys) > 2 and all(key[:1].isdigit() for key in keys)


def _records_of_document(source: Source) -> list[bytes] | None:
    """The records of a file that is one array or one object; else None."""
    blocks = source.blocks()
    text = (next(blocks, b"") + next(blocks, b"")).strip()
    first, rest = b"".join(first_lines(text, 1)), without_lines(text, 1)
    unclosed = first.startswith(b"[") and not first.rstrip().endswith(b"]")
    if rest and first.strip() != b"{" and not unclosed:
        return None
    for block in blocks:
        text += b" " + block
        if len(text) > LARGEST_DOCUMENT:
            raise FileError(
                f"a JSON document may be {LARGEST_DOCUMENT >> 20} MiB at most; make JSON Lines of "
                "it, as `jq -c '.[]'` does"
            )
    try:
        document = parse(text)
    except RefusedError:
        raise FileError("the file is neither JSON Lines nor one valid JSON document") from None
    document = _rows_of_frame(document) if isinstance(document, dict) else document
    # SenML records and [time, value] pairs mean something only within their array.
    records = isinstance(document, list) and not senml.is_pack(document)
    items = document if records else [document]
    if all(_is_history(item) for item in items):
        # Home Assistant's history is a list for each entity, which only the first record names.
        items = [{"entity_id": item[0]["entity_id"]} | state for item in items for state in item]
    return [msgspec.json.encode([item] if type(item) is list else item) for item in items]

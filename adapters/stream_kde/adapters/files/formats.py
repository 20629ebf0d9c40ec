"""Which reader a file needs, told from its contents."""

import glob
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import TypeVar

from msgspec import structs

from stream_kde.adapters.decoding.line_protocol import point_of
from stream_kde.adapters.files import archives, influx, labview, serial, text_log
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.decoded import MessageLines
from stream_kde.adapters.files.documents import JsonLines, is_comment
from stream_kde.adapters.files.layout import FREE_TEXT, find_layout
from stream_kde.adapters.files.log import Gap, is_log, read_log
from stream_kde.adapters.files.reshaping import has_times_across, is_quoted_whole, stacked, unquoted
from stream_kde.adapters.files.sheets import Part, TextSheet
from stream_kde.adapters.files.source import Source, first_lines
from stream_kde.adapters.files.table import Table
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings

Rows = Table | JsonLines | MessageLines
Log = Callable[[], Iterator[Message | Gap]]
Reader = Log | list[Rows]
Opened = TypeVar("Opened")

_WORDS_AND_A_NUMBER = re.compile(rb"[A-Za-z]{2}[ :-]+[A-Za-z]{2,40}[ :=]+-?\d")
_STARTS_JSON = re.compile(rb'\{\s*("|$)|\[\s*([{[]|$)')


def open_reader(
    source: Source, settings: Settings, summary: ReadSummary, stack: ExitStack
) -> Reader:
    """A log of messages with their arrival times, or else each table of rows."""
    file = settings.file
    name = file.name or source.name
    if source.magic.startswith(b"PAR1"):
        from stream_kde.adapters.files.parquet import ParquetSheet

        summary.note("A Parquet table.")
        return [Table(ParquetSheet(source, summary), name, settings, summary)]
    if source.magic.startswith(archives.SIGNATURES):
        return _members(source, name, settings, summary, stack)
    # A log of ours is UTF-8, though a binary payload in it could suggest another encoding.
    source.encoding = file.encoding or ("utf-8" if source.magic.startswith(b'{"tst"') else None)
    head = source.head
    written = [line for line in first_lines(head, 1000) if not is_comment(line.strip())]
    lines = [line.strip() for line in written]
    zone = settings.for_topic(name).zone
    if is_log(lines[:5]):
        summary.note("A log of MQTT messages, timed as they were live.")
        return lambda: read_log(source.blocks(), summary)
    if any(map(_STARTS_JSON.match, lines[:2])):
        return [JsonLines(source, name, settings, summary)]
    if lines and not (file.delimiter or file.skip):
        if lines[0].startswith(labview.SIGNATURE):
            summary.note("A LabVIEW measurement file.")
            parts = labview.parts(source.blocks(), name, stack, zone, summary)
            return _tables(parts, settings, summary)
        if delimiter := influx.delimiter_of(lines[:20]):
            summary.note("InfluxDB's CSV.")
            return _tables(influx.parts(source.blocks(), delimiter, name, stack), settings, summary)
        if _are_points(lines):
            summary.note("InfluxDB's line protocol.")
            return [MessageLines(_points(source, name, summary), settings, summary)]
        if text_log.is_text_log(written):
            summary.note("A text log of MQTT messages.")
            log = text_log.TextLog(name, source.saved, zone, file.date_order)
            messages = log.messages(source.blocks(), summary)
            stamped = text_log.is_stamped(written)
            return (lambda: messages) if stamped else [MessageLines(messages, settings, summary)]
        if serial.is_serial(lines[-100:]):
            summary.note("A serial monitor's log.")
            return [JsonLines(source, name, settings, summary, serial.as_record)]
    try:
        return _text_tables(source, name, settings, summary)
    except FileError as error:
        if _is_prose(lines) and not str(error).startswith(FREE_TEXT):
            raise FileError(f"{FREE_TEXT}. Read as a table, {error}") from None
        raise


def _text_tables(source: Source, name: str, settings: Settings, summary: ReadSummary) -> list[Rows]:
    file = settings.file
    blocks = unquoted(source.blocks) if is_quoted_whole(source.head) else source.blocks
    layout = find_layout(next(blocks(), b""), file.delimiter, file.skip)
    summary.note(layout.description())
    if has_times_across(layout):
        summary.note("Each row is a day, with a column for each time of day.")
        blocks, layout = stacked(blocks, layout)
    sheet, trial = TextSheet(blocks, layout, source), ReadSummary()
    table = Table(sheet, name, settings, trial)
    if not table.side_by_side or file.time or file.value or file.joint:
        summary.add(trial)
        return [table.over(sheet, name, summary)]
    summary.note("Each sensor has a column of times of its own.")
    groups = ((own[0], [n for n in sheet.names if n not in own]) for own in table.side_by_side)
    parts = (
        Part(copy(sheet), name, time, (), tuple(map(glob.escape, rest))) for time, rest in groups
    )
    return _tables(parts, settings, summary)


def _is_prose(lines: list[bytes]) -> bool:
    """Whether most lines have words before a number, with nothing but spaces or signs between."""
    worded = [_WORDS_AND_A_NUMBER.search(line[:500]) for line in lines[-100:]]
    return 2 * sum(map(bool, worded)) > len(worded)


def _are_points(lines: list[bytes]) -> bool:
    """Whether most lines are line protocol. After a time, `x=1` is a serial monitor's."""
    points = [point_of(line.decode(errors="replace")) for line in lines[-100:]]
    named = [point for point in points if point and not re.match(r"[\[\d]", point[0][0][1])]
    return 2 * len(named) > len(points)


def _points(source: Source, name: str, summary: ReadSummary) -> Iterator[Message]:
    for block in source.blocks():
        for line in block.splitlines():
            if not is_comment(line.strip()):
                summary.rows += 1
                yield Message(name, line, math.nan)


def _tables(parts: Iterable[Part], settings: Settings, summary: ReadSummary) -> list[Rows]:
    def table(part: Part) -> Table:
        topic = settings.for_topic(part.name)
        own = settings.overridden(
            time=topic.time or part.time,
            identity=part.identity if topic.identity is None else None,
            exclude=(*(topic.exclude or ()), *part.exclude),
        )
        return Table(part.sheet, part.name, own, summary)

    openers = {f"table {number}": partial(table, part) for number, part in enumerate(parts, 1)}
    return list(_readable(openers, summary).values())


def _members(
    source: Source, name: str, settings: Settings, summary: ReadSummary, stack: ExitStack
) -> Reader:
    """A workbook's sheets or a zip archive's files, each of which is detected as a file is.

    Where several hold readings, each adds its title to the names of its series.
    """

    def opened(member: archives.Member, name: str, into: ReadSummary) -> Reader:
        file = structs.replace(settings.file, name=name, **member.settings)
        inner = Source(member.path, stack, into)
        return open_reader(inner, structs.replace(settings, file=file), into, stack)

    members = archives.members(source, settings.file.sheet, summary, stack)
    if len(members) > 1:  # The names depend on which of them can be read.
        trials = {key: partial(opened, each, name, ReadSummary()) for key, each in members.items()}
        members = {key: members[key] for key in _readable(trials, summary)}
    several = len({member.title for member in members.values()}) > 1
    tables: list[Rows] = []
    for member in members.values():
        reader = opened(member, f"{name}/{member.title}" if several else name, summary)
        if callable(reader):
            if len(members) > 1:
                raise FileError("the archive holds several logs; unpack it, and give the folder")
            return reader
        tables += reader
    return tables


def _readable(
    openers: Mapping[str, Callable[[], Opened]], summary: ReadSummary
) -> dict[str, Opened]:
    """Those that open. The others are noted with their faults."""
    opened, faults = {}, []
    for title, opener in openers.items():
        try:
            opened[title] = opener()
        except FileError as error:
            faults.append(f"{title}: {error}")
            summary.note(f"Passed over {title}: {error}.")
    if not opened:
        raise FileError("; ".join(faults[:5]) or "the file has no rows of numbers")
    return opened

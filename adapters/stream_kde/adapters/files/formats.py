"""Which reader a file needs, told from its contents."""

import glob
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec import structs

from stream_kde.adapters.decoding.line_protocol import point_of
from stream_kde.adapters.decoding.vocabulary import TAGS
from stream_kde.adapters.files import archives, influx, labview, reshaping, serial, text_log
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.archives import Member
from stream_kde.adapters.files.documents import is_comment, json_lines, stripped_lines
from stream_kde.adapters.files.layout import RaggedError, find_layout
from stream_kde.adapters.files.log import Gap, is_log, read_log
from stream_kde.adapters.files.message_lines import Line, MessageLines
from stream_kde.adapters.files.sheets import TextSheet
from stream_kde.adapters.files.source import Source, first_lines
from stream_kde.adapters.files.table import Table
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings

Rows = Table | MessageLines
Log = Callable[[], Iterator[Message | Gap]]
Reader = Log | list[Rows]

_FREE_TEXT = (
    "the file looks like a free-text log, which is not read; extract a time, a name and a value "
    "from each line, with `sed` or `awk` say, and pipe them into `-`"
)
_WORDS_AND_A_NUMBER = re.compile(rb"[A-Za-z]{2}[ :-]+[A-Za-z]{2,40}[ :=]+-?\d")
_STARTS_JSON = re.compile(rb'\{\s*("|$)|\[\s*([{[]|$)')


def open_reader(source: Source, settings: Settings, summary: ReadSummary, folder: Path) -> Reader:
    """Detect a file's format, and return a reader of its MQTT messages or a list of its tables.

    A file that holds several tables is unpacked into `folder`, which must outlast the reading.
    """
    file = settings.file
    name = file.name or source.name

    def members(unpack: Callable[[Path], list[Member]]) -> Reader:
        own = Path(tempfile.mkdtemp(dir=folder))
        dated = [member._replace(day=member.day or source.day) for member in unpack(own)]
        return _open_members(dated, name, settings, summary, folder)

    def each_line(payload_of: Callable[[bytes], bytes]) -> Reader:
        def lines() -> Iterator[Line]:
            return (Line(name, payload_of(line)) for line in stripped_lines(source))

        return [MessageLines(lines, name, settings, summary)]

    if source.magic.startswith(b"PAR1"):
        from stream_kde.adapters.files.parquet import ParquetSheet

        summary.note("A Parquet table.")
        return [Table(ParquetSheet(source, summary), name, settings, summary)]
    if source.magic.startswith(archives.SIGNATURES):
        return members(lambda into: archives.unpacked(source, into, file.sheet, summary))
    # A log from `stream-kde record` is UTF-8, though a binary payload could mislead the detector.
    source.encoding = file.encoding or ("utf-8" if source.magic.startswith(b'{"tst"') else None)
    written = [line for line in first_lines(source.head, 1000) if not is_comment(line.strip())]
    lines, zone = [line.strip() for line in written], settings.for_topic(name).zone
    if is_log(lines[:5]):
        summary.note("A log of MQTT messages, timed as they were live.")
        return lambda: read_log(source.blocks(), summary)
    if any(map(_STARTS_JSON.match, lines[:2])):
        return [MessageLines(json_lines(source, name, summary), name, settings, summary)]
    if lines and not (file.delimiter or file.skip):
        if lines[0].startswith(labview.SIGNATURE):
            summary.note("A LabVIEW measurement file.")
            return members(lambda into: labview.tables(source.blocks(), zone, summary, into))
        if delimiter := influx.delimiter_of(lines[:20]):
            summary.note("InfluxDB's CSV.")
            return members(lambda into: influx.tables(source.blocks(), delimiter, into))
        if reshaping.is_quoted_whole(lines):
            return members(lambda into: reshaping.unquoted(source, into))
        if _are_points(lines):
            summary.note("InfluxDB's line protocol.")
            return each_line(bytes)
        if text_log.is_text_log(written):
            summary.note("A text log of MQTT messages.")
            log = MessageLines(
                partial(text_log.log_lines_of, source, name), name, settings, summary, source.saved
            )
            return log.messages if log.is_stamped else [log]
        if serial.is_serial(lines[-100:]):
            summary.note("A serial monitor's log.")
            return each_line(serial.as_record)
    try:
        layout = find_layout(source.head, file.delimiter, file.skip)
        if not file.delimiter:
            summary.note(layout.description())
        if reshaping.times_across(layout):
            summary.note("Each row is a day, with a column for each time of day.")
            return members(lambda into: reshaping.stacked(source, layout, into))
        table = Table(TextSheet(source, layout), name, settings, summary)
    except FileError as error:
        if isinstance(error, RaggedError) or _is_prose(lines):
            raise FileError(f"{_FREE_TEXT}. Read as a table, {error}") from None
        raise
    if not table.side_by_side:
        return [table]
    summary.note("Each sensor has a column of times of its own.")
    sensors, whole = [], Member(source.path, encoding=source.encoding, day=source.day)
    for own in table.side_by_side:
        others = tuple(glob.escape(column) for column in layout.names if column not in own)
        sensors.append(whole._replace(time=own[0], exclude=others))
    return _open_members(sensors, name, settings, summary, folder)


def _open_members(
    members: list[Member], name: str, settings: Settings, summary: ReadSummary, folder: Path
) -> Reader:
    """Open each unpacked file with `open_reader`. Unreadable ones are skipped, with a note."""

    def opened(member: Member, name: str, summary: ReadSummary) -> Reader:
        file, topic = settings.file, settings.for_topic(name)
        encoding, delimiter = member.encoding or file.encoding, member.delimiter or file.delimiter
        skip = 0 if member.is_rewritten else file.skip
        file = structs.replace(file, name=name, encoding=encoding, delimiter=delimiter, skip=skip)
        own = structs.replace(settings, file=file).overridden(
            time=topic.time or member.time,
            identity=member.identity if topic.identity is None else None,
            exclude=(*(topic.exclude or ()), *member.exclude) if member.exclude else None,
        )
        return open_reader(Source(member.path, summary, member.day), own, summary, folder)

    if not members:
        raise FileError("the file has no rows of numbers")
    if len(members) > 1:  # A trial run, since titles are used only if the readable members differ.
        faults = {}
        for member in members:
            try:
                opened(member, name, ReadSummary())
            except FileError as error:
                faults[member] = f"{member.label}: {error}"
                summary.note(f"Passed over {faults[member]}.")
        if not (members := [member for member in members if member not in faults]):
            raise FileError("; ".join([*faults.values()][:5]))
    titled = len({member.title for member in members}) > 1
    readers = [opened(m, f"{name}/{m.title}" if titled else name, summary) for m in members]
    if len(readers) == 1:
        return readers[0]
    if any(map(callable, readers)):
        raise FileError("the archive holds several logs; unpack it, and give the folder")
    return [table for reader in readers if not callable(reader) for table in reader]


def _is_prose(lines: list[bytes]) -> bool:
    """Whether most lines read like a sentence with a number, as in `INFO pump speed: 1450`."""
    worded = [_WORDS_AND_A_NUMBER.search(line[:500]) for line in lines[-100:]]
    return 2 * sum(map(bool, worded)) > len(worded)


def _are_points(lines: list[bytes]) -> bool:
    """Whether most lines are InfluxDB's line protocol, and not a serial log's `12:00:01 x=1`."""
    points = [point_of(line.decode(errors="replace")) for line in lines[-100:]]
    named = [
        point for point in points if point and not re.match(r"[\[\d]", point[TAGS]["measurement"])
    ]
    return 2 * len(named) > len(points)

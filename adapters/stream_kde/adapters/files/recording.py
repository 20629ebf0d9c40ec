"""Open any file of readings, and read it in batches."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from os import PathLike

import numpy as np

from stream_kde.adapters.decoding.scalars import to_number
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.batches import Batch, Column
from stream_kde.adapters.files.decoded import MessageLines, decoded
from stream_kde.adapters.files.documents import JsonLines
from stream_kde.adapters.files.formats import Reader, open_reader
from stream_kde.adapters.files.log import Gap
from stream_kde.adapters.files.row_order import in_order
from stream_kde.adapters.files.sheets import RowSheet, TextSheet
from stream_kde.adapters.files.source import Source
from stream_kde.adapters.files.spool import Place, Spool
from stream_kde.adapters.files.table import Row, Table
from stream_kde.adapters.files.trends import joined_up, watched
from stream_kde.adapters.pipeline.value_screen import named_codes, unusable
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings, SettingsError

FilePath = str | PathLike[str]


class Recording:
    """An open file, read once. `settings` has the `[file]` section laid over each topic's."""

    def __init__(self, reader: Reader, size: int, settings: Settings, summary: ReadSummary) -> None:
        self._reader, self.size, self.settings, self.summary = reader, size, settings, summary
        self._codes = cache(lambda series: named_codes(series, settings.for_series(series)))

    @property
    def is_log(self) -> bool:
        """Whether it holds MQTT messages with the times of their arrival."""
        return callable(self._reader)

    @property
    def table(self) -> Table | None:
        """The file's table, if it is one table and no more."""
        only = None if callable(self._reader) or self._reader[1:] else self._reader[0]
        return only if isinstance(only, Table) else None

    @property
    def lines(self) -> JsonLines | MessageLines | None:
        """The file's reader, if each of its lines is a message with no time of arrival."""
        first = None if callable(self._reader) else self._reader[0]
        return None if isinstance(first, Table) else first

    def rows(self) -> Iterator[Row]:
        """The rows of `table`, with their text."""
        for row in self.table.rows() if self.table else ():
            for place, (series, value) in enumerate(row.readings):
                if (codes := self._codes(series)) and unusable(np.array([value]), codes)[0]:
                    row.readings[place] = series, math.nan
            yield row

    def events(self) -> Iterator[Message | Gap]:
        """A log's messages, and the times at which its recorder was cut off."""
        return self._reader() if callable(self._reader) else iter(())

    def batches(self, *, interleaved: bool = False) -> Iterator[Batch]:
        """Each series' readings, oldest first, though a clock may step back now and then.

        With `interleaved`, a file that lists one series after another is merged by time.
        """
        if self.is_log:
            yield from self._as_they_come()
            return
        with Spool() as spool:
            yield from map(spool.get, self.spooled(spool, interleaved=interleaved))

    def spooled(self, spool: Spool, *, interleaved: bool) -> list[Place]:
        """Put what `batches` gives in a spool."""
        file, tables = self.settings.file, () if callable(self._reader) else self._reader
        batches = self._as_they_come() if file.join else watched(self._as_they_come(), self.summary)
        merge = interleaved and (len(tables) > 1 or any(table.labelled for table in tables))
        places = in_order(filter(None, batches), spool, file.sort, self.summary.note, merge=merge)
        return list(map(spool.put, joined_up(map(spool.get, places)))) if file.join else places

    def _as_they_come(self) -> Iterator[Batch]:
        if callable(tables := self._reader):
            messages = (event for event in tables() if isinstance(event, Message))
            return map(self._screened, decoded(messages, self.settings, self.summary, is_log=True))
        return (self._screened(batch) for table in tables for batch in table.batches())

    def _screened(self, batch: Batch) -> Batch:
        """With the fault codes that the settings name as gaps."""
        for place, (series, values, times) in enumerate(batch):
            if codes := self._codes(series):
                batch[place] = Column(series, values := values.copy(), times)
                values[unusable(values, codes)] = math.nan
        return batch


@contextmanager
def open_recording(
    path: FilePath, settings: Settings | None = None, *, others: Sequence[str] = ()
) -> Iterator[Recording]:
    """Open a file, or standard input if `path` is "-". Raises `FileError` naming the cause.

    `others` are the same logger's files of other days, which may settle the order of its dates.
    """
    settings, summary = _laid_over(settings or Settings()), ReadSummary()
    with ExitStack() as stack:
        source = Source(path, stack, summary, others)
        yield Recording(
            open_reader(source, settings, summary, stack), source.size, settings, summary
        )


@contextmanager
def open_like(model: Recording, paths: Sequence[str]) -> Iterator[Recording]:
    """Open files as one, with all that was detected in `model`, which has not been read.

    Raises `FileError` unless they are text tables with its header.
    """
    table, summary = model.table, ReadSummary()
    summary.add(model.summary)
    with ExitStack() as stack:
        sheet = None
        if (
            table
            and isinstance(table.sheet, TextSheet)
            and not (paths[1:] and table.counts_from_file)
        ):
            sources = [Source(path, stack, summary) for path in paths]
            sheet = table.sheet.over(*sources)
        if not (table and sheet):
            raise FileError("the files are not of one layout")
        size = sum(source.size for source in sources)
        yield Recording([table.over(sheet, table.name, summary)], size, model.settings, summary)


def recording_of(sheet: RowSheet, name: str, settings: Settings) -> Recording:
    """A table that is in no file."""
    settings, summary = _laid_over(settings), ReadSummary()
    return Recording([Table(sheet, name, settings, summary)], 0, settings, summary)


def read_batches(path: FilePath, settings: Settings | None = None) -> Iterator[Batch]:
    """A file's readings as lists of `Column(series, values, times)`, in flat memory."""
    with open_recording(path, settings) as recording:
        yield from recording.batches()


def _laid_over(settings: Settings) -> Settings:
    """Copy what `[file]` says into the settings of every topic, so that messages obey it too."""
    file = settings.file
    codes = (
        text if text == "none" or "=" in text[1:-1] else to_number(text, comma=True)
        for text in file.missing
    )
    joint = tuple(tuple(name.strip() for name in group.split(",")) for group in file.joint)
    if any(len(set(group)) < 2 for group in joint):
        raise FileError("--joint takes two or more columns with commas between, such as u,v")
    try:
        return settings.overridden(
            include=(*file.value, *(name for group in joint for name in group)) or None,
            identity=tuple(filter(None, file.by)) if file.by else None,
            joint=joint or None,
            time=file.time[0] if len(file.time) == 1 else None,
            timezone=file.timezone,
            missing=tuple(code for code in codes if code == code) or None,
            decimal_comma=file.decimal == "," or None,
        )
    except ValueError as error:
        raise SettingsError(str(error)) from None

"""Open any file of readings, and read it in batches."""

import math
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from os import PathLike, fspath
from pathlib import Path

import numpy as np

from stream_kde.adapters.decoding.scalars import to_number
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.batches import Batch, Column
from stream_kde.adapters.files.decoded import decoded
from stream_kde.adapters.files.formats import Reader, open_reader
from stream_kde.adapters.files.log import Gap
from stream_kde.adapters.files.message_lines import MessageLines
from stream_kde.adapters.files.row_order import in_order
from stream_kde.adapters.files.source import Source
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.files.spooled import Stored
from stream_kde.adapters.files.table import Row, Table
from stream_kde.adapters.files.trends import joined_up, note_if_compressed
from stream_kde.adapters.pipeline.value_screen import named_codes, unusable
from stream_kde.adapters.readings import Message
from stream_kde.adapters.settings import Settings, SettingsError

FilePath = str | PathLike[str]


class Recording:
    """An open file, read once. `settings` have had the `[file]` options applied to every topic."""

    def __init__(self, reader: Reader, size: int, settings: Settings, summary: ReadSummary) -> None:
        self._reader, self._size, self.settings, self.summary = reader, size, settings, summary
        self._codes = cache(lambda series: named_codes(series, settings.for_series(series)))
        self._parts = parts = [] if callable(reader) else reader
        self.is_log = callable(reader)
        """Whether it holds MQTT messages with the times of their arrival."""
        self.table = parts[0] if len(parts) == 1 and isinstance(parts[0], Table) else None
        """The file's table, if it is one table and no more."""
        self.lines = next((p for p in parts[:1] if isinstance(p, MessageLines)), None)
        """The file's reader, if each of its lines is a message with no time of arrival."""

    def events(self) -> Iterator[Message | Gap]:
        """A log's messages, and the times at which its recorder was cut off."""
        return self._reader() if callable(self._reader) else iter(())

    def rows(self) -> Iterator[Row]:
        """The rows of `table`, with their text."""
        for row in self.table.rows() if self.table else ():
            for place, (series, value) in enumerate(row.readings):
                if (codes := self._codes(series)) and unusable(np.array([value]), codes)[0]:
                    row.readings[place] = series, math.nan
            yield row

    def batches(self, *, interleaved: bool = False) -> Iterator[Batch]:
        """Each series' readings, oldest first, though a clock may step back now and then.

        With `interleaved`, a file that lists one series after another is merged by time.
        """
        if self.is_log:
            messages = (event for event in self.events() if isinstance(event, Message))
            batches = decoded(messages, self.settings, self.summary, is_log=True)
            yield from map(self._screened, batches)
            return
        with Spool() as spool:
            yield from map(spool.get, self.stored(spool, interleaved=interleaved).places)

    def stored(self, spool: Spool, paths: Sequence[str] = (), *, interleaved: bool) -> Stored:
        """Read the whole recording into `spool`, in order of time. `paths` name its files."""
        stored = Stored([*paths], self.settings, self.summary, self._size, self.is_log, spool)
        if self.is_log:
            return stored.with_events(self.events())
        file, parts, stored.has_lines = self.settings.file, self._parts, bool(self.lines)
        batches = (self._screened(batch) for part in parts for batch in part.batches())
        stored = stored.with_batches(batches)
        merge = interleaved and (len(parts) > 1 or parts[0].labelled)
        stored = in_order(stored, file.sort, merge=merge)
        if file.join:
            return stored.with_batches(joined_up(map(spool.get, stored.places)))
        if stored.places:
            note_if_compressed(spool.get(stored.places[0]), self.summary)
        return stored

    def _screened(self, batch: Batch) -> Batch:
        """Replace the fault codes that the settings name, such as -999, with NaN."""
        for place, (series, values, times) in enumerate(batch):
            if codes := self._codes(series):
                batch[place] = Column(series, values := values.copy(), times)
                values[unusable(values, codes)] = math.nan
        return batch


@contextmanager
def open_recording(
    path: FilePath,
    settings: Settings | None = None,
    *,
    followed_by: Sequence[str] = (),
    day: float | None = None,
) -> Iterator[Recording]:
    """Open a file, or standard input if `path` is "-". Raises `FileError` naming the cause.

    `followed_by` are files that continue its table, if `Table.spans_files` allows that. `day` is
    the date that its path names, if the names of its neighbours have settled that.
    """
    settings, summary = laid_over(settings or Settings()), ReadSummary()
    with tempfile.TemporaryDirectory() as folder:
        try:
            source = Source(_on_disk(fspath(path), Path(folder)), summary, day)
            source.followers = [Source(Path(later), summary) for later in followed_by]
            reader = open_reader(source, settings, summary, Path(folder))
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}") from None
        size = sum(each.size for each in (source, *source.followers))
        yield Recording(reader, size, settings, summary)


def read_batches(path: FilePath, settings: Settings | None = None) -> Iterator[Batch]:
    """A file's readings as lists of `Column(series, values, times)`, in bounded memory."""
    with open_recording(path, settings) as recording:
        yield from recording.batches()


def laid_over(settings: Settings) -> Settings:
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
        "".encode(file.encoding or "utf-8")
        return settings.overridden(
            include=(*file.value, *(name for group in joint for name in group)) or None,
            identity=tuple(filter(None, file.by)) if file.by else None,
            joint=joint or None,
            time=file.time[0] if len(file.time) == 1 else None,
            timezone=file.timezone,
            missing=tuple(code for code in codes if code == code) or None,
            decimal_comma=file.decimal == "," or None,
        )
    except LookupError:
        raise FileError(f"--encoding {file.encoding!r} is unknown; try cp1252 or utf-16") from None
    except ValueError as error:
        raise SettingsError(str(error)) from None


def _on_disk(path: str, folder: Path) -> Path:
    """A pipe can be read only once, so it is copied into `folder`."""
    if path != "-" and Path(path).is_file():
        return Path(path)
    copy = folder / ("stdin" if path == "-" else Path(path).name)
    with (
        sys.stdin.buffer if path == "-" else Path(path).open("rb") as pipe,
        copy.open("wb") as file,
    ):
        shutil.copyfileobj(pipe, file)
    return copy

"""A table's rows as batches of readings."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from itertools import chain, repeat
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from msgspec import structs

from stream_kde.adapters.decoding.scalars import resembles_number, tidy
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.batches import Batch, Column, worth_a_batch
from stream_kde.adapters.files.cells import Kind, for_each_text
from stream_kde.adapters.files.clock import Clock, RowTimes
from stream_kde.adapters.files.clock_choice import find_clock
from stream_kde.adapters.files.clock_columns import clocks_side_by_side
from stream_kde.adapters.files.columns import Columns, Converted, together
from stream_kde.adapters.files.cores import cores
from stream_kde.adapters.files.numbers import BLANK
from stream_kde.adapters.files.sample import Sample
from stream_kde.adapters.files.sheets import Block, RowSheet, Sheet, TextSheet
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.names import source_of
from stream_kde.adapters.readings import Value
from stream_kde.adapters.settings import Settings, TopicSettings
from stream_kde.adapters.settings.files import FileSettings
from stream_kde.arrays import Floats

_SEVERAL = ", so the file holds several tables; save each as a file of its own"


class Row(NamedTuple):
    """One row of a table, for a caller that chooses among rows and writes them out again."""

    time: float
    source: str  # the device: the start of its series' names
    readings: list[tuple[str, Value]]  # NaN is a gap
    rest: tuple[str, ...]  # the cells of text that are neither time nor label, such as a status
    text: bytes  # as written, in UTF-8, with its line end


class _Timed(NamedTuple):
    """One block, converted. Without a clock, `times` is zeros."""

    rows: Converted
    times: Floats
    summary: ReadSummary


class Table:
    """Chooses the clock and the columns' roles from the first block, and reads the rest by them."""

    def __init__(
        self, sheet: RowSheet, name: str, settings: Settings, summary: ReadSummary
    ) -> None:
        file, topic = settings.file, settings.for_topic(name)
        self.sheet, self.name, self._rate, self._summary = sheet, name, file.rate, summary
        sample = take_sample(sheet, file, topic)
        self._clock = clock = clock_for(sheet, sample, file, topic, summary)
        times = RowTimes(clock, self._rate).of(clock.read(sample.block, ReadSummary()))
        self._newest_first = np.sum(np.diff(times) < 0) > np.sum(np.diff(times) > 0)
        self._columns = columns = Columns(sample, clock.columns, times, name, settings, summary)
        self.side_by_side = clocks_side_by_side(sample, clock.columns) if clock.columns else []
        self.labelled = columns.labelled
        self.counts_from_file = bool(self._rate or clock.cycle)
        """Whether a row's time depends on the file that it is in."""
        self._wanted = list(dict.fromkeys((*clock.columns, *columns.wanted)))
        taken = {*clock.columns, *columns.roles.labels}
        # A column that is blank in the sample may hold words later, such as an alarm's.
        worded = (n for n in sheet.names if sample.kinds[n] in (Kind.TEXT, Kind.BLANK))
        self._words = [name for name in worded if name not in taken]
        if isinstance(sheet, TextSheet):
            numeric = {n: of for n, of in columns.numbers.items() if sample.kinds[n] is Kind.NUMBER}
            sheet.expect(numeric | clock.numbers, clock.types(sample.block), columns.roles.labels)

    def over(self, sheet: RowSheet, name: str, summary: ReadSummary) -> Self:
        """A table of the same layout in another file, with nothing chosen afresh."""
        table = copy(self)
        table.sheet, table.name, table._summary = sheet, name, summary
        return table

    def batches(self) -> Iterator[Batch]:
        """In the file's order. The summary is complete once they have all been taken."""
        columns = self._columns.for_file(self.name, self._summary)
        row_times, blocks, series = self._row_times(), self._converted(), 0
        while enough := self._next_blocks(blocks, worth_a_batch(series)):
            times = row_times.of(np.concatenate([each.times for each in enough]))
            batch = [
                # Columns that have every row share one array of times.
                Column(name, values, times if len(values) == len(times) else times[rows])
                for name, values, rows in columns.split(together([e.rows for e in enough]), times)
            ]
            series = len(batch)
            yield batch
        columns.summarise()

    def rows(self) -> Iterator[Row]:
        """Those that have a time, in the file's order or, if that is newest first, against it."""
        columns = self._columns.for_file(self.name, self._summary)
        row_times, step = self._row_times(), -1 if self._newest_first else 1
        with Spool() as spool:
            pieces = self.sheet.pieces(self.sheet.names)
            places = [spool.put(self._rows_of(piece, columns, row_times)) for piece in pieces]
            columns.summarise()
            for place in places[::step]:
                yield from spool.get(place)[::step]

    def _row_times(self) -> RowTimes:
        day = self.sheet.day if isinstance(self.sheet, TextSheet) else None
        return RowTimes(self._clock, self._rate, day)

    def _rows_of(self, piece: Any, columns: Columns, row_times: RowTimes) -> list[Row]:
        block, texts = self.sheet.as_written(piece, self._summary)
        converted, times, _ = self._convert(block, self._summary)
        times = row_times.of(times)
        readings: defaultdict[int, list[tuple[str, Value]]] = defaultdict(list)
        for series, values, rows in columns.split(converted, times):
            points = map(tuple, values.tolist()) if values.ndim > 1 else values.tolist()
            for row, value in zip(np.arange(len(times))[rows].tolist(), points, strict=True):
                readings[row].append((series, value))
        cells = (block[name].cast(pa.string()).to_pylist() for name in self._words)
        words = ([x if x and not resembles_number(x) else None for x in each] for each in cells)
        rests = zip(*words, strict=True) if self._words else repeat(())
        return [
            Row(at, source_of(own[0][0]) if own else self.name, own, rest, text)
            for row, (at, rest, text) in enumerate(zip(times.tolist(), rests, texts, strict=False))
            if (own := readings[row]) or at == at
        ]

    def _next_blocks(self, blocks: Iterator[_Timed], readings: int) -> list[_Timed]:
        """At least one block, and as many as hold so many readings, while there are any."""
        taken = []
        for block in blocks:
            self._summary.add(block.summary)
            taken.append(block)
            if (readings := readings - len(block.times) * len(block.rows.values)) <= 0:
                break
        return taken

    def _converted(self) -> Iterator[_Timed]:
        """Arrow releases the interpreter's lock, so threads convert a few blocks ahead."""

        def convert(piece: Any) -> _Timed:
            summary = ReadSummary()
            return self._convert(self.sheet.parse(piece, self._wanted, summary), summary)

        with ThreadPoolExecutor(threads := cores()) as pool:
            waiting: deque[Future[_Timed]] = deque()
            for piece in self.sheet.pieces(self._wanted):
                waiting.append(pool.submit(convert, piece))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def _convert(self, block: Block, summary: ReadSummary) -> _Timed:
        times, rows = self._clock.read(block, summary), self._columns.convert(block)
        summary.rows += len(times)
        untimed = np.isnan(times)
        if (untimed := untimed if rows.stops is None else untimed & ~rows.stops).any():
            self._check_headers(rows, times)
            cells = block[self._clock.columns[0]]
            empty = untimed & (for_each_text(cells, lambda text: len(tidy(text))) == 0)
            for values in rows.values.values():
                empty &= values == BLANK
            summary.rows -= int(empty.sum())
            if (lost := untimed & ~empty).any():
                example = cells[int(lost.argmax())].as_py() or ""
                summary.skip_rows("rows with no readable time", int(lost.sum()), str(example))
        return _Timed(rows, times, summary)

    def _check_headers(self, rows: Converted, times: Floats) -> None:
        """A logger that restarts writes its header again, but so may the next of several tables."""
        block, clock, timed = rows.block, self._clock.columns[0], np.flatnonzero(times == times)
        headers = np.isnan(times) & (for_each_text(block[clock], lambda t: tidy(t) == clock) > 0)
        for row in np.flatnonzero(headers).tolist():
            for name in rows.values:
                written = " ".join(str(block[name][row]).split())
                if written and not name.startswith(written):
                    raise FileError(
                        f"the header comes again with {written[:60]!r} for {name!r}{_SEVERAL}"
                    )
            if self.labelled or not self._clock.written or not self._clock.dated:
                continue
            # Two exports of one sensor may overlap, but then they agree.
            for after in timed[timed > row][:1]:
                twins = np.flatnonzero(times[:row] == times[after])
                if len(twins) and any(
                    np.isfinite(x[after]) and x[twins[0]] != x[after] for x in rows.values.values()
                ):
                    raise FileError(f"the header and times come again with other values{_SEVERAL}")


def take_sample(sheet: Sheet, settings: FileSettings, topic: TopicSettings) -> Sample:
    for piece in sheet.pieces(sheet.names):
        block = sheet.parse(piece, sheet.names, ReadSummary())
        if block and len(block[sheet.names[0]]):
            return Sample(sheet, block, settings.decimal or ("," if topic.decimal_comma else None))
    raise FileError("the file has no rows of numbers")


def clock_for(
    sheet: Sheet, sample: Sample, settings: FileSettings, topic: TopicSettings, summary: ReadSummary
) -> Clock:
    """The sheet's clock, which has no columns if the rows come at a given rate."""
    if settings.rate:
        summary.note(f"Time: {settings.rate:g} rows a second, from 0.")
        return Clock()

    text = sheet if isinstance(sheet, TextSheet) else None

    def scan(names: Sequence[str]) -> Iterator[Block]:
        yield sample.block
        for each in chain([sheet], text.siblings() if text else ()):
            yield from (each.parse(piece, names, ReadSummary()) for piece in each.pieces(names))

    clocks = tuple(name for name, role in (topic.roles or {}).items() if role == "clock")
    if not settings.time:
        settings = structs.replace(settings, time=(topic.time,) if topic.time else clocks)
    saved, day = (text.saved, text.day) if text else (time.time(), None)
    return find_clock(sample, settings, topic.zone, scan, summary, saved=saved, day=day)

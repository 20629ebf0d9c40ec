"""A table's rows as batches of readings."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_kde.adapters.decoding.scalars import resembles_number, tidy
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.batches import Batch, Column, worth_a_batch
from stream_kde.adapters.files.cells import Cells, Kind, for_each_text
from stream_kde.adapters.files.clock import RowTimes
from stream_kde.adapters.files.clock_choice import clock_for, day_of
from stream_kde.adapters.files.clock_columns import clocks_side_by_side
from stream_kde.adapters.files.columns import Columns, Converted
from stream_kde.adapters.files.dates import filled_down, iso_type
from stream_kde.adapters.files.numbers import BLANK
from stream_kde.adapters.files.sample import take_sample
from stream_kde.adapters.files.sheets import Block, RowSheet, TextSheet
from stream_kde.adapters.files.spool import Spool
from stream_kde.adapters.names import source_of
from stream_kde.adapters.readings import Value
from stream_kde.adapters.settings import Settings
from stream_kde.arrays import Floats

_SEVERAL = ", so the file holds several tables; save each as a file of its own"


class Row(NamedTuple):
    """One row of a table, for a caller that chooses among rows and writes them out again."""

    time: float
    source: str  # the device: the start of its series' names
    readings: list[tuple[str, Value]]  # NaN is a gap
    rest: tuple[str, ...]  # the cells of text that are neither time nor label, such as a status
    text: bytes  # as written, in UTF-8, with its line end


class Table:
    """Detects the clock and the columns' roles from the first rows, and reads all rows with them.

    It is read once, by `batches` or by `rows`. The summary is complete after that.
    """

    def __init__(
        self, sheet: RowSheet, name: str, settings: Settings, summary: ReadSummary
    ) -> None:
        file, topic = settings.file, settings.for_topic(name)
        self.sheet, self._name, self._summary = sheet, name, summary
        sample = take_sample(sheet, file, topic)
        self.clock = clock = clock_for(sheet, sample, file, topic, summary)
        self._row_times = RowTimes(clock, file.rate, day_of(sheet))
        self._date_above: Cells = None
        times = RowTimes(clock, file.rate).of(clock.read(sample.block, ReadSummary()))
        self._step = -1 if np.sum(np.diff(times) < 0) > np.sum(np.diff(times) > 0) else 1
        columns = Columns(sample, clock.columns, times, name, settings, summary)
        self._columns, self.labelled = columns, bool(columns.labels)
        is_settled = file.time or file.value or file.joint or file.rate or topic.time
        self.side_by_side = [] if is_settled else clocks_side_by_side(sample, clock.columns)
        # Each series has a fixed cost per piece, so a table of many series gets larger pieces.
        devices = max((sample.levels[label] for label in columns.labels), default=1)
        fields = len(columns.numbers)
        self._scale = 1 + worth_a_batch(devices * fields) // (len(times) * fields)
        # A column that is blank in the sample may hold words later, such as an alarm's.
        worded = (n for n in sheet.names if sample.kinds[n] in (Kind.TEXT, Kind.BLANK))
        self._words = [name for name in worded if name not in (*clock.columns, *columns.labels)]
        # Whether later files can be read as more rows of this table. They cannot if times count
        # from the start of each file, as times of day and rows at a rate do.
        self.spans_files = isinstance(sheet, TextSheet) and not (file.rate or clock.cycle)
        if isinstance(sheet, TextSheet):
            self.spans_files &= len(sheet.files) > 1
            sheet.files = sheet.files[:: self._step]
            numbers = {n: of for n, of in columns.numbers.items() if sample.kinds[n] is Kind.NUMBER}
            numbers |= {name: of for name, _, of in clock.counted}
            alone = clock.written if len(clock.written) == 1 and not clock.time_format else ()
            sheet.expect(numbers, {n: iso_type(sample.block[n]) for n in alone}, columns.labels)

    def batches(self) -> Iterator[Batch]:
        """The readings, a batch for each piece of the sheet, in the file's order."""
        wanted = list(dict.fromkeys((*self.clock.columns, *self._columns.wanted)))
        for piece in self.sheet.pieces(wanted, self._scale):
            converted, times = self._convert(self.sheet.parse(piece, wanted, self._summary))
            yield [
                # Columns that have every row share one array of times.
                Column(name, values, times if len(values) == len(times) else times[rows])
                for name, values, rows in self._columns.split(converted, times)
            ]
        self._columns.summarise()

    def rows(self) -> Iterator[Row]:
        """The rows that have a time, in the file's order, or reversed if it is newest first."""
        with Spool() as spool:
            places = [spool.put(self._rows_of(p)) for p in self.sheet.pieces(self.sheet.names)]
            self._columns.summarise()
            for place in places[:: self._step]:
                yield from spool.get(place)[:: self._step]

    def _rows_of(self, piece: Any) -> list[Row]:
        block, texts = self.sheet.as_written(piece, self._summary)
        converted, times = self._convert(block)
        readings: defaultdict[int, list[tuple[str, Value]]] = defaultdict(list)
        for series, values, rows in self._columns.split(converted, times):
            points = map(tuple, values.tolist()) if values.ndim > 1 else values.tolist()
            for row, value in zip(np.arange(len(times))[rows].tolist(), points, strict=True):
                readings[row].append((series, value))
        cells = (block[name].cast(pa.string()).to_pylist() for name in self._words)
        words = ([x if x and not resembles_number(x) else None for x in each] for each in cells)
        rests = zip(*words, strict=True) if self._words else repeat(())
        return [
            Row(at, source_of(own[0][0]) if own else self._name, own, rest, text)
            for row, (at, rest, text) in enumerate(zip(times.tolist(), rests, texts, strict=False))
            if (own := readings[row]) or at == at
        ]

    def _convert(self, block: Block) -> tuple[Converted, Floats]:
        """The next block's numbers and times. Rows that have no time are counted, unless empty."""
        times, rows = self._read_clock(block), self._columns.convert(block)
        self._summary.rows += len(times)
        untimed = np.isnan(times) if rows.stops is None else np.isnan(times) & ~rows.stops
        if untimed.any():
            self._check_headers(rows, times)
            cells = block[self.clock.columns[0]]
            empty = untimed & (for_each_text(cells, lambda text: len(tidy(text))) == 0)
            for values in rows.values.values():
                empty &= values == BLANK
            self._summary.rows -= int(empty.sum())
            lost = untimed & ~empty
            example = str(cells[int(lost.argmax())].as_py() or "")
            self._summary.skip_rows("rows with no readable time", int(lost.sum()), example)
        return rows, self._row_times.of(times)

    def _read_clock(self, block: Block) -> Floats:
        """A block's times. Rows with a blank date take the last one, even from the block before."""
        if len(self.clock.written) > 1:
            date, hour = self.clock.written[:2]
            block = block | {date: filled_down(block[date], block[hour], self._date_above)}
            self._date_above = block[date][-1:]
        return self.clock.read(block, self._summary)

    def _check_headers(self, rows: Converted, times: Floats) -> None:
        """Refuse a header in mid-file if it starts another table.

        A restarted logger repeats the same names and goes on with later times, which is accepted.
        """
        block, clock, timed = rows.block, self.clock.columns[0], np.flatnonzero(times == times)
        headers = np.isnan(times) & (for_each_text(block[clock], lambda t: tidy(t) == clock) > 0)
        for row in np.flatnonzero(headers).tolist():
            for name in rows.values:
                written = " ".join(str(block[name][row]).split())
                if written and not name.startswith(written):
                    raise FileError(
                        f"the header comes again with {written[:60]!r} for {name!r}{_SEVERAL}"
                    )
            if self.labelled or not self.clock.written or not self.clock.dated:
                continue
            # Two exports of one sensor may repeat times, but with equal values. Other values mean
            # another sensor.
            for after in timed[timed > row][:1]:
                twins = np.flatnonzero(times[:row] == times[after])
                if len(twins) and any(
                    np.isfinite(x[after]) and x[twins[0]] != x[after] for x in rows.values.values()
                ):
                    raise FileError(f"the header and times come again with other values{_SEVERAL}")

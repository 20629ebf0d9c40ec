"""LabVIEW measurement files (.lvm), by National Instruments' specification.

A file is a series of segments, each of which may have a header. The rows' times count from the date
and time in that header. They are in one X column, in an X column for each channel, or in none, in
which case rows are `Delta_X` apart. Each clock's rows are rewritten as a plain table.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from pathlib import Path

from stream_kde.adapters.decoding.scalars import to_number
from stream_kde.adapters.decoding.times import to_time
from stream_kde.adapters.files.account import FileError, ReadSummary
from stream_kde.adapters.files.archives import Heading, Member, write_tables
from stream_kde.adapters.files.clock import READ_AS_UTC
from stream_kde.adapters.files.layout import check_width, csv_lines

SIGNATURE = b"LabVIEW Measurement"
_TIME = "time (s)"
# A float of Unix time would round finer steps than this, so faster files start at time 0.
_FINEST_DATED_STEP = 1e-3
_ESCAPE = re.compile(r"\\([0-9A-F]{2})")


class _Clock:
    """The times of the channels that share an X column or, with none, a start and a step."""

    def __init__(self, column: int | None, start: float, step: float) -> None:
        self.column, self.start, self.step = column, start, step
        self.channels: list[int] = []
        self.header = ""
        self.rows, self.shift = 0, math.nan

    def read(self, cells: list[str]) -> float:
        """The next row's time. The first row of a segment is at its `start`."""
        self.rows += 1
        x = self.step * (self.rows - 1) if self.column is None else float(cells[self.column])
        if self.shift != self.shift:
            self.shift = self.start - x
        return x + self.shift


class _Reader:
    """Parses the lines. A header line, or *tag*, is a key like `Delta_X` and a cell per channel."""

    def __init__(self, zone: tzinfo | None, summary: ReadSummary) -> None:
        self._zone, self._summary = zone, summary
        self._tags: dict[str, list[str]] = {}
        self._clocks: list[_Clock] = []
        self._origin: float | None = None

    def rows(self, blocks: Iterable[bytes]) -> Iterator[tuple[Heading, bytes]]:
        separator, special = "", False
        for block in blocks:
            text, rows = block.decode(errors="replace"), defaultdict(list)
            separator = separator or ("," if re.search("^Separator,", text, re.M) else "\t")
            for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"):
                # Blocks between `***Start_Special***` and its end are free-form, and are skipped.
                if line[:1].isalpha() or line[:1] == "*" or special:
                    special = "***Start_Sp" in line or (special and "***End_Sp" not in line)
                    if not special:
                        self._tag(line.split(separator))
                elif self._clocks and line.strip(", \t"):
                    cells = (line.replace(",", ".") if separator == "\t" else line).split(separator)
                    for clock in self._clocks:
                        if row := self._row(clock, cells):
                            rows[clock.header].append(row)
            yield from (((header, ()), "".join(lines).encode()) for header, lines in rows.items())

    def _row(self, clock: _Clock, cells: list[str]) -> str:
        # A channel may end before the others, and a row then leaves out its last cells.
        values = [cells[at] if at < len(cells) else "" for at in clock.channels]
        try:
            return f"{clock.read(cells)!r}\t" + "\t".join(values) + "\n"
        except (ValueError, IndexError):
            if any(values):
                self._summary.skip_rows("rows with no readable time", 1, " ".join(cells))
            return ""

    def _tag(self, cells: list[str]) -> None:
        check_width(len(cells) // 2)  # Each channel may have an X column.
        if cells[0] == "X_Value":
            self._begin_segment(cells)
        elif cells[0] in ("X_Columns", "Date", "Time", "Y_Unit_Label", "X_Dimension", "Delta_X"):
            self._tags[cells[0]] = cells

    def _cell(self, tag: str, column: int) -> str:
        """What the header's line `tag` says in a column, or nothing if the line is shorter."""
        cells = self._tags.get(tag, [])
        return (cells[column] if column < len(cells) else "").strip()

    def _begin_segment(self, names: list[str]) -> None:
        layout = self._cell("X_Columns", 1)
        clocks: dict[object, _Clock] = {}
        before = {tuple(clock.channels): clock for clock in self._clocks}
        for at, name in enumerate(names):
            if name in ("X_Value", "Comment", ""):
                continue
            if (dimension := self._cell("X_Dimension", at)) not in ("Time", ""):
                raise FileError(f"channel {name!r} is a function of {dimension[:40]!r}, not time")
            column = {"No": None, "Multi": at - 1}.get(layout, 0)
            step = to_number(self._cell("Delta_X", at), comma=True)
            if column is None and not step > 0:
                raise FileError(f"channel {name!r} has neither an X column nor a Delta_X")
            start = self._start(at, step)
            key = (start, step) if column is None else column
            clocks.setdefault(key, _Clock(column, start, step)).channels.append(at)
        self._clocks = list(clocks.values())
        for clock in self._clocks:
            own = [_ESCAPE.sub(lambda m: chr(int(m[1], 16)), names[at]) for at in clock.channels]
            units = (self._cell("Y_Unit_Label", at) for at in clock.channels)
            clock.header = csv_lines([(_TIME, *own), ("s", *units)], "\t").decode()
            # If a segment repeats the start of the one before, its rows carry on from there.
            if (last := before.get(tuple(clock.channels))) and last.start == clock.start:
                clock.rows, clock.shift = last.rows, last.shift

    def _start(self, at: int, step: float) -> float:
        date, hour = (self._cell(tag, at) or self._cell(tag, 1) for tag in ("Date", "Time"))
        start, zoneless = to_time(f"{date} {hour}", self._zone)
        start = start if start > 0 else 0.0
        if self._origin is None:
            self._origin = start if step < _FINEST_DATED_STEP else 0.0
            if zoneless and start > self._origin:
                self._summary.note(READ_AS_UTC)
        return start - self._origin


def tables(
    blocks: Iterable[bytes], zone: tzinfo | None, summary: ReadSummary, folder: Path
) -> list[Member]:
    members = write_tables(_Reader(zone, summary).rows(blocks), folder)
    return [member._replace(delimiter="\t", time=_TIME) for member in members]

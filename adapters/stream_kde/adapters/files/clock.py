"""A table's clock: the columns that hold each row's time, and how they convert to seconds."""

import math
from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_kde.adapters.decoding.times import DAY, ticks_per_second
from stream_kde.adapters.files import dates
from stream_kde.adapters.files.account import ReadSummary
from stream_kde.adapters.files.cells import Cells, joined
from stream_kde.adapters.files.numbers import Numbers
from stream_kde.adapters.files.respelling import Rule
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.settings.files import DateOrder
from stream_kde.arrays import Floats


class Unit(NamedTuple):
    """A count in this unit is `(count - origin) * size` seconds."""

    name: str
    size: float
    spellings: str  # a regular expression for its names in a header
    origin: float = 0.0


UNITS = {
    "ns": Unit("nanoseconds", 1e-9, r"ns|nsec|nano\w*"),
    "us": Unit("microseconds", 1e-6, r"[uµμ]s|usec|micros\w*"),
    "ms": Unit("milliseconds", 1e-3, r"ms|msec|milli(s\w*|tm)"),
    "s": Unit("seconds", 1.0, r"s|ss|secs?|seconds?"),
    "min": Unit("minutes", 60.0, r"mins?|minutes?|mn"),
    "h": Unit("hours", 3600, r"h|hh|hrs?|hours?"),
    "d": Unit("days", DAY, r"d|days?"),
    "year": Unit("years", 365.25 * DAY, r"y{2,4}|yr|years?", 1970),
    "excel": Unit("spreadsheet days", DAY, r"excel|serial", 25_569),
    "matlab": Unit("MATLAB's days", DAY, "datenum", 719_529),
    "julian": Unit("Julian days", DAY, "jd", 2_440_587.5),
    "labview": Unit("seconds since 1904", 1.0, "labview", 2_082_844_800),
    "filetime": Unit("Windows' ticks since 1601", 1e-7, "filetime", 116_444_736e9),
    "dotnet": Unit(".NET's ticks since the year 1", 1e-7, "dotnet", 621_355_968e9),
    # These have no fixed size in seconds, so `in_seconds` has a case for each.
    "epoch": Unit("Unix time", math.nan, ""),
    "hhmm": Unit("hours and minutes, as 0930", math.nan, "hhmm"),
    "hhmmss": Unit("hours, minutes and seconds, as 093000", math.nan, "hhmmss"),
}
READ_AS_UTC = "Times without a zone are read as UTC; --timezone names another."


@dataclass(frozen=True)
class Clock:
    """A row's time is the sum of its `written` columns, parsed as one text, and `counted` ones.

    In `2024-01-31,12:00:05,250` the first two are written, and the third counts milliseconds.
    """

    written: tuple[str, ...] = ()
    counted: tuple[tuple[str, str, Numbers], ...] = ()  # name, key of `UNITS`, number format
    rules: tuple[Rule, ...] = ()
    order: DateOrder | None = None
    time_format: str | None = None
    zone: tzinfo | None = None
    dated: bool = True  # Otherwise the text is a time of day, or the time elapsed.
    in_minutes: bool = False  # `1:30` is a minute and a half.
    cycle: float | None = None  # The period in seconds if the times wrap around, as at midnight.

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.written, *(name for name, _, _ in self.counted))

    def read(self, block: Block, summary: ReadSummary) -> Floats:
        """Each row's time in seconds, or NaN if unreadable. A clock with no columns gives zeros."""
        rows = len(next(iter(block.values())))
        seconds, is_local = self._read_written(block) if self.written else (np.zeros(rows), False)
        for name, unit, numbers in self.counted:
            counts = numbers.read(block[name])
            seconds += in_seconds(np.where(np.isfinite(counts), counts, math.nan), unit)
            is_local |= unit == "excel"
        if not np.any(is_local) or not np.any(is_local & np.isfinite(seconds)):
            return seconds
        if self.zone is None:
            summary.note(READ_AS_UTC)
            return seconds
        return np.where(is_local, dates.from_local(seconds, self.zone), seconds)

    def text(self, block: Block) -> Cells:
        """The `written` columns joined by spaces, and rewritten by `rules` into a standard form."""
        first, *rest = (block[name] for name in self.written)
        cells = joined([dates.filled_down(first, rest[0]) if rest else first, *rest], " ")
        for pattern, replacement in self.rules:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
        return cells

    def _read_written(self, block: Block) -> tuple[Floats, dates.IsLocal]:
        first = block[self.written[0]]
        if pa.types.is_temporal(first.type):
            return dates.read_stored(first)
        if self.time_format:
            return dates.read_formatted(self.text(block), self.time_format)
        seconds, is_local = dates.read_moments(self.text(block), self.order, dated=self.dated)
        return seconds / 60 if self.in_minutes else seconds, is_local & self.dated


def in_seconds(counts: Floats, unit: str) -> Floats:
    """Convert from a key of `UNITS` to seconds. Invalid counts, as 975 in `hhmm`, give NaN."""
    if unit == "epoch":
        # Each number's magnitude gives its unit, since a logger may switch from s to ms mid-file.
        sizes = np.fmin.reduce(counts, initial=math.inf), np.fmax.reduce(counts, initial=0)
        least, most = map(ticks_per_second, sizes)
        return counts / (most if least == most else np.array([*map(ticks_per_second, counts)]))
    if unit.startswith("hhmm"):
        hours, rest = np.divmod(counts * (100 if unit == "hhmm" else 1), 10_000)
        minutes, seconds = np.divmod(rest, 100)
        is_time = (np.maximum(minutes, seconds) < 60) & (counts % 1 == 0)
        return np.where(is_time, 3600 * hours + 60 * minutes + seconds, math.nan)
    _, size, _, origin = UNITS[unit]
    seconds = (counts - origin) * size if size >= 1 else (counts - origin) / round(1 / size)
    # A spreadsheet's days carry about a microsecond of rounding.
    return seconds.round(3) if unit == "excel" else seconds


class RowTimes:
    """Completes the times that depend on earlier rows, from one block to the next.

    With a `rate`, a row's time comes from its number. A clock that wraps around is unwrapped, so
    00:01 after 23:59 is on the next day. Times of day start on `day`, given as its UTC midnight.
    """

    def __init__(self, clock: Clock, rate: float | None, day: float | None = None) -> None:
        self._cycle, self._rate, self._start = clock.cycle, rate, 0.0
        if day is not None and clock.cycle == DAY:
            self._start = dates.from_local(np.array([day]), clock.zone)[0] if clock.zone else day
        self._rows = 0
        self._last: Floats = np.empty(0)

    def of(self, times: Floats) -> Floats:
        """The next block's final times, given those from `Clock.read`."""
        self._rows += len(times)
        if self._rate:
            return np.arange(self._rows - len(times), self._rows) / self._rate
        if self._cycle and (known := np.isfinite(times)).any():
            running = np.unwrap(np.append(self._last, times[known]), period=self._cycle)
            times = times.copy()
            times[known], self._last = running[len(self._last) :] + self._start, running[-1:]
        return times

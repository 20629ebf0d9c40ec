"""How each row's time is read from the columns that tell it."""

import math
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, NamedTuple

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
    spellings: str  # in a header
    origin: float = 0.0

    def seconds(self, counts: Floats) -> Floats:
        counts = counts - self.origin if self.origin else counts
        return counts * self.size if self.size >= 1 else counts / round(1 / self.size)


UNITS = {
    "ns": Unit("nanoseconds", 1e-9, r"ns|nsec|nanos(ec(ond)?s?)?"),
    "us": Unit("microseconds", 1e-6, r"[uµμ]s|usec|micros(econds?)?"),
    "ms": Unit("milliseconds", 1e-3, r"ms|msec|millis(econds?)?"),
    "s": Unit("seconds", 1.0, r"s|ss|secs?|seconds?"),
    "min": Unit("minutes", 60.0, r"mins?|minutes?|mn"),
    "h": Unit("hours", 3600, r"h|hh|hrs?|hours?"),
    "d": Unit("days", DAY, r"d|days?"),
    "excel": Unit("spreadsheet days", DAY, r"excel|serial", 25_569),
    "matlab": Unit("MATLAB's days", DAY, "datenum", 719_529),
    "julian": Unit("Julian days", DAY, "jd", 2_440_587.5),
    "year": Unit("years", 365.25 * DAY, r"years?|yr", 1970),
    "doy": Unit("days of the year", DAY, "doy", 1),
    "labview": Unit("seconds since 1904", 1.0, "labview", 2_082_844_800),
    "filetime": Unit("Windows' ticks since 1601", 1e-7, "filetime", 116_444_736e9),
    "dotnet": Unit(".NET's ticks since the year 1", 1e-7, "dotnet", 621_355_968e9),
}
EPOCH = "epoch"  # Unix time, in the unit that its size tells.
PACKED = {"hhmm": 100, "hhmmss": 1}  # A time of day as one number, and its factor to `hhmmss`.
READ_AS_UTC = "Times without a zone are read as UTC; --timezone names another."


@dataclass(frozen=True)
class Clock:
    """A row's time is its `written` columns read as one text, plus its `counted` columns."""

    written: tuple[str, ...] = ()
    counted: tuple[tuple[str, str, Numbers], ...] = ()  # each with its unit
    rules: tuple[Rule, ...] = ()
    order: DateOrder | None = None
    time_format: str | None = None
    zone: tzinfo | None = None
    dated: bool = True  # Otherwise the text is a time of day, or the time elapsed.
    in_minutes: bool = False  # `1:30` is a minute and a half.
    cycle: float | None = None  # The seconds after which it starts again, as at midnight.

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.written, *self.numbers)

    @property
    def numbers(self) -> dict[str, Numbers]:
        return {name: numbers for name, _, numbers in self.counted}

    def read(self, block: Block, summary: ReadSummary) -> Floats:
        """Seconds for each row, NaN where there are none. Zeros if there are no columns."""
        rows = len(next(iter(block.values())))
        seconds, zoned = self._read_written(block) if self.written else (np.zeros(rows), True)
        dated = self.dated
        for name, unit, numbers in self.counted:
            counts = numbers.read(block[name])
            seconds += in_seconds(np.where(np.isfinite(counts), counts, math.nan), unit)
            if unit == "excel":
                zoned, dated = False, True
        if not dated or zoned is True or np.all(zoned | np.isnan(seconds)):
            return seconds
        if self.zone is None:
            summary.note(READ_AS_UTC)
            return seconds
        return np.where(zoned, seconds, dates.from_local(seconds, self.zone))

    def types(self, block: Block) -> dict[str, Any]:
        """The Arrow type that a column of ISO 8601 times may be read as, with the same result."""
        alone = len(self.written) == 1 and not self.time_format
        kind = dates.iso_type(block[self.written[0]]) if alone else None
        return {self.written[0]: kind} if kind is not None and kind.unit == "us" else {}

    def text(self, block: Block) -> Cells:
        """The written columns as one, respelled."""
        first, *rest = (block[name] for name in self.written)
        cells = joined([dates.filled_down(first, rest[0]) if rest else first, *rest], " ")
        for pattern, replacement in self.rules:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
        return cells

    def _read_written(self, block: Block) -> tuple[Floats, dates.Zoned]:
        first = block[self.written[0]]
        if pa.types.is_timestamp(first.type):
            return dates.stored_seconds(first), first.type.tz is not None
        if pa.types.is_duration(first.type):
            return dates.stored_seconds(first), True
        if self.time_format:
            return dates.read_formatted(self.text(block), self.time_format)
        seconds, zoned = dates.read_moments(self.text(block), self.order, dated=self.dated)
        return seconds / 60 if self.in_minutes else seconds, zoned


def in_seconds(counts: Floats, unit: str) -> Floats:
    """`unit` is `EPOCH`, or a key of `UNITS` or `PACKED`."""
    if unit in PACKED:
        digits = counts * PACKED[unit]
        return digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100
    if unit != EPOCH:
        seconds = UNITS[unit].seconds(counts)
        # A spreadsheet's days carry about a microsecond of rounding.
        return seconds.round(3) if unit == "excel" else seconds
    known = np.isfinite(counts)
    ticks = ticks_per_second(counts.max(initial=0, where=known))
    if ticks == ticks_per_second(counts.min(initial=math.inf, where=known)):
        return counts / ticks
    # A logger's update may change seconds to milliseconds.
    return np.array([count / ticks_per_second(count) for count in counts.tolist()])


class RowTimes:
    """The part of telling the time that depends on the rows before.

    Times of day count from the start of `day`, which is that date's midnight read as UTC.
    """

    def __init__(self, clock: Clock, rate: float | None, day: float | None = None) -> None:
        self._cycle, self._rate, self._start = clock.cycle, rate, 0.0
        if day is not None and not clock.dated and clock.cycle == DAY:
            self._start = dates.from_local(np.array([day]), clock.zone)[0] if clock.zone else day
        self._rows = 0
        self._last: Floats = np.empty(0)

    def of(self, times: Floats) -> Floats:
        """The next block's times, given what the clock read."""
        self._rows += len(times)
        if self._rate:
            return np.arange(self._rows - len(times), self._rows) / self._rate
        if self._cycle and (known := np.isfinite(times)).any():
            running = np.unwrap(np.append(self._last, times[known]), period=self._cycle)
            times = times.copy()
            times[known], self._last = running[len(self._last) :] + self._start, running[-1:]
        return times

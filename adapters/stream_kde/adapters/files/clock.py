"""Which columns tell the time, and how each row's time is read from them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK, ticks_per_second
from stream_kde.adapters.decoding.vocabulary import DOUBTFUL_CLOCKS, clock_rank, plain
from stream_kde.adapters.files import dates
from stream_kde.adapters.files.account import Account, FileError, listed
from stream_kde.adapters.files.cells import Cells, Kind, without_unit
from stream_kde.adapters.files.numbers import Numbers
from stream_kde.adapters.files.sample import Sample
from stream_kde.adapters.files.settings import DateOrder, FileSettings, TimeUnit
from stream_kde.adapters.files.sheets import Block
from stream_kde.arrays import Floats

_UNITS: dict[TimeUnit, tuple[float, str, str]] = {
    "ns": (1e-9, "nanoseconds", r"ns|nsec|nanos(econds?)?"),
    "us": (1e-6, "microseconds", r"[uµμ]s|usec|micros(econds?)?"),
    "ms": (1e-3, "milliseconds", r"ms|msec|millis(econds?)?"),
    "s": (1.0, "seconds", r"s|ss|secs?|seconds?"),
    "min": (60.0, "minutes", r"mins?|minutes?|mn"),
    "h": (3600.0, "hours", r"h|hh|hrs?|hours?"),
    "d": (dates.DAY, "days", r"d|days?"),
    "excel": (dates.DAY, "spreadsheet days", r"excel|serial"),
}
_EXCEL_EPOCH, _EXCEL_2100 = 25_569, 73_051
_DATE_PARTS = (r"y{2,4}|yr|year", r"mm|mo|mon|month", r"dd|dy|day")
_TIME_PARTS: dict[TimeUnit, str] = {"h": "", "min": "|mm", "s": "", "ms": ""}
_TIME_WORD = re.compile(r"time|date|elapsed|epoch|^(zeit|temps|tiempo|tijd|tempo)", re.I)
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
# `20240131T120000` and `2024-01-31_12-00-00`, respelt with colons.
_RESPELLINGS = (
    (_COMPACT + r"[T_ -]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (_COMPACT + r"[T_ -]?(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5"),
    (r"([T_ ]\d\d?)[.-](\d\d)[.-](\d\d)($|[^:\d])", r"\1:\2:\3\4"),
)


@dataclass(frozen=True)
class Clock:
    """A row's time is its `written` columns read as one text, plus its `counted` columns."""

    written: tuple[str, ...] = ()
    counted: tuple[tuple[str, TimeUnit, Numbers], ...] = ()
    order: DateOrder | None = None
    time_format: str | None = None
    zone: tzinfo | None = None
    respell: bool = False
    daily: bool = False  # Times of day with no date, which start again at midnight.

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.written, *(name for name, _, _ in self.counted))

    def read(self, block: Block, account: Account) -> Floats:
        """Seconds for each row, NaN where there are none."""
        seconds: Floats | float = 0.0
        zoned: dates.Zoned = True
        if self.written:
            seconds, zoned = self._read_written(block)
        for name, unit, numbers in self.counted:
            counts = numbers.read(block[name])
            if unit == "excel":
                # A spreadsheet's days carry about a microsecond of rounding.
                counts, zoned = np.round((counts - _EXCEL_EPOCH) * dates.DAY, 3), False
            else:
                size = _UNITS[unit][0]
                counts = counts * size if size >= 1 else counts / round(1 / size)
            seconds = seconds + np.where(np.isfinite(counts), counts, math.nan)
        times = np.asarray(seconds)
        if self.daily or np.all(zoned) or np.all(zoned | np.isnan(times)):
            return times
        if self.zone is None:
            account.note("Times without a zone are read as UTC; --timezone names another.")
            return times
        return np.where(zoned, times, dates.from_local(times, self.zone))

    def text(self, block: Block) -> Cells:
        """The written columns as one."""
        columns = [block[name].cast(pa.string()) for name in self.written]
        text = columns[0]
        for column in columns[1:]:
            space = pc.utf8_rpad(pc.utf8_slice_codeunits(column, 0, 0), 1, " ")
            text = pc.binary_join_element_wise(text, column, space)
        if self.respell:
            for pattern, replacement in _RESPELLINGS:
                text = pc.replace_substring_regex(text, pattern, replacement)
        return text

    def _read_written(self, block: Block) -> tuple[Floats, dates.Zoned]:
        first = block[self.written[0]]
        if pa.types.is_timestamp(first.type):
            return dates.stored_seconds(first), first.type.tz is not None
        if pa.types.is_duration(first.type):
            return dates.stored_seconds(first), True
        if self.time_format:
            return dates.read_formatted(self.text(block), self.time_format)
        return dates.read_moments(self.text(block), self.order)


class RowTimes:
    """The part of telling the time that depends on the rows before."""

    def __init__(self, clock: Clock, rate: float | None) -> None:
        self._daily, self._rate = clock.daily, rate
        self._rows = 0
        self._last: Floats = np.empty(0)

    def of(self, times: Floats) -> Floats:
        """The next block's times, given what the clock read."""
        self._rows += len(times)
        if self._rate:
            return np.arange(self._rows - len(times), self._rows) / self._rate
        if self._daily and (known := np.isfinite(times)).any():
            days = np.unwrap(np.append(self._last, times[known]), period=dates.DAY)
            times = times.copy()
            times[known], self._last = days[len(self._last) :], days[-1:]
        return times


def find_clock(
    sample: Sample,
    settings: FileSettings,
    zone: tzinfo | None,
    scan: Callable[[Sequence[str]], Iterator[Block]],
    account: Account,
) -> Clock:
    """Choose the clock and note the choice. `scan` reads some columns of the whole file."""
    names = tuple(map(sample.column, settings.time)) or _find_columns(sample)
    clock = replace(_clock_of(names, sample, settings), zone=zone)
    how = ""
    if clock.written and not clock.time_format and not sample.stored(clock.written[0]):
        order, doubt = settings.date_order, ""
        if len(clock.written) == 3:
            order = order or "ymd"
        elif order is None:
            order, doubt = dates.find_order(map(clock.text, scan(clock.written)))
        clock = replace(clock, order=order)
        how = f", {dates.ORDERS[order]}{doubt}" if order else ""
        how += ", times of day that may pass midnight" if clock.daily else ""
    elif not clock.written:
        how = f", in {_UNITS[clock.counted[0][1]][1]}; --time-unit names another unit"
    first = sample.cells[names[0]]
    times = clock.read({name: sample.block[name][: len(first)] for name in names}, Account())
    if 2 * np.isfinite(times).sum() < sum(map(bool, first)) or not any(first):
        raise FileError(
            f"cannot read times such as {next(filter(None, first), '')[:60]!r} in column "
            f"{names[0]!r}; give their form with --time-format, or another column with --time"
        )
    account.note(f"Time: {listed(names)}{how}.")
    return clock


def _find_columns(sample: Sample) -> tuple[str, ...]:
    def of_kind(kind: Kind) -> list[str]:
        # A column that never changes, such as the start of an export, is a poor clock.
        found = [name for name in sample.names if _kind(name, sample) is kind]
        return sorted(found, key=lambda name: (sample.constant(name), _rank(name)))

    moments, days, hours = map(of_kind, (Kind.MOMENT, Kind.DATE, Kind.TIME_OF_DAY))
    counts = [name for name in of_kind(Kind.NUMBER) if _counts_time(name, sample)]
    epochs = [name for name in counts if sample.median(name) >= EARLIEST_SET_CLOCK]
    if moments and not (sample.constant(moments[0]) and (hours or counts)):
        return (moments[0], *_parts_after(moments[0], sample, ("ms",)))
    if days and hours:
        return (days[0], hours[0], *_parts_after(hours[0], sample, ("ms",)))
    if epochs:
        return (epochs[0],)
    for start in range(len(sample.names) - 2):
        date = sample.names[start : start + 3]
        if all(map(_is_called, date, _DATE_PARTS)):
            return (*date, *(hours[:1] or _parts_after(date[-1], sample)))
    if days and (parts := _parts_after(days[0], sample)):
        return (days[0], *parts)
    if days and counts and not sample.constant(days[0]):
        raise FileError(
            f"cannot tell how {days[0]!r} and {counts[0]!r} make a time; name them with --time, "
            "and give --time-format or --time-unit"
        )
    if found := counts or hours or days:
        return (found[0],)
    raise FileError(
        f"none of the columns {listed(sample.names)} is clearly the time; name it with --time, "
        "or give the rows a second with --rate"
    )


def _clock_of(names: tuple[str, ...], sample: Sample, settings: FileSettings) -> Clock:
    if settings.time_format:
        return Clock(names, time_format=settings.time_format)
    kinds = [_kind(name, sample) for name in names]
    if kinds[0] is Kind.NUMBER and len(names) < 3:
        unit = settings.time_unit or _find_unit(names[0], sample)
        units = [unit, *(_named_unit(name, sample) or "s" for name in names[1:])]
        return Clock(counted=_counted(names, units, sample))
    size = 3 if kinds[0] is Kind.NUMBER else 1
    size += size < len(names) and kinds[size] is not Kind.NUMBER
    # Unnamed parts of a time come largest first.
    units = [
        settings.time_unit or _named_unit(name, sample) or unit
        for name, unit in zip(names[size:], _TIME_PARTS, strict=False)
    ]
    texts = sample.cells[names[0]]
    respell = kinds[0] is Kind.MOMENT and not any(":" in text for text in texts)
    return Clock(
        names[:size],
        _counted(names[size:], units, sample),
        respell=respell,
        daily=kinds[0] is Kind.TIME_OF_DAY and size == 1,
    )


def _counted(
    names: Sequence[str], units: Sequence[TimeUnit], sample: Sample
) -> tuple[tuple[str, TimeUnit, Numbers], ...]:
    return tuple((n, unit, sample.numbers(n)) for n, unit in zip(names, units, strict=False))


def _kind(name: str, sample: Sample) -> Kind:
    """A column's kind, taking `20240131` under a clock's name for a date."""
    kind, cells = sample.kinds[name], [cell for cell in sample.cells[name] if cell]
    if kind is Kind.NUMBER and _TIME_WORD.search(name):
        for digits, compact in (("", Kind.DATE), (r"\d{4}(\d\d(\.\d+)?)?", Kind.MOMENT)):
            if 2 * sum(bool(re.fullmatch(_COMPACT + digits, cell)) for cell in cells) > len(cells):
                return compact
    return kind


def _rank(name: str) -> int:
    rank = clock_rank(without_unit(name))
    return rank if rank is not None else 100 if _TIME_WORD.search(name) else 200


def _counts_time(name: str, sample: Sample) -> bool:
    """Whether a column of numbers is a clock. `T` and `response_time` are more often not."""
    bare = without_unit(name)
    if clock_rank(bare) is not None and bare not in DOUBTFUL_CLOCKS:
        return True
    if not sample.one_way(name):
        return False
    size = sample.median(name)
    epoch = EARLIEST_SET_CLOCK <= size / ticks_per_second(size) < 4 * EARLIEST_SET_CLOCK
    is_unit = _named_unit(name, sample) in ("s", "ms", "us", "ns") and len(name.split()) == 1
    is_unit &= plain(name) == plain(bare)
    return epoch or is_unit or bare == "t" or _TIME_WORD.search(name) is not None


def _find_unit(name: str, sample: Sample) -> TimeUnit:
    if unit := _named_unit(name, sample):
        return unit
    size = sample.median(name)
    if size >= EARLIEST_SET_CLOCK:
        scale = 1 / ticks_per_second(size)
        return next(unit for unit, (one, _, _) in _UNITS.items() if math.isclose(one, scale))
    if _EXCEL_EPOCH < sample.least(name) < _EXCEL_2100:
        if "date" in name.lower():
            return "excel"
        raise FileError(
            f"times such as {size:.10g} in column {name!r} could be a spreadsheet's dates or "
            "seconds; say which with --time-unit excel or --time-unit s"
        )
    return "s"


def _named_unit(name: str, sample: Sample) -> TimeUnit | None:
    """The unit at the end of a name, as in `Time (ms)` or `time_ms`, or in the row below it."""
    for text in (name, sample.units[name], sample.numbers(name).unit):
        words = re.findall(r"[^\W_A-Z]+|[A-Z]+(?![a-z])|[A-Z][a-z]+", text)
        for unit, (_, _, spellings) in _UNITS.items():
            if words and re.fullmatch(spellings, words[-1], re.I):
                return unit
    return None


def _is_called(name: str, spellings: str) -> bool:
    # A repeated name, such as a second `MM`, has had its column's number added.
    return re.fullmatch(rf"(?:{spellings})(?:_\d+)?", name, re.I) is not None


def _parts_after(
    name: str, sample: Sample, units: Sequence[TimeUnit] = tuple(_TIME_PARTS)
) -> list[str]:
    """The columns of hours, minutes and so on that follow a column."""
    parts = []
    for after, unit in zip(sample.names[sample.names.index(name) + 1 :], units, strict=False):
        spellings = _UNITS[unit][2] + _TIME_PARTS[unit]
        if not (_is_called(after, spellings) and sample.kinds[after] is Kind.NUMBER):
            break
        parts.append(after)
    return parts

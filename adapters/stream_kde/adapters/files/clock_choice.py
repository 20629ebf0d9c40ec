"""The form of a table's times: their spelling, order of day and month, unit and zone."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import tzinfo

import numpy as np

from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.decoding.times import DAY, ORDERS, ticks_per_second
from stream_kde.adapters.files import dates
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.cells import Kind
from stream_kde.adapters.files.clock import EPOCH, PACKED, UNITS, Clock, in_seconds
from stream_kde.adapters.files.clock_columns import (
    SERIALS,
    SHORT_DATE,
    TIME_PARTS,
    Names,
    clock_kind,
    epoch_unit,
    find_columns,
    is_year,
    named_unit,
    packed_unit,
)
from stream_kde.adapters.files.numbers import Numbers
from stream_kde.adapters.files.respelling import NO_HOUR, NO_YEAR, find_rules, zone_in
from stream_kde.adapters.files.sample import Sample
from stream_kde.adapters.files.sheets import Block
from stream_kde.adapters.settings.files import FileSettings
from stream_kde.arrays import Floats

Scan = Callable[[Sequence[str]], Iterator[Block]]

_EPOCH_UNITS = {ticks: unit for unit, ticks in dates.TICKS.items()}


def find_clock(
    sample: Sample,
    settings: FileSettings,
    zone: tzinfo | None,
    scan: Scan,
    summary: ReadSummary,
    *,
    saved: float,
    day: float | None,
) -> Clock:
    """Choose the clock and note the choice. `scan` reads some columns of the whole file.

    `saved` is when the file was last written, and `day` the date in its name.
    """
    names = tuple(map(sample.column, settings.time)) or find_columns(sample)
    heading = " ".join(text for name in names for text in (name, sample.units[name]))
    clock = replace(_clock_of(names, sample, settings), zone=zone or zone_in(heading))
    how, assumed = "", list[str]()
    if clock.written and not clock.time_format and not sample.stored(clock.written[0]):
        texts = [text.strip() for text in clock.text(sample.block)[:20_000].drop_null().to_pylist()]
        rules, assumed = find_rules(list(filter(None, texts)), saved, zone)
        order, why = settings.date_order, ""
        minutes = not (clock.dated or rules) and re.search(r"(?<![:\w])mm?:ss", heading, re.I)
        clock = replace(clock, rules=clock.rules + rules, in_minutes=bool(minutes))
        if len(clock.written) >= 3 and sample.kinds[names[2]] is Kind.NUMBER:
            order = order or (None if is_year(names[2], sample) else "ymd")
        if order is None and clock.dated:
            order, why = dates.find_order(map(clock.text, scan(clock.written)), heading, day)
        clock = _with_cycle(replace(clock, order=order), sample)
        how = f", {ORDERS[order]}{why}" if order else ""
        how += ", times of day that may pass midnight" if clock.cycle == DAY else ""
    elif not clock.written:
        unit = clock.counted[0][1]
        unit = _EPOCH_UNITS[ticks_per_second(sample.median(names[0]))] if unit == EPOCH else unit
        how = f", in {UNITS[unit].name if unit in UNITS else unit}; --time-unit names another unit"
    if clock.written and clock.dated and clock.zone and zone is None:
        how += f", in {clock.zone}"
    first = sample.cells[names[0]]
    times = clock.read({name: sample.block[name][: len(first)] for name in names}, ReadSummary())
    if 2 * np.isfinite(times).sum() < sum(map(bool, first)) or not any(first):
        raise FileError(
            f"cannot read times such as {next(filter(None, first), '')[:60]!r} in column "
            f"{names[0]!r}; give their form with --time-format, or another column with --time"
        )
    for sentence in (f"Time: {listed(names)}{how}.", *assumed):
        summary.note(sentence)
    return clock


def _clock_of(names: Names, sample: Sample, settings: FileSettings) -> Clock:
    """Divide the columns into those that are read as text and those that are counted."""
    if settings.time_format:
        return Clock(names, time_format=settings.time_format)
    kinds = [clock_kind(name, sample) for name in names]
    if kinds == [Kind.NUMBER, Kind.TIME_OF_DAY]:
        date = names[0], settings.time_unit or "excel", sample.numbers(names[0])
        return Clock(names[1:], (date,), dated=False)
    written = max((n + 1 for n, kind in enumerate(kinds) if kind is not Kind.NUMBER), default=0)
    clock, units = Clock(dated=kinds[0] is not Kind.TIME_OF_DAY), [*TIME_PARTS]
    if kinds[0] is Kind.DATE and re.fullmatch(SHORT_DATE, sample.cells[names[0]][0]):
        clock = Clock(rules=((SHORT_DATE, r"\1/\2/\3"),))
    elif not written and len(names) > 1 and _is_year_and_day(names, sample):
        written, units = 1, ["doy", *units]
        clock = Clock(rules=((r"^(\d{4})$", r"\1-01-01"),))
    elif not written and len(names) >= 3:
        written = 3
    elif not written:
        units = [settings.time_unit or _find_unit(names[0], sample), "s"]
        clock = Clock(dated=False, cycle=DAY) if units[0] in PACKED else clock
    counted: list[tuple[str, str, Numbers]] = []
    for name, usual in zip(names[written:], units, strict=False):
        # Unnamed parts of a time come largest first.
        found = packed_unit(name, sample) if usual == "h" and written else None
        if usual != "doy" and (written or counted):
            found = (written and settings.time_unit) or found or named_unit(name, sample)
        counted.append((name, found or usual, sample.numbers(name)))
    return replace(clock, written=names[:written], counted=tuple(counted))


def _is_year_and_day(names: Names, sample: Sample) -> bool:
    """Whether the date is a year and the day of that year, and not a year, a month and a day."""
    if not is_year(names[0], sample):
        return False
    second, third = (sample.values(name) for name in (*names, names[1])[1:3])
    return bool(len(names) == 2 or second.max() > 12 or not 1 <= third.min() <= third.max() <= 31)


def _with_cycle(clock: Clock, sample: Sample) -> Clock:
    """A clock that lacks its year, its date or its hour starts again, unless it is seen not to."""
    patterns = [pattern for pattern, _ in clock.rules]
    times = clock.read(sample.block, ReadSummary())
    times = times[np.isfinite(times)]
    if NO_YEAR in patterns and len(times):
        year = np.datetime64(int(times[0]), "s").astype("M8[Y]")
        return replace(clock, cycle=DAY * ((year + 1).astype("M8[D]") - year).astype(float))
    cycle = 3600.0 if NO_HOUR in patterns or clock.in_minutes else DAY
    return clock if clock.dated or times.max(initial=0) > cycle else replace(clock, cycle=cycle)


def _find_unit(name: str, sample: Sample) -> str:
    """The unit of a column of numbers that is the whole of the time."""
    cells, size = sample.cells[name], sample.median(name)
    if 2 * len(set(cells)) < len(cells) and re.fullmatch(r"1\.\d{1,5}E\+1\d", cells[0]):
        raise FileError(
            f"times such as {cells[0]} in column {name!r} have lost their last digits, as happens "
            "when a spreadsheet saves long numbers; use the original file, or give --rate"
        )
    if unit := named_unit(name, sample):
        return epoch_unit(name, sample) or unit if unit == "s" and size > 3e9 else unit
    if size >= EARLIEST_SET_CLOCK:
        return epoch_unit(name, sample) or EPOCH
    values = sample.values(name)
    packed = packed_unit(name, sample) or ""
    if packed in PACKED and _steadiness(in_seconds(values, packed)) > _steadiness(values):
        return packed
    if not SERIALS[0] <= values.min(initial=np.inf) <= SERIALS[1]:
        return "s"
    # A minute is 0.000694 days. Steps of whole seconds that are no round numbers show days.
    step = float(np.median(np.abs(np.diff(values)))) if len(values) > 1 else 0.0
    in_days = abs(step * DAY - round(step * DAY)) < 0.1 and abs(step - round(step, 4)) > 1e-7
    if in_days or "date" in name.lower():
        return "excel"
    raise FileError(
        f"times such as {size:.10g} in column {name!r} could be a spreadsheet's dates or "
        "seconds; say which with --time-unit excel or --time-unit s"
    )


def _steadiness(times: Floats) -> float:
    """The share of steps that equal the step before."""
    return float(np.mean(np.diff(times, 2) == 0)) if len(times) > 2 else 0.0

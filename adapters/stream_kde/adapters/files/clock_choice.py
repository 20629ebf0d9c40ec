"""The form of a table's times: their spelling, order of day and month, unit and zone."""

import re
import time
from dataclasses import replace
from itertools import chain

import numpy as np

from stream_kde.adapters.decoding.times import DAY, ORDERS, ticks_per_second
from stream_kde.adapters.files.account import FileError, ReadSummary, listed
from stream_kde.adapters.files.cells import Kind
from stream_kde.adapters.files.clock import UNITS, Clock
from stream_kde.adapters.files.clock_columns import find_parts, is_year_and_day
from stream_kde.adapters.files.date_order import find_order
from stream_kde.adapters.files.respelling import NO_HOUR, NO_YEAR, find_rules, zone_in
from stream_kde.adapters.files.sample import Sample
from stream_kde.adapters.files.sheets import Sheet, TextSheet
from stream_kde.adapters.settings import TopicSettings
from stream_kde.adapters.settings.files import FileSettings

_EPOCH_UNITS = {1: "s", 10**3: "ms", 10**6: "us", 10**9: "ns"}


def clock_for(
    sheet: Sheet,
    sample: Sample,
    file: FileSettings,
    topic: TopicSettings,
    summary: ReadSummary,
    saved: float | None = None,
) -> Clock:
    """Detect the sheet's time columns and their format, and describe the choice in `summary`.

    `saved` is when the file was last written, which supplies the year for dates that have none.
    """
    if file.rate:
        summary.note(f"Time: {file.rate:g} rows a second, from 0.")
        return Clock()
    by_role = [name for name, role in (topic.roles or {}).items() if role == "clock"]
    given = tuple(map(sample.column, file.time or ([topic.time] if topic.time else by_role)))
    parts = find_parts(given, sample, file.time_unit, as_text=bool(file.time_format))
    first = next(iter(parts))
    heading = " ".join(text for name in parts for text in (name, sample.units[name]))
    written = tuple(name for name, part in parts.items() if isinstance(part, Kind))
    clock = Clock(
        written,
        tuple((n, unit, sample.numbers(n)) for n, unit in parts.items() if isinstance(unit, str)),
        time_format=file.time_format or ("%Y %j" if is_year_and_day(written, sample) else None),
        zone=topic.zone or zone_in(heading),
        dated=parts[first] in (Kind.MOMENT, Kind.DATE, Kind.TEXT, Kind.NUMBER),
    )
    how, assumed = "", list[str]()
    if isinstance(unit := parts[first], str):
        clock = replace(clock, cycle=DAY if unit.startswith("hhmm") else None)
        unit = _EPOCH_UNITS[ticks_per_second(sample.median(first))] if unit == "epoch" else unit
        how = f", in {UNITS[unit].name}; --time-unit names another unit"
    elif not clock.time_format and not sample.stored(first):
        texts = clock.text(sample.block)[:20_000].drop_null().to_pylist()
        saved = sheet.source.saved if isinstance(sheet, TextSheet) else saved or time.time()
        rules, assumed = find_rules([*filter(None, map(str.strip, texts))], saved, topic.zone)
        says_minutes = re.search(r"(?<![:\w])mm?:ss", heading, re.I) is not None
        clock = replace(clock, rules=rules, in_minutes=says_minutes and not (clock.dated or rules))
        order = file.date_order or ("ymd" if re.fullmatch("yy|yr|year", first, re.I) else None)
        why = ""
        if order is None and clock.dated:
            pieces, wanted = sheet.pieces(clock.written), clock.written
            blocks = chain([sample.block], (sheet.parse(p, wanted, ReadSummary()) for p in pieces))
            order, why = find_order(map(clock.text, blocks), heading, day_of(sheet))
        clock = _with_cycle(replace(clock, order=order), sample)
        how = f", {ORDERS[order]}{why}" if order else ""
        how += ", times of day that may pass midnight" if clock.cycle == DAY else ""
        how += f", in {clock.zone}" if clock.dated and clock.zone and not topic.zone else ""
    # Most of the first rows must have a time.
    cells = sample.cells[first]
    times = clock.read({name: sample.block[name][: len(cells)] for name in parts}, ReadSummary())
    filled = sum(map(any, zip(*(sample.cells[name] for name in parts), strict=True)))
    if 2 * np.isfinite(times).sum() < max(filled, 1):
        raise FileError(
            f"cannot read times such as {next(filter(None, cells), '')[:60]!r} in column "
            f"{first!r}; give their form with --time-format, or another column with --time"
        )
    for sentence in (f"Time: {listed(parts)}{how}.", *assumed):
        summary.note(sentence)
    return clock


def day_of(sheet: Sheet) -> float | None:
    """The date in the path of a sheet's file, as its midnight in UTC."""
    return sheet.source.day if isinstance(sheet, TextSheet) else None


def _with_cycle(clock: Clock, sample: Sample) -> Clock:
    """Set the period after which times wrap around: a year, a day or an hour, if they omit it.

    A time beyond that period, such as 26:00, shows that the column is elapsed time and never wraps.
    """
    patterns = [pattern for pattern, _ in clock.rules]
    if clock.dated and NO_YEAR not in patterns:
        return clock
    times = clock.read(sample.block, ReadSummary())
    times = times[np.isfinite(times)]
    if clock.dated and len(times):
        year = np.datetime64(int(times[0]), "s").astype("M8[Y]")
        return replace(clock, cycle=DAY * ((year + 1).astype("M8[D]") - year).astype(float))
    cycle = 3600.0 if NO_HOUR in patterns or clock.in_minutes else DAY
    return clock if times.max(initial=0) > cycle else replace(clock, cycle=cycle)

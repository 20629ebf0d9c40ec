"""Columns of dates and times, as seconds since 1970."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_kde.adapters.decoding import times
from stream_kde.adapters.files.cells import ELAPSED_DAYS, Cells, as_floats, for_each_text, joined
from stream_kde.adapters.settings.files import DateOrder
from stream_kde.arrays import Flags, Floats

IsLocal = Flags | bool  # Whether each time was written without a zone.
_TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_PAST_THE_END = 1 << 30


def read_stored(cells: Cells) -> tuple[Floats, IsLocal]:
    """A column of Arrow's timestamps or durations as seconds, with NaN for nulls."""
    seconds = as_floats(cells.view(pa.int64()), math.nan) / _TICKS[cells.type.unit]
    return seconds, pa.types.is_timestamp(cells.type) and not cells.type.tz


def iso_type(cells: Cells) -> Any:
    """The Arrow timestamp type that fits the first cell, or None if it is not ISO 8601."""
    for unit, zone in product(("us", "ns"), (None, "UTC")):
        with suppress(pa.ArrowInvalid):
            return cells[:1].cast(pa.timestamp(unit, zone)).type
    return None


def read_moments(cells: Cells, order: DateOrder | None, *, dated: bool) -> tuple[Floats, IsLocal]:
    """Parse times into seconds, or NaN. Unless `dated`, they count from midnight, not 1970."""
    # Arrow reads ISO 8601 fast, but is slow to fail, so the first cell is tried alone.
    if (kind := iso_type(cells)) is not None:
        with suppress(pa.ArrowInvalid):
            return read_stored(cells.cast(kind).cast(pa.timestamp("us", kind.tz), safe=False))

    def hour_start(text: str) -> float:
        hour, half, zone, date = text.split("|", 3) if text else ("",) * 4
        if not dated and (days := ELAPSED_DAYS.fullmatch(date)):
            return int(days[1]) * times.DAY + times.hour_start("", hour, half, zone, order)
        fits = date if dated else hour and not date
        return times.hour_start(date, hour, half, zone, order) if fits else math.nan

    date, hour, minute, second, fraction, half, offset = _split(cells)
    seconds = for_each_text(joined([hour, half, offset, date], "|"), hour_start)
    seconds += 60 * as_floats(pc.utf8_lpad(minute, 1, "0"), 0)
    seconds += as_floats(pc.utf8_lpad(second, 1, "0"), 0)
    # Whole microseconds give the same float as the cast above.
    micros = as_floats(pc.utf8_rpad(pc.utf8_slice_codeunits(fraction, 0, 6), 6, "0"), 0)
    return (seconds * 1e6 + micros) / 1e6, as_floats(pc.binary_length(offset), 0) == 0


def filled_down(dates: Cells, hours: Cells, above: Cells = None) -> Cells:
    """Forward-fill the dates, for files that write one only in the first row of each day.

    Rows with no time of day are not filled. `above` is the last date of the previous block.
    """
    dates, hours = dates.cast(pa.string()), hours.cast(pa.string())
    has_date, has_hour = (pc.binary_length(cells).cast(pa.bool_()) for cells in (dates, hours))
    known = pc.if_else(pc.and_not(has_hour, has_date), pa.nulls(len(dates), pa.string()), dates)
    above = known[:0] if above is None else above
    return pc.fill_null_forward(pa.concat_arrays([above, known]))[len(above) :]


def read_formatted(cells: Cells, time_format: str) -> tuple[Floats, IsLocal]:
    """Seconds by the user's `strptime` format."""

    def convert(text: str) -> float:
        try:
            moment = datetime.strptime(text.strip(), time_format)
        except (ValueError, re.error):
            return math.nan
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    return for_each_text(cells, convert), "%z" not in time_format


def from_local(seconds: Floats, zone: tzinfo) -> Floats:
    """Convert local times in `zone`, which were parsed as if they were UTC, to true Unix times."""
    if (fixed := zone.utcoffset(None)) is not None:
        return seconds - fixed.total_seconds()
    quarters, which = np.unique(seconds // 900 * 900, return_inverse=True)
    first, second = (
        (np.array([times.from_local(q, zone, fold) for q in quarters.tolist()]) - quarters)[which]
        for fold in (0, 1)
    )
    moved: Floats = seconds + first
    # When daylight saving ends, an hour comes twice: 02:00, 02:30, 02:00, 02:30. The rows after the
    # step back are in its second pass, as is the second of two equal times in hourly data.
    twice, oldest, newest = np.flatnonzero(second > first), 0, len(seconds) - 1
    if len(twice) and np.sum(np.diff(seconds) < 0) > np.sum(np.diff(seconds) > 0):
        twice, oldest, newest = twice[::-1], newest, oldest
    for rows in np.split(twice, np.flatnonzero(np.abs(np.diff(twice)) > 1) + 1):
        turns = np.flatnonzero(np.diff(seconds[rows]) < 0)
        if len(turns) == 1 or (len(rows) == 2 and seconds[rows[0]] == seconds[rows[1]]):
            later = rows[turns[0] + 1 if len(turns) else 1 :]
            moved[later] = seconds[later] + second[later]
        elif len(rows) and not len(turns) and rows[0] == oldest and rows[-1] != newest:
            # This block starts within the hour and leaves it, so the step back was in the last one.
            moved[rows] = seconds[rows] + second[rows]
    return moved


def _split(cells: Cells) -> list[Cells]:
    """A column for each group of `times.PARTS`: the date, hour, minute and so on."""
    if not any(times.USUAL_SPELLING.search(text or "") for text in cells[:300].to_pylist()):
        for pattern, replacement in times.RESPELLINGS:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    halves = pc.split_pattern(cells, ":", max_splits=1)
    if len(halves.values) != 2 * len(cells):
        return _parts(cells)
    # The regular expression is slow. Cut at the first colon, into `2024-01-31 12` and `30:05`, the
    # cells have few distinct halves, and each of those is parsed only once.
    hours, rests = (pc.list_slice(halves, n, n + 1).flatten().dictionary_encode() for n in (0, 1))
    before = _parts(pc.utf8_replace_slice(hours.dictionary, _PAST_THE_END, _PAST_THE_END, ":0"))
    after = _parts(pc.utf8_replace_slice(rests.dictionary, 0, 0, "0:"))
    return [part.take(hours.indices) for part in before[:2]] + [
        part.take(rests.indices) for part in after[2:]
    ]


def _parts(cells: Cells) -> list[Cells]:
    return list(pc.extract_regex(cells, times.PARTS.pattern).flatten())

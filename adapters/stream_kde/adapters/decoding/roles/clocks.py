"""Which fields hold times, and which of those tell when the readings were taken."""

import math
from collections.abc import Sequence, Set

import numpy as np

from stream_kde.adapters.decoding.roles.sampled import BY_NAME, Column, Role, Rows, Verdict
from stream_kde.adapters.decoding.scalars import EARLIEST_SET_CLOCK
from stream_kde.adapters.decoding.times import DAY, YEAR_2100, split, ticks_per_second, to_time
from stream_kde.adapters.decoding.vocabulary import HEADERS, Hint, clock_rank, plain
from stream_kde.arrays import Floats

# A number with no telling name is a time only if it is this near to its row's. It may be a total.
_NEAR = 30 * DAY


def as_time(column: Column) -> Verdict | None:
    """The verdict that a field's name and its kind of value suggest, if it may hold times."""
    rank = clock_rank(column.path[-1]) if column.path else None
    if column.is_numeric:
        size = float(column.finite.max())
        is_time = EARLIEST_SET_CLOCK <= size / ticks_per_second(size) < YEAR_2100
        if column.hint is Hint.CLOCK and size < EARLIEST_SET_CLOCK:
            # It counts from power-on, unless it falls as often as a measurement does.
            falls = np.count_nonzero(np.diff(column.finite) < 0)
            if falls > max(1, 0.25 * len(column.finite)):
                return None
        if column.hint not in (Hint.CLOCK, Hint.MAYBE_TIME, Hint.IDENTIFIER):
            return None
    else:
        text = str(next(iter(column.by_frequency), ""))
        timed = ":" in text or text[8:9] == "T"
        is_time = timed and len(text) > 7 and bool(split(text).get("hour"))
    if column.hint is Hint.CLOCK or (is_time and rank is not None):
        return Verdict(Role.CLOCK, BY_NAME)
    return Verdict(Role.TIME, "it holds times") if is_time else None


def choose_clocks(
    columns: Sequence[Column],
    free: Set[Column],
    verdicts: dict[str, Verdict],
    rows: Rows,
    *,
    may_time: bool,
) -> Rows:
    """Change the verdicts of `free` columns by how they advance. Returns the rows, timed.

    Unless they `may_time` the rows, none of them becomes a clock.
    """
    readings = [c.path for c in columns if verdicts[c.name].role is Role.READING]
    filled = {path[:depth] for path in readings for depth in range(len(path))}
    clocks = [c for c in columns if verdicts[c.name].role is Role.CLOCK]
    # The time in an object without readings may be that of anything, such as the last restart.
    for column in clocks:
        above = column.path[:-1]
        apart = above and plain(above[-1]) not in HEADERS
        if column in free and apart and above not in filled:
            verdicts[column.name] = Verdict(Role.TIME, "it holds times")
    clocks = [c for c in clocks if verdicts[c.name].role is Role.CLOCK]
    clocks.sort(key=lambda c: (len(c.path), clock_rank(("", *c.path)[-1]) or 0))
    arrivals, working = rows.times, []
    for column in reversed(clocks):
        if np.isfinite(times := _times(column)).any():
            working.append(column)
            rows = _timed(rows, column, times)
    for column in clocks if working else ():
        if column not in working and column in free and column.is_numeric:
            verdicts[column.name] = Verdict(Role.COUNTER, "named as a clock, beside a better one")
    for column in sorted(columns, key=lambda c: (c.is_numeric, len(c.path))):
        role = verdicts[column.name].role
        if role is Role.READING and column in free and _is_epoch(column, rows):
            role = Role.TIME
            verdicts[column.name] = Verdict(role, "epochs near the time of its row")
        if role is not Role.TIME or column not in free or not may_time or len(column.rows) < 3:
            continue
        rivals = [c for c in working if column.path[: len(c.path) - 1] == c.path[:-1]]
        if any(len(c.levels) > 1 for c in rivals):
            continue
        if _advances(times := _times(column), arrivals[column.rows]):
            for rival in (c for c in rivals if c in free):
                verdicts[rival.name] = Verdict(Role.TIME, "it stands still")
            verdicts[column.name] = Verdict(Role.CLOCK, "it holds times that advance")
            working.append(column)
            rows = _timed(rows, column, times)
    return rows


def _is_epoch(column: Column, rows: Rows) -> bool:
    if not len(column.finite) or column.finite.max() < EARLIEST_SET_CLOCK:
        return False
    if column.hint is Hint.QUANTITY:
        return False
    times, known = _times(column), rows.times[column.rows]
    if np.isfinite(known).any():
        return bool(np.mean(np.abs(times - known) < _NEAR) > 0.5)
    return bool(np.mean(times < YEAR_2100) > 0.5) and _advances(times, known)


def _advances(times: Floats, arrivals: Floats) -> bool:
    """Whether nearly every message brings a new time, and the times mostly run one way."""
    different = len(np.unique(times[np.isfinite(times)]))
    messages = len(np.unique(arrivals[np.isfinite(arrivals)]))
    steps = np.diff(times)
    fewer, more = sorted((np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)))
    return bool(different >= max(3, 0.8 * messages) and more > 2 * fewer)


def _times(column: Column) -> Floats:
    """In seconds, with NaN where a clock was unreadable or not set."""
    if column.is_numeric:
        times = column.numbers / ticks_per_second(float(column.finite.max()))
    else:
        times = np.array([to_time(raw)[0] for raw in column.levels])[column.codes]
    return np.where(times >= EARLIEST_SET_CLOCK, times, math.nan)


def _timed(rows: Rows, column: Column, times: Floats) -> Rows:
    own = rows.of(column, times)
    return Rows(np.where(np.isnan(own), rows.times, own), rows.devices)

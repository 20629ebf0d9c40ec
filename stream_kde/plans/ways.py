"""Really thins a device's recorded rows in each of three ways, and measures what is lost.

The ways are a slower interval, a deadband with a heartbeat, and the relay. Each sends whole
messages. The receiver holds the last value sent, y, while the sensor is at x, and the losses are
those of y against x, weighted by time. Outages count for nothing.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stream_kde import relay
from stream_kde.arrays import Flags, Floats, Integers, Records
from stream_kde.jit import compiled
from stream_kde.plans.recorded import Table

_PERIOD = np.dtype(
    [
        (name, "f8")
        for name in (
            *("seconds", "excess", "magnitude"),  # the integrals of 1, x - y and |x|
            *("distance", "furthest"),  # the integral and the maximum of |x - y|
            *("low", "high", "high_sent"),
            "gap",  # the most that x and y differ in the share of the period below a level
        )
    ]
)


class Column(NamedTuple):
    """What is known of one column of a table."""

    error: float  # allowed in a period's distribution
    turn: float = math.inf  # of a circular value, which has no total and no peak
    spec: tuple[float, float] | None = None
    tolerance: float | None = None


class Sent(NamedTuple):
    """The receiver holds the values of `rows[i]` from `moments[i]` on."""

    rows: Integers
    moments: Floats
    messages: int


class Losses(NamedTuple):
    """Of one column, over the periods that were observed at least half as long as the fullest."""

    total_error: float  # in the worst period, as a share of the integral of |x|
    peak_error: float  # in the worst period, as a share of its range or that of the one before
    peak: float  # that period's highest value
    peak_kept: float  # and the highest that the receiver held
    typical: float  # the mean of |x - y|
    worst: float
    periods: int
    periods_held: int  # in which the distribution stayed within its error
    crossings: int  # how often x left the spec
    crossings_missed: int  # and came back with no reading sent from outside


def by_interval(table: Table, interval: float, phase: float = 0.0) -> Sent:
    """A timer sends the value of the moment. After an outage it sends at once, and starts anew."""
    running = ~np.isnan(table.values).all(axis=0)
    stretches = table.times[np.flatnonzero(np.diff(running, prepend=False))].reshape(-1, 2)
    slack = 1e-9 * interval + 4 * math.ulp(table.times[-1])  # for the rounding of stamps
    ticks = [
        (start + interval * np.arange(-phase, (end - start - slack) / interval)).clip(start)
        for start, end in stretches
    ]
    moments = np.concatenate([table.times[:0], *ticks])
    rows = table.times.searchsorted(moments + slack) - 1
    on_time = np.abs(moments - table.times[rows]) <= slack
    return Sent(rows, np.where(on_time, table.times[rows], moments), rows.size)


def by_deadband(table: Table, columns: Sequence[Column], heartbeat: float) -> Sent:
    """Send once a value is further than its tolerance from the last one sent."""
    # A move of exactly the tolerance must not pass it through rounding: 20.1 - 20.0 > 0.1.
    tolerances = (1 + 1e-9) * np.array([each.tolerance or math.inf for each in columns])
    turns, sent = np.array([each.turn for each in columns]), np.zeros(table.times.size, np.bool_)
    _mark_moves(table.times, table.values, tolerances, turns, heartbeat, sent)
    return _marked(table, sent)


def by_relay(table: Table, columns: Sequence[Column], heartbeat: float) -> Sent:
    limits = (sorted(each.spec or (-math.inf, math.inf)) for each in columns)
    sent = relay.thin(
        table.values.T,
        table.times,
        period=table.period,
        heartbeat=heartbeat,
        distribution=min(each.error for each in columns),
        tolerance=[each.tolerance for each in columns],
        spec=[(low, max(high, math.nextafter(low, math.inf))) for low, high in limits],
    )
    return _marked(table, sent)


def try_way(
    tables: Iterable[Table], columns: Sequence[Column], way: Callable[[Table], Sent]
) -> tuple[int, list[Losses]]:
    """The messages that a way sends, and each column's losses."""
    messages, accounts, crossings = 0, [], np.zeros((len(columns), 2), np.int64)
    for table in tables:
        sent = way(table)
        messages += sent.messages
        accounts.append(np.zeros((len(columns), table.starts.size), _PERIOD))
        periods, moments = (
            (table.period, table.starts, table.bounds),
            np.append(sent.moments, np.inf),
        )
        for index, column in enumerate(columns if sent.rows.size else ()):
            series = table.times, table.values[index], table.ranked[index], column.turn
            _account(*series, *periods, sent.rows, moments, accounts[-1][index])
            if column.spec:
                crossings[index] += _crossings(table.values[index], sent.rows, *column.spec)
    return messages, list(map(_losses, np.hstack(accounts), columns, crossings.tolist()))


def usual_ranges(table: Table) -> list[float]:
    """For each column, the median range of the periods in which it moves, or else 0."""
    highs, lows = (f.reduceat(table.values, table.bounds[:, 0], axis=1) for f in (np.fmax, np.fmin))
    return [float(np.median(own[own > 0])) if (own > 0).any() else 0.0 for own in highs - lows]


def _marked(table: Table, sent: Flags) -> Sent:
    """A row that only begins one field's outage counts as the message before it."""
    rows = np.flatnonzero(sent)
    running = rows[~np.isnan(table.values[:, rows]).all(axis=0)]
    return Sent(rows, table.times[rows], np.unique(table.is_message.cumsum()[running]).size)


def _crossings(values: Floats, sent: Integers, low: float, high: float) -> tuple[int, int]:
    above, below = values > high, values < low
    # Limits that are given high to low are an arc across the seam of a circle.
    sides = above.astype(int) - below if low <= high else (above & below).astype(int)
    excursions = (np.diff(sides, prepend=0) * sides != 0).cumsum()
    seen = np.unique(excursions[sent][sides[sent] != 0]).size
    return int(excursions[-1]), int(excursions[-1]) - seen


def _losses(accounts: Records, column: Column, crossings: list[int]) -> Losses:
    ranges = (accounts["high"] - accounts["low"]).clip(0)
    scales = np.maximum(ranges, np.append(0, ranges[:-1]))
    judged = accounts["seconds"] > accounts["seconds"].max() / 2
    if not judged.any():
        return Losses(0.0, 0.0, math.nan, math.nan, 0.0, 0.0, 0, 0, *crossings)
    periods, linear = accounts[judged], column.turn == math.inf
    totals = _shares(periods["excess"], periods["magnitude"]) * linear
    peaks = _shares(periods["high"] - periods["high_sent"], scales[judged]) * linear
    worst = periods[peaks.argmax()]
    return Losses(
        float(totals.max()),
        float(peaks.max()),
        float(worst["high"]),
        float(worst["high_sent"]),
        float(accounts["distance"].sum() / accounts["seconds"].sum()),
        float(accounts["furthest"].max()),
        periods.size,
        int(np.sum(periods["gap"] <= column.error + 1e-6)),
        *crossings,
    )


def _shares(errors: Floats, scales: Floats) -> Floats:
    """An error on a scale of nothing, such as a stale value on an idle day, counts as 100%."""
    sizes: Floats = np.abs(errors)
    return np.divide(sizes, scales, out=np.sign(sizes), where=scales > 0)


@compiled
def _mark_moves(
    times: Floats, values: Floats, tolerances: Floats, turns: Floats, heartbeat: float, sent: Flags
) -> None:
    last = 0
    for row in range(times.size):
        due = row == 0 or times[row] - times[last] >= heartbeat
        for column in range(tolerances.size):
            x, y = values[column, row], values[column, last]
            moved = min(abs(x - y), turns[column] - abs(x - y))
            due |= moved > tolerances[column] or (math.isnan(y) and not math.isnan(x))
        sent[row], last = due, row if due else last


@compiled
def _account(
    times: Floats,
    values: Floats,
    ranked: Integers,
    turn: float,
    period: float,
    starts: Floats,
    bounds: Integers,
    rows: Integers,
    moments: Floats,
    accounts: Records,
) -> None:
    """Fill in each period's account. `moments` ends in infinity."""
    # For each row, the seconds for which the sensor was at its value, less the receiver's.
    balances, latest, place = np.zeros(times.size), 0, 0
    for index in range(starts.size):
        account, row, first = accounts[index], bounds[index, 0], bounds[index, 0]
        account["low"], account["high"], account["high_sent"] = math.inf, -math.inf, -math.inf
        now, end, stop = max(starts[index], times[row]), starts[index] + period, bounds[index, 1]
        stale, stale_seconds = 0.0, 0.0  # a value that was sent in an earlier period
        while row < stop and now < end:
            while moments[latest + 1] <= now:
                latest += 1
            until = min(times[row + 1], moments[latest + 1], end)
            x, y, seconds = values[row], values[rows[latest]], until - now
            if not math.isnan(x - y):
                distance = min(abs(x - y), turn - abs(x - y))
                account["seconds"] += seconds
                account["excess"] += (x - y) * seconds
                account["magnitude"] += abs(x) * seconds
                account["distance"] += distance * seconds
                account["furthest"] = max(account["furthest"], distance)
                account["low"], account["high"] = min(account["low"], x), max(account["high"], x)
                account["high_sent"] = max(account["high_sent"], y)
                balances[row] += seconds
                if rows[latest] < first:
                    stale, stale_seconds = y, stale_seconds + seconds
                else:
                    balances[rows[latest]] -= seconds
            now, row = until, row + (until == times[row + 1])
        in_order, place = ranked[place : place + stop - first], place + stop - first
        account["gap"] = _largest_gap(values, in_order, balances, stale, stale_seconds) / period


@compiled
def _largest_gap(
    values: Floats, in_order: Integers, balances: Floats, stale: float, stale_seconds: float
) -> float:
    """Add up the balances from the lowest value to the highest, and clear them."""
    gap, below, level = 0.0, 0.0, -math.inf
    for row in in_order:
        if values[row] > level:
            gap, level = max(gap, abs(below)), values[row]
        if stale_seconds and stale <= level:
            below, stale_seconds = below - stale_seconds, 0.0
            gap = max(gap, abs(below)) if stale < level else gap
        below, balances[row] = below + balances[row], 0.0
    return max(gap, abs(below))

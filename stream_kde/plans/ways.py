"""Really thins a device's recorded rows in each of three ways, and measures what is lost.

The ways are a slower interval, a deadband with a heartbeat, and the relay. The receiver holds the
last value sent, y, while the sensor is at x, and the losses are those of y against x, weighted by
time. Outages count for nothing.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.jit import compiled
from stream_kde.plans.recorded import Table
from stream_kde.relay.gates import sent_of
from stream_kde.relay.promises import account_for


class Column(NamedTuple):
    """What is known of one column of a table."""

    allowed: float  # the seconds by which a period's time below any level may be off
    turn: float = math.inf  # a full turn, such as 360, if the value is circular
    spec: tuple[float, float] | None = None


class Sent(NamedTuple):
    waits: Floats  # the seconds from each row's start until it is sent; infinite if it is not
    carried: Flags  # by (column, row): whether the row's message has that column
    messages: int


class Losses(NamedTuple):
    """One column's errors. Periods observed for under half as long as the fullest are left out."""

    total_error: float  # in the worst period, as a share of the integral of |x|
    peak_error: float  # in the worst period, as a share of its range or that of the one before
    peak: float  # that period's highest value; NaN on a circle
    peak_kept: float  # and the highest that the receiver held
    typical: float  # the mean of |x - y|
    worst: float
    periods: int
    periods_held: int  # in which the distribution stayed within its error
    crossings: int  # how often x left the spec
    crossings_missed: int  # how many of those excursions had no reading sent


def by_interval(table: Table, interval: float, phase: float = 0.0) -> Sent:
    """A timer sends the values of the moment. After an outage it sends at once, and starts anew."""
    times, running = table.times, ~np.isnan(table.values).all(axis=0)
    stretches = times[np.diff(running, prepend=False, append=False)].reshape(-1, 2)
    slack = 1e-9 * interval + 4 * math.ulp(times[-1])  # for the rounding of stamps
    ticks = [
        (start + interval * np.arange(-phase, (end - start - slack) / interval)).clip(start)
        for start, end in stretches
    ]
    moments, waits = np.concatenate([times[:0], *ticks]), np.full(running.size, math.inf)
    rows = times[:-1].searchsorted(moments + slack) - 1
    np.minimum.at(waits, rows, np.where(moments > times[rows] + slack, moments - times[rows], 0))
    return Sent(waits, np.ones_like(table.is_new), moments.size)


def by_deadband(table: Table, tolerances: Floats, turns: Floats, heartbeat: float) -> Sent:
    """A message goes once a value in it is further than its tolerance from the last one sent."""
    # A move of exactly the tolerance must not pass it through rounding: 20.1 - 20.0 > 0.1.
    limits = (1 + 1e-9) * tolerances, turns, float(heartbeat)
    return _marked(table, _sent_by_deadband(*table[:4], *limits))


def by_relay(table: Table, promises: Sequence[dict[str, Any]]) -> Sent:
    accounts = np.array([account_for(**each) for each in promises])
    return _marked(table, sent_of(accounts, table.values, table.times, table.is_new))


def try_way(
    tables: Iterable[Table], columns: Sequence[Column], way: Callable[[Table], Sent]
) -> tuple[int, list[Losses]]:
    """The messages that a way sends, and each column's losses."""
    messages, crossings = 0, np.zeros((len(columns), 2), np.int64)
    accounts: list[list[Floats]] = [[] for _ in columns]
    for table in tables:
        sent = way(table)
        messages += sent.messages
        for index, (_, turn, spec) in enumerate(columns):
            values, carried = table.values[index], sent.carried[index]
            periods = table.times, table.bounds, table.ranked[index]
            accounts[index].append(_period_figures(values, sent.waits, carried, turn, *periods))
            if spec:
                crossings[index] += _crossings(values, carried & (sent.waits < math.inf), *spec)
    return messages, list(map(_losses, map(np.vstack, accounts), columns, crossings.tolist()))


def usual_ranges(table: Table) -> list[float]:
    """For each column, the median range of the periods in which it moves, or else 0."""
    highs, lows = (f.reduceat(table.values, table.bounds[:-1], axis=1) for f in (np.fmax, np.fmin))
    return [float(np.median(own[own > 0])) if (own > 0).any() else 0.0 for own in highs - lows]


def _marked(table: Table, sent: Flags) -> Sent:
    messages = int(np.count_nonzero(sent & table.is_message))
    return Sent(np.where(sent, 0, math.inf), table.is_new, messages)


def _crossings(values: Floats, sent: Flags, low: float, high: float) -> tuple[int, int]:
    above, below = values > high, values < low
    # Limits that are given high to low are an arc across the seam of a circle.
    sides = above.astype(int) - below if low <= high else (above & below).astype(int)
    excursions = (np.diff(sides, prepend=0) * sides != 0).cumsum()
    return int(excursions[-1]), int(excursions[-1]) - np.unique(
        excursions[sent & (sides != 0)]
    ).size


def _losses(accounts: Floats, column: Column, crossings: list[int]) -> Losses:
    seconds, excess, magnitude, distance, furthest, low, high, high_sent, gap = accounts.T
    (judged,), ranges = np.nonzero(seconds > seconds.max() / 2), (high - low).clip(0)
    if not judged.size:
        return Losses(0.0, 0.0, math.nan, math.nan, 0.0, 0.0, 0, 0, *crossings)
    scales, linear = np.maximum(ranges, np.append(0, ranges[:-1])), column.turn == math.inf
    totals = _shares(excess[judged], magnitude[judged]) * linear
    peaks = _shares(high[judged] - high_sent[judged], scales[judged]) * linear
    worst, held = judged[peaks.argmax()], np.sum(gap[judged] <= column.allowed * (1 + 1e-5))
    peak = (high[worst], high_sent[worst]) if linear else (math.nan, math.nan)
    errors = totals.max(), peaks.max(), *peak, distance.sum() / seconds.sum(), furthest.max()
    return Losses._make((*map(float, errors), judged.size, int(held), *crossings))


def _shares(errors: Floats, scales: Floats) -> Floats:
    """An error on a scale of nothing, such as a stale value on an idle day, counts as 100%."""
    sizes: Floats = np.abs(errors)
    return np.divide(sizes, scales, out=np.sign(sizes), where=scales > 0)


@compiled
def _sent_by_deadband(
    times: Floats,
    values: Floats,
    is_new: Flags,
    is_message: Flags,
    tolerances: Floats,
    turns: Floats,
    heartbeat: float,
) -> Flags:
    sent, last = np.zeros(is_message.size, np.bool_), np.zeros(turns.size, np.int64)
    for row in range(sent.size):
        due = row == 0 or not is_message[row]  # an outage's row is passed on, but is no message
        for column in range(turns.size):
            x, y = values[column, row], values[column, last[column]]
            moved = min(abs(x - y), turns[column] - abs(x - y)) > tolerances[column]
            overdue = math.isnan(y) or times[row] - times[last[column]] >= heartbeat
            due |= is_new[column, row] & (moved | overdue) & (not math.isnan(x))
        sent[row] = due
        for column in range(turns.size if due else 0):
            last[column] = row if is_new[column, row] else last[column]
    return sent


@compiled
def _period_figures(
    values: Floats,
    waits: Floats,
    carried: Flags,
    turn: float,
    times: Floats,
    bounds: Integers,
    ranked: NDArray[np.uint32],
) -> Floats:
    """One column's figures in each period, where the sensor is at x and the receiver holds y.

    They are: the seconds observed; the integrals of x - y, |x| and |x - y|; the largest |x - y|;
    the lowest and highest x; the highest y; and the largest gap between the two cdfs, in seconds.
    """
    accounts = np.empty((bounds.size - 1, 9))
    # For each row: the seconds that x spent at that row's value, minus the seconds that y did.
    balances, y, sent_row = np.zeros(values.size + 1), math.nan, values.size
    for period in range(len(accounts)):
        seconds = excess = magnitude = distance = furthest = 0.0
        low, high, high_sent, stale, stale_row = math.inf, -math.inf, -math.inf, y, sent_row
        for row in range(bounds[period], bounds[period + 1]):
            x, hold = values[row], times[row + 1] - times[row]
            wait = waits[row] if carried[row] else math.inf
            if wait > 0 and not math.isnan(x - y):
                late, off = min(wait, hold), min(abs(x - y), turn - abs(x - y))
                excess, distance = excess + (x - y) * late, distance + off * late
                furthest, high_sent = max(furthest, off), max(high_sent, y)
                balances[row] += late
                balances[sent_row] -= late
            if wait < math.inf:
                y, sent_row, high_sent = x, row, max(high_sent, x) if x == x else high_sent
            if not math.isnan(x - y):
                seconds, magnitude = seconds + hold, magnitude + abs(x) * hold
                low, high = min(low, x), max(high, x)
        # Summing the balances in order of value gives the gap between the cdfs. The `stale` value,
        # sent in an earlier period, is not among this period's rows, so it is added at its level.
        gap, below, level, owed = 0.0, 0.0, -math.inf, balances[stale_row]
        for row in ranked[bounds[period] : bounds[period + 1]]:
            if values[row] > level:
                after, level = abs(below + owed * (stale <= level)), values[row]
                gap = max(gap, after, abs(below + owed * (stale < level)))
            below, balances[row] = below + balances[row], 0.0
        gap, balances[stale_row] = max(gap, abs(below + owed * (stale <= level))), 0.0
        figures = seconds, excess, magnitude, distance, furthest, low, high, high_sent, gap
        for index, figure in enumerate(figures):
            accounts[period, index] = figure
    return accounts

"""Reads recorded series again, with the order, holds and outages that an estimator found."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.clock.held import Held
from stream_kde.clock.timeline import Timeline
from stream_kde.counters import Differencer
from stream_kde.density.circle import wrapped
from stream_kde.settings import Settings

# Values of shape (m, d) and their times, as an estimator was given them. NaN values are gaps.
Pieces = Iterable[tuple[Floats, Floats]]


def held_in(pieces: Pieces, settings: Settings, *, untimed: bool = False) -> Iterator[Held]:
    """What an estimator with these settings would sum. `untimed` stamps are times of arrival."""
    timeline, differencer = Timeline.new(settings.max_hold, *(settings.bounds or ())), None
    timeline.untimed = untimed
    if circle := settings.circular:
        pieces = ((wrapped(values, *circle), times) for values, times in pieces)
    for piece in chain(pieces, [None]):
        held = timeline.push(*piece, True) if piece else timeline.finish()
        if held and settings.counter:
            differencer = differencer or Differencer.new(held.values.shape[1])
            held = differencer.rates(held)
        if held:
            yield held


class Table(NamedTuple):
    """The fields of one device over whole periods, with a row wherever any of them has a reading.

    A value holds until the next row. It is NaN during an outage, and in the last row.
    """

    times: Floats
    values: Floats  # by (column, row)
    is_message: Flags  # false for a row that only begins an outage or continues the last table
    period: float
    starts: Floats  # of the periods that have rows
    bounds: Integers  # the first row of each, and the row after its last, by (period, 2)
    ranked: Integers  # by column: the rows of each period in turn, in order of value


def tables(records: Sequence[Iterable[Held]], period: float, reach: float) -> Iterator[Table]:
    """Several series side by side, in tables of about `reach` seconds so that memory stays flat."""
    sources = [_Source(record) for record in records]
    while (start := min(source.next_time for source in sources)) < math.inf:
        end = (start // period + 1 + reach // period) * period
        parts = [source.take(end) for source in sources]
        times = parts[0][0]
        if not all(np.array_equal(own, times) for own, _, _ in parts):
            times = np.unique(np.concatenate([own for own, _, _ in parts]))
        columns, is_message = [], np.zeros(times.size, np.bool_)
        for own, values, readings in parts:
            # Before a series begins this gives row -1, which is NaN.
            rows = slice(None) if own.size == times.size else own.searchsorted(times, "right") - 1
            columns.append(values[rows].T)
            is_message |= readings[rows] & (own[rows] == times)
        yield _ranked(times, np.ascontiguousarray(np.vstack(columns)), is_message, period)


def _ranked(times: Floats, values: Floats, is_message: Flags, period: float) -> Table:
    starts = np.unique(times[:-1] // period) * period
    firsts = (times.searchsorted(starts, "right") - 1).clip(0)
    bounds = np.column_stack((firsts, times.searchsorted(starts + period).clip(max=times.size - 1)))
    ranked = np.hstack([first + values[:, first:stop].argsort() for first, stop in bounds])
    return Table(times, values, is_message, period, starts, bounds, ranked)


class _Source:
    """One series as rows, of which a NaN begins each outage."""

    def __init__(self, record: Iterable[Held]) -> None:
        self._parts = self._rows(record)
        self._times, self._values = next(self._parts)
        self._continued = False

    @property
    def next_time(self) -> float:
        return float(self._times[0]) if self._times.size else math.inf

    def take(self, end: float) -> tuple[Floats, Floats, Flags]:
        """The rows before `end`, then a NaN at `end`; and which of them are readings."""
        parts = [(self._times, self._values)]
        while parts[-1][0].size and parts[-1][0][-1] < end:
            parts.append(next(self._parts, (self._times[:0], self._values[:0])))
        times, values = (np.concatenate(each) for each in zip(*parts, strict=True))
        stop = int(times.searchsorted(end))
        taken = np.vstack((values[:stop], np.full(values.shape[1], math.nan)))
        readings = ~np.isnan(taken[:, 0])
        readings[0] &= not self._continued
        # A value that holds past the end also begins the next table.
        self._continued = bool(stop and not np.isnan(values[stop - 1, 0]) and times[stop] > end)
        self._times = times[stop - self._continued :].clip(end)
        self._values = values[stop - self._continued :].copy()
        return _untied(np.append(times[:stop], end)), taken, readings

    @staticmethod
    def _rows(record: Iterable[Held]) -> Iterator[tuple[Floats, Floats]]:
        for held in record:
            rows, ends = held.outages, held.times + np.diff(held.clocks)
            ends = np.maximum(ends, np.nextafter(held.times, math.inf))
            times = np.insert(held.times, rows + 1, ends[rows])
            yield np.maximum.accumulate(times), np.insert(held.values, rows + 1, math.nan, axis=0)
        yield ends[-1:], np.full((1, held.values.shape[1]), math.nan)


def _untied(times: Floats) -> Floats:
    """Readings that share a stamp are spread evenly up to the next stamp."""
    firsts = np.flatnonzero(np.diff(times, prepend=-math.inf) > 0)
    if firsts.size == times.size:
        return times
    spread: Floats = np.interp(np.arange(times.size), firsts, times[firsts])
    return spread

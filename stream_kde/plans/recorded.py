"""Lays the recorded series of one device side by side, in tables of whole periods."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_kde.arrays import Flags, Floats, Integers
from stream_kde.clock.held import Held


class Table(NamedTuple):
    """A device's fields on one time axis, with a row at each reading, outage and start of a period.

    Row i holds from `times[i]` to `times[i + 1]`. A value is NaN during an outage.
    """

    times: Floats
    values: Floats  # by (column, row)
    is_new: Flags  # by (column, row): false where a value only carries on from the row before
    is_message: Flags  # whether the row has any reading
    bounds: Integers  # the first row of each period, and then the number of rows
    ranked: NDArray[np.uint32]  # by column: the rows of each period in turn, in order of value


def tables(records: Sequence[Iterable[Held]], period: float, reach: float) -> Iterator[Table]:
    """Each table covers about `reach` seconds, so that memory stays flat."""
    sources, end = [_Source(record) for record in records], -math.inf
    while (start := max(min(source.next_time for source in sources), end)) < math.inf:
        end = (start // period + 1 + reach // period) * period
        parts = [source.take(end) for source in sources]
        last = end if any(source.next_time < end for source in sources) else start
        times = np.array([start, max(last, *(part[0, -1] for part in parts))])
        starts = period * np.arange(start // period + 1, math.ceil(times[-1] / period))
        # A device's fields mostly share their times, which then need searching only once.
        stamps = {part[0, 1:].tobytes(): part[0, 1:] for part in parts}
        times = np.unique(np.concatenate((times, starts, *stamps.values())))
        rows = {key: own.searchsorted(times[:-1], "right") for key, own in stamps.items()}
        table = [part.take(rows[part[0, 1:].tobytes()], axis=1) for part in parts]
        values = np.vstack([part[1:] for part in table])
        is_new = np.array([part[0] == times[:-1] for part in table for _ in part[1:]])
        is_message = (is_new & ~np.isnan(values)).any(axis=0)
        is_new[:, 0] |= ~np.isnan(values[:, 0])  # a table's first row is always sent
        bounds = times.searchsorted([start, *starts, times[-1]])
        ranked = np.hstack([a + values[:, a:b].argsort() for a, b in pairwise(bounds)]).astype(
            np.uint32
        )
        yield Table(times, values, is_new, is_message, bounds, ranked)


class _Source:
    """One series as an array of times and values, by (1 + axes, row). A NaN begins each outage."""

    def __init__(self, record: Iterable[Held]) -> None:
        self._pieces = _pieces(record)
        # The first row is the last that was taken, since its value may still hold.
        self._rows = np.insert(next(self._pieces), 0, math.nan, axis=1)
        self._rows[0, 0] = -math.inf

    @property
    def next_time(self) -> float:
        """The time of the last reading taken if its value still holds, or else of the next one."""
        return float(self._rows[0, int(math.isnan(self._rows[1, 0]))])

    def take(self, end: float) -> Floats:
        """The rows before `end`, led by the last one of the call before. Later rows are kept."""
        pieces = [self._rows]
        while pieces[-1][0, -1] < end:
            pieces.append(next(self._pieces))
        rows = np.hstack(pieces)
        stop = int(rows[0].searchsorted(end))
        self._rows = rows[:, stop - 1 :].copy()
        # Readings that share a stamp are spread evenly up to the next stamp.
        times = np.append(rows[0, 1:stop], min(rows[0, stop], end))
        if (firsts := np.flatnonzero(np.diff(times, prepend=-math.inf))).size < times.size:
            rows[0, 1:stop] = np.interp(np.arange(stop - 1), firsts, times[firsts])
        return rows[:, :stop]


def _pieces(record: Iterable[Held]) -> Iterator[Floats]:
    for held in record:
        rows, cut = np.vstack((held.times, held.values.T)), np.append(held.outages, -1)
        gaps, holds = np.full((len(rows), cut.size), math.nan), np.diff(held.clocks)[cut]
        gaps[0] = np.maximum(held.times[cut] + holds, np.nextafter(held.times[cut], math.inf))
        if held.outages.size:
            rows = np.insert(rows, held.outages + 1, gaps[:, :-1], axis=1)
            rows[0] = np.maximum.accumulate(rows[0])
        yield rows
    # The record ends with an outage that lasts for ever.
    gaps = gaps[:, [-1, -1]]
    gaps[0, 1] = math.inf
    yield gaps

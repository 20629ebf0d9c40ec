"""Batches of readings: joining them, cutting them, and sorting more than fit in memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stream_kde.adapters.files.spool import Spool
from stream_kde.arrays import Floats

_SORTED_AT_ONCE = 1 << 20
_SAMPLING_STEP = 256
_READINGS_A_COLUMN, _LONG_SERIES, _MOST_READINGS = 500, 50_000, 1 << 20


class Column(NamedTuple):
    """Consecutive readings of one series. `values` is (m,), or (m, d) if joint; NaN is a gap."""

    series: str
    values: Floats
    times: Floats

    def part(self, rows: slice | np.ndarray) -> "Column":
        return Column(self.series, self.values[rows], self.times[rows])


# The readings of some thousands of rows: at most one column for each series.
Batch = list[Column]


def worth_a_batch(series: int) -> int:
    """How many readings a batch of so many series needs to outweigh its fixed cost per series."""
    return min(_READINGS_A_COLUMN * series, _MOST_READINGS)


def gathered(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Merge small batches into large ones, since feeding a series has a fixed cost per call."""
    waiting, readings = list[Column](), 0
    for batch in batches:
        waiting += batch
        readings += sum(len(column.times) for column in batch)
        if readings >= min(_LONG_SERIES * len(batch), _MOST_READINGS):
            yield _joined(waiting)
            waiting, readings = [], 0
    yield _joined(waiting)


def sorted_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The readings sorted by time. Those with equal times keep their order.

    An external bucket sort: readings are split on disk into spans of time that each fit in memory.
    """
    with Spool() as spool:
        places, samples, seen = [], [np.empty(0)], 0
        for batch in batches:
            places.append(spool.put(batch))
            for column in batch:
                samples.append(column.times[-seen % _SAMPLING_STEP :: _SAMPLING_STEP].copy())
                seen += len(column.times)
        # Every 256th time was kept, and their quantiles are the edges of the spans.
        stride = _SORTED_AT_ONCE // _SAMPLING_STEP
        edges = np.unique(np.sort(np.concatenate(samples))[stride::stride])
        spans = defaultdict(list)
        for place in places:
            for span, part in enumerate(split_at(_sorted(spool.get(place)), edges)):
                if part:
                    spans[span].append(spool.put(part))
        for span in sorted(spans):
            yield _sorted(column for place in spans[span] for column in spool.get(place))


def split_at(batch: Batch, edges: Floats) -> list[Batch]:
    """Cut a batch at the times in `edges`, into `len(edges) + 1` batches. Rows keep their order."""
    parts: list[Batch] = [[] for _ in range(len(edges) + 1)]
    for column in batch:
        cuts = np.searchsorted(np.maximum.accumulate(column.times), edges)
        bounds = np.concatenate(([0], cuts, [len(column.times)]))
        for span in np.flatnonzero(np.diff(bounds)).tolist():
            parts[span].append(column.part(slice(bounds[span], bounds[span + 1])))
    return parts


def _sorted(columns: Iterable[Column]) -> Batch:
    return [column.part(np.argsort(column.times, kind="stable")) for column in _joined(columns)]


def _joined(columns: Iterable[Column]) -> Batch:
    by_series = defaultdict(list)
    for column in columns:
        by_series[column.series].append(column)
    return [
        Column(series, *(np.concatenate([part[n] for part in parts]) for n in (1, 2)))
        if parts[1:]
        else parts[0]
        for series, parts in by_series.items()
    ]

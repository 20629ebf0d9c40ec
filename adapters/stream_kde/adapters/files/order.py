"""Whether a file's rows are oldest first, newest first or shuffled, judged on all of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from stream_kde.adapters.files.batches import Batch, sorted_batches
from stream_kde.adapters.files.spool import Spool
from stream_kde.arrays import Floats

_SHORTEST_RUN = 8  # After a clock's step back, at least this many rows carry on from there.
_MOST_RUNS = 1_000


def in_order(
    batches: Iterable[Batch],
    sort: bool | None,
    note: Callable[[str], None],
    *,
    merge: bool,
) -> Iterator[Batch]:
    """Each series oldest first. With `merge`, the series are merged by time too.

    A clock's steps back, rows sent twice and the odd late row are left to the estimator.
    """
    with Spool() as spool:
        places, forward, back = [], 0, 0
        last: dict[str, float] = {}
        for batch in batches:
            for series, _, times in batch:
                before, last[series] = last.get(series, times[0]), times[-1]
                forward += np.count_nonzero(times[1:] > times[:-1]) + (times[0] > before)
                back += np.count_nonzero(times[1:] < times[:-1]) + (times[0] < before)
            places.append(spool.put(batch))
        rows = slice(None, None, -1 if sort is not False and back > forward else 1)

        def recall() -> Iterator[Batch]:
            return ([column.part(rows) for column in spool.get(place)] for place in places[rows])

        shuffled = sort is None and min(forward, back) and _needs_sorting(recall())
        if rows.step < 0:
            note("The newest row is first, so the file is read from its end.")
        if sort or shuffled:
            note("The rows are sorted by time; --no-sort keeps the file's order.")
        sort = bool(sort or shuffled or (sort is None and merge))
        yield from sorted_batches(recall()) if sort else recall()


class _Runs:
    """One series' rising runs, each as its first and last time."""

    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []
        self.turns = self.strays = 0
        self._tail: Floats = np.empty(0)

    def add(self, times: Floats) -> None:
        joined = np.append(self._tail, times)
        turns = np.flatnonzero(np.diff(joined) < 0)
        overtaken = joined[np.minimum(turns + 3, len(joined) - 1)] > joined[turns]
        soon = np.diff(turns, append=len(joined) + _SHORTEST_RUN) < _SHORTEST_RUN
        self.turns += len(turns)
        self.strays += int(np.count_nonzero(overtaken | soon))
        if self.turns < _MOST_RUNS:
            start = self.spans.pop()[0] if self.spans else joined[0]
            starts, ends = [start, *joined[turns + 1]], [*joined[turns], joined[-1]]
            self.spans += zip(starts, ends, strict=True)
        self._tail = joined[-1:].copy()

    def fit_together(self) -> bool:
        """Whether the runs are pieces of one record, as in a ring buffer or joined exports."""
        covered = sum(end - start for start, end in self.spans)
        return 0 < self.turns < _MOST_RUNS and all(
            0 < after[0] - before[1] < covered for before, after in pairwise(sorted(self.spans))
        )


def _needs_sorting(batches: Iterable[Batch]) -> bool:
    runs: dict[str, _Runs] = defaultdict(_Runs)
    for batch in batches:
        for column in batch:
            runs[column.series].add(column.times)
    turning = [each for each in runs.values() if each.turns]
    strays, turns = sum(each.strays for each in turning), sum(each.turns for each in turning)
    return strays > max(2, turns / 2) or all(each.fit_together() for each in turning)

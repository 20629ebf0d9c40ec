"""Whether a stored record, such as a file or one call's arrays, must be sorted before it is read.

`order` copes with a clock that is set back, and with repeated or late rows. Sorting would do harm
there: it would mix the two hours that end daylight saving. So a record is sorted only if it is
shuffled, or is made of whole pieces in the wrong order, as a ring buffer is.
"""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from stream_kde.arrays import Floats
from stream_kde.clock.rows import MOST, Rows

SHORTEST_RUN = 8  # after a clock is set back, at least this many rows follow in order
_MOST_RUNS = 1_000
_GLANCE = 127  # a quick first check for shuffling looks at one step in so many


class Runs:
    """The stretches in which one series' times rise. A *turn* is where they go back."""

    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []  # each run's first and last time
        self.turns = 0
        self.brief = 0  # turns that are soon undone or followed by another, as in shuffled rows
        self._tail: Floats = np.empty(0)

    def add(self, times: Floats) -> None:
        joined = np.append(self._tail, times)
        turns = np.flatnonzero(np.diff(joined) < 0)
        undone = joined[np.minimum(turns + 3, len(joined) - 1)] > joined[turns]
        followed = np.diff(turns, append=len(joined) + SHORTEST_RUN) < SHORTEST_RUN
        self.turns += len(turns)
        self.brief += int(np.count_nonzero(undone | followed))
        if self.turns < _MOST_RUNS:
            start = self.spans.pop()[0] if self.spans else joined[0]
            starts, ends = [start, *joined[turns + 1]], [*joined[turns], joined[-1]]
            self.spans += zip(starts, ends, strict=True)
        self._tail = joined[-1:].copy()

    def fit_together(self) -> bool:
        """Whether the runs are pieces of one record: none overlaps another, or lies far off."""
        covered = sum(end - start for start, end in self.spans)
        return self.turns < _MOST_RUNS and all(
            0 < after[0] - before[1] < covered for before, after in pairwise(sorted(self.spans))
        )


def need_sorting(series: Collection[Runs]) -> bool:
    turning = [runs for runs in series if runs.turns]
    brief, turns = sum(runs.brief for runs in turning), sum(runs.turns for runs in turning)
    return brief > max(2, turns / 2) or (turns > 0 and all(map(Runs.fit_together, turning)))


def presorted(values: Floats, times: Floats) -> Rows:
    """The rows, sorted here if they are shuffled and too many for `order` to sort by itself."""
    rows, runs = Rows(values, times), Runs()
    if rows.size <= MOST or not (times[1::_GLANCE] < times[:-1:_GLANCE]).any():
        return rows
    runs.add(times)
    if runs.brief < _MOST_RUNS or not need_sorting([runs]):
        return rows
    if runs.turns > np.sum(times[1:] > times[:-1]):
        # Newest first, so rows that share a stamp are reversed too.
        rows = rows.only(slice(None, None, -1))
    return rows.only(rows.times.argsort(kind="stable"))

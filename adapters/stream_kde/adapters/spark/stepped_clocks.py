"""Undoes Spark's sorting where a clock was set back, since it mixes the rows before and after.

As in `clock.setbacks`, the sign is a run of rows that covers the same time as the run stored before
it. Such runs also arise where a table's rows were spread over files in turn. But those runs are
sparser than the rows before them, and are left sorted.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_kde.arrays import Floats, Integers
from stream_kde.clock.setbacks import interleaved
from stream_kde.clock.stored import SHORTEST_RUN

Columns = dict[str, np.ndarray]

_BLOCK = 1 << 20  # rows in memory; a clock's step is found if it repeats up to a quarter as many
_APART = 64  # a block is cut at least this many rows away from a step
_SPARSER = 1.5  # rows that were dealt out between two files have steps twice as long


def with_steps_restored(parts: Iterable[Columns]) -> Iterator[Columns]:
    """Reorder one source's rows. They come sorted by `time`, and `row` gives their stored order."""
    waiting, size = list[Columns](), 0
    for part in parts:
        waiting.append(part)
        if (size := size + part["time"].size) >= _BLOCK:
            block = _joined(waiting)
            order = _order(block["time"], block["row"])
            # The second half may end within a step, so it waits for what follows.
            cut, moved = size // 2, order != np.arange(size)
            while moved[cut : cut + _APART].any():
                cut = min(cut + _APART, size)
            yield _only(block, order[:cut])
            waiting, size = [_only(block, np.sort(order[cut:]))], size - cut
    block = _joined(waiting)
    yield _only(block, _order(block["time"], block["row"]))


def in_order(columns: Columns, newest: float) -> Columns:
    """Sort a micro-batch, except across a clock's step. The previous one ended at `newest`."""
    times = columns["time"]
    back = np.flatnonzero(times[1:] < times[:-1])
    if back.size == 1 and times[back[0] + 1] < newest <= times[0]:
        return columns  # it steps back into time that has been seen
    rows = times.argsort(kind="stable")
    return _only(columns, rows[_order(times[rows], rows)])


def _order(times: Floats, rows: Integers) -> Integers:
    """The order in which to take rows that are sorted by time, and were stored as `rows`."""
    if (rows[1:] > rows[:-1]).all():
        return np.arange(rows.size)
    stored = rows.argsort(kind="stable")
    keys = times[stored]
    edges = np.r_[0, np.flatnonzero(np.diff(keys) < 0) + 1, keys.size]
    turns = edges[1:-1]
    # For speed, skip places where the time goes back for under three rows, as jitter does.
    deep = keys[np.minimum(turns + 2, keys.size - 1)] <= keys[turns - 1]
    for run in np.flatnonzero(deep & (np.diff(edges[:-1]) > SHORTEST_RUN)):
        before, after = np.split(keys[edges[run] : edges[run + 2]], [edges[run + 1] - edges[run]])
        if _stepped(before, after):
            # The rows that repeat the time then sort just after the last row before the step.
            after.clip(min=before[-1], out=after)
    return stored[keys.argsort(kind="stable")]


def _stepped(before: Floats, after: Floats) -> bool:
    earlier, first = np.split(before, [before.searchsorted(after[0])])
    again = after[after <= before[-1]]
    if earlier.size < SHORTEST_RUN or not interleaved(first[first <= again[-1]], again):
        return False
    return bool(np.median(np.diff(first)) <= _SPARSER * np.median(np.diff(earlier[-_APART:])))


def _joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _only(columns: Columns, rows: Integers) -> Columns:
    return {name: column[rows] for name, column in columns.items()}

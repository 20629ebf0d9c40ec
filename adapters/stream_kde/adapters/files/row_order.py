"""Whether a file's rows are oldest first, newest first or shuffled, judged on all of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from stream_kde.adapters.files.batches import Batch, sorted_batches
from stream_kde.adapters.files.spool import Place, Spool


def in_order(
    batches: Iterable[Batch],
    spool: Spool,
    sort: bool | None,
    note: Callable[[str], None],
    *,
    merge: bool,
) -> list[Place]:
    """Spool the batches with each series oldest first and, with `merge`, all merged by time.

    A clock's steps back, rows sent twice and the odd late row are left to the estimator.
    """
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
    if sort or rows.step < 0:
        return [spool.put(batch) for batch in (sorted_batches(recall()) if sort else recall())]
    return places


def _needs_sorting(batches: Iterable[Batch]) -> bool:
    # Imported here, so that a file whose rows are in order is read without loading numba.
    from stream_kde.clock.stored import Runs, need_sorting

    runs: dict[str, Runs] = defaultdict(Runs)
    for batch in batches:
        for column in batch:
            runs[column.series].add(column.times)
    return need_sorting(runs.values())

"""Puts rows oldest first if they are newest first or shuffled, judging by the whole file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from stream_kde.adapters.files.batches import Batch, sorted_batches
from stream_kde.adapters.files.spooled import Stored


def in_order(stored: Stored, sort: bool | None, *, merge: bool) -> Stored:
    """Reverse or sort a recording so that each series is oldest first. `merge` interleaves them.

    A clock's steps back, rows sent twice and the odd late row are left to the estimator.
    """
    is_reversed = sort is not False and stored.steps_back > stored.steps_forward
    rows = slice(None, None, -1 if is_reversed else 1)

    def batches() -> Iterator[Batch]:
        for place in stored.places[rows]:
            yield [column.part(rows) for column in stored.spool.get(place)]

    if is_reversed:
        stored.summary.note("The newest row is first, so the file is read from its end.")
    turns = min(stored.steps_back, stored.steps_forward)
    if sort or (sort is None and turns and _need_sorting(batches())):
        stored.summary.note("The rows are sorted by time; --no-sort keeps the file's order.")
        sort = True
    if sort or (sort is None and merge):
        return stored.with_batches(sorted_batches(batches()))
    return stored.with_batches(batches()) if is_reversed else stored


def _need_sorting(batches: Iterable[Batch]) -> bool:
    # Imported here, so that a file whose rows are in order is read without loading numba.
    from stream_kde.clock.stored import Runs, need_sorting

    runs: dict[str, Runs] = defaultdict(Runs)
    for batch in batches:
        for column in batch:
            runs[column.series].add(column.times)
    return need_sorting(runs.values())

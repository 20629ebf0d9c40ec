"""Work done ahead on threads, with little enough waiting that memory stays flat."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Condition
from typing import Any, TypeVar

from stream_kde.adapters.files.batches import Batch

Result = TypeVar("Result")
_THREADS = min(os.cpu_count() or 1, 4)
_MOST_WAITING_BYTES = 96 << 20


def map_ahead(work: Callable[[Any], Result], pieces: Iterable[Any]) -> Iterator[Result]:
    """`map`, on several threads."""
    with ThreadPoolExecutor(_THREADS) as pool:
        waiting: deque[Future[Result]] = deque()
        for piece in pieces:
            waiting.append(pool.submit(work, piece))
            if len(waiting) > 2 * _THREADS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@contextmanager
def read_ahead(batches: Iterator[Batch]) -> Iterator[Iterator[Batch]]:
    """The same batches, from another thread that starts reading them at once."""
    waiting: deque[Batch | None] = deque()
    change, held, stopped = Condition(), 0, False

    def read() -> None:
        nonlocal held
        try:
            for batch in batches:
                with change:
                    while held > _MOST_WAITING_BYTES and not stopped:
                        change.wait()
                    if stopped:
                        return
                    waiting.append(batch)
                    held += _size(batch)
                    change.notify()
        finally:
            with change:
                waiting.append(None)
                change.notify()

    def take() -> Iterator[Batch]:
        nonlocal held
        while True:
            with change:
                change.wait_for(lambda: waiting)
                if (batch := waiting.popleft()) is None:
                    break
                held -= _size(batch)
                change.notify()
            yield batch
        reading.result()

    pool = ThreadPoolExecutor(1)
    reading = pool.submit(read)
    try:
        yield take()
    finally:
        with change:
            stopped = True
            change.notify()
        # A reader that is in the middle of the file ends when the file is closed.
        pool.shutdown(wait=False)


def _size(batch: Batch) -> int:
    return sum(column.values.nbytes + column.times.nbytes + 500 for column in batch)

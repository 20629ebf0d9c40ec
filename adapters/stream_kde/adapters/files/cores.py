"""Work shared among the machine's cores, in forked processes.

A forked process starts with all that its parent has loaded, so it needs neither the second that
importing the estimator takes nor a copy of its input. Forking is safe only on Linux and with no
other thread running. Elsewhere the same work is done serially, with the same results.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from stream_kde.adapters.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_CORES = 4
_CHUNKS_A_CORE = 16
_adopted: list[Callable[[int], Any]] = []  # In a forked process, the work that it inherited.


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(allowed or 1, _MOST_CORES)


def on_cores(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    meanwhile: Callable[[], object] | None = None,
) -> list[Result]:
    """Map `work` over `items` in parallel. Results must pickle, and side effects may be lost.

    The parent calls `meanwhile` while it waits, if it has forked. A nested call from within `work`
    runs serially, since the cores are already busy.
    """
    can_fork = sys.platform == "linux" and threading.active_count() == 1 and not _adopted
    if not can_fork or cores() < 2 or len(items) < (1 if meanwhile else 2):
        return [work(item) for item in items]
    size = min(cores(), len(items))
    context, chunk = multiprocessing.get_context("fork"), 1 + len(items) // (size * _CHUNKS_A_CORE)
    pool = ProcessPoolExecutor(size, context, _adopt, (lambda index: work(items[index]),))
    try:
        results = pool.map(_do, range(len(items)), chunksize=chunk)
        if meanwhile:
            meanwhile()
        return list(results)
    except BrokenExecutor:
        raise UserError("a process was killed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _adopt(work: Callable[[int], Any]) -> None:
    _adopted.append(work)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the parent's to report.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _do(index: int) -> Any:
    return _adopted[0](index)

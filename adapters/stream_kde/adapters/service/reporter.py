"""Decides when each series is reported on, and keeps that work from crowding out the rest."""

import asyncio
import heapq
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from stream_kde.adapters.pipeline.report import Report, Snapshot
from stream_kde.adapters.runtime.tasks import Turn
from stream_kde.adapters.storage.applier import Applier

log = logging.getLogger("stream_kde")

# Reports may use one core for a burst of this many seconds, and this share of it in the long run.
_BURST, _SHARE = 2.0, 1 / 2
# While messages are waiting, a report is followed by a rest this many times as long as it took.
_REST_WHEN_BUSY = 3
_AT_ONCE = 8


class Reporter:
    """Reports on a series with news, once it has rested since its last report.

    `deliver` takes a report and returns the seconds of that rest. After a failure it is `every`.
    The reporter awaits `room` after each few reports, and slows down while the service is `busy`.
    """

    def __init__(
        self,
        applier: Applier,
        every: float,
        deliver: Callable[[Report], float],
        room: Callable[[], Awaitable[None]],
        busy: Callable[[], bool],
    ) -> None:
        self.waiting: set[str] = set()
        self.reports = 0
        self.failing: set[str] = set()
        """Series whose last report raised an error. No reading is lost by that."""
        self._applier, self._every, self._deliver, self._busy = applier, every, deliver, busy
        self._room = room
        self._urgent: set[str] = set()
        self._queue: list[tuple[float, str]] = []
        self._next_allowed: dict[str, float] = {}
        self._current: set[str] = set()
        self._woken = asyncio.Event()

    @property
    def unreported(self) -> set[str]:
        return self.waiting | self._current

    @property
    def delay(self) -> float:
        """Seconds by which the most overdue report is late."""
        return max(time.monotonic() - self._queue[0][0], 0.0) if self._queue else 0.0

    def note(self, changed: set[str]) -> None:
        if fresh := changed - self.waiting:
            self.waiting |= fresh
            self._enqueue(fresh)

    def hasten(self, names: set[str]) -> None:
        """Report on these series before all others, rested or not."""
        if names:
            self.note(names)
            self._urgent |= names
            self._woken.set()

    def forget(self, series: str) -> None:
        self.waiting.discard(series)
        self._current.discard(series)
        self.failing.discard(series)
        self._next_allowed.pop(series, None)

    async def run(self) -> None:
        credit, counted = _BURST, time.monotonic()
        while True:
            await self._until_due()
            cost = await self._report(iter(self._next_due, None))
            now = time.monotonic()
            credit, counted = min(credit + _SHARE * (now - counted), _BURST) - cost, now
            await asyncio.sleep(max(-credit / _SHARE, _REST_WHEN_BUSY * cost * self._busy()))

    async def flush(self) -> None:
        """Report on every series with news, due or not. `run` must have ended."""
        names = sorted(self.unreported)
        left = (name for name in names if name in self.waiting or name in self._current)
        for first in left:
            await self._report(chain([first], left))

    async def _until_due(self) -> None:
        while not (self._urgent or (self._queue and self._queue[0][0] <= time.monotonic())):
            self._woken.clear()
            with suppress(TimeoutError):
                wait = self._queue[0][0] - time.monotonic() if self._queue else None
                async with asyncio.timeout(wait):
                    await self._woken.wait()

    def _next_due(self) -> str | None:
        while self._urgent:
            if (name := self._urgent.pop()) in self.waiting:
                return name
        now = time.monotonic()
        while self._queue and self._queue[0][0] <= now:
            _, name = heapq.heappop(self._queue)
            if name in self.waiting:
                if self._next_allowed.get(name, now) <= now:
                    return name
                self._enqueue([name])
        return None

    def _enqueue(self, names: Iterable[str]) -> None:
        now = time.monotonic()
        for name in names:
            heapq.heappush(self._queue, (max(self._next_allowed.get(name, -math.inf), now), name))
        self._woken.set()

    async def _report(self, names: Iterator[str]) -> float:
        """Report on the first few together, since a trip to a thread is slow. Returns CPU time."""
        began, turn, snapshots = time.thread_time(), Turn(), []
        for name in islice(names, _AT_ONCE):
            self.waiting.discard(name)
            self._current.add(name)
            try:
                snapshots.append(self._applier.snapshot(name))
            except Exception as error:
                self._ended(name, error)
            if turn.over:
                break
        cost = time.thread_time() - began
        reports, elsewhere = await asyncio.to_thread(_timed_reports, snapshots)
        began = time.thread_time()
        for snapshot, report in zip(snapshots, reports, strict=True):
            if snapshot.series in self._current:  # not reset meanwhile
                self._ended(snapshot.series, report)
        cost += elsewhere + time.thread_time() - began
        await self._room()
        # A far greater cost is numba compiling, which should not delay later reports.
        return min(cost, _BURST / 8)

    def _ended(self, name: str, outcome: Report | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            rest = self._deliver(outcome)
            self.reports += 1
            self.failing.discard(name)
        except Exception:
            if not self.failing:
                log.exception("Cannot report on %r.", name)
            rest = self._every
            self.failing.add(name)
            self._applier.pipeline.count("failed", name)
        self._current.discard(name)
        self._next_allowed[name] = time.monotonic() + rest


def _timed_reports(snapshots: list[Snapshot]) -> tuple[list[Report | Exception], float]:
    began, reports = time.thread_time(), list[Report | Exception]()
    for snapshot in snapshots:
        try:
            reports.append(snapshot.report())
        except Exception as error:
            reports.append(error)
    return reports, time.thread_time() - began

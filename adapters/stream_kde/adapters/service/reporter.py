"""Decides when each series is reported on, and keeps that work from crowding out the rest.

A series with news is looked at once it has rested since the last look. Its report is then built
only if it is worth publishing, or a listener follows the series. Looks are made one at a time in a
thread, so while the event loop is busy with messages they come less often.
"""

import asyncio
import heapq
import logging
import math
import time
from collections.abc import Iterable
from operator import methodcaller

from stream_kde.adapters.mqtt.outbox import Outbox
from stream_kde.adapters.mqtt.packets import Outgoing
from stream_kde.adapters.names import report_topic
from stream_kde.adapters.pipeline.report import Report, Snapshot
from stream_kde.adapters.runtime.tasks import within
from stream_kde.adapters.service.dispatcher import Dispatcher
from stream_kde.adapters.service.publication import Answer, Published, unchanged_for
from stream_kde.adapters.storage.applier import Applier

log = logging.getLogger("stream_kde")

_EVERY = 10.0  # least seconds between looks at a series, unless that is set
# Reports may take a burst of this many seconds, and this share of the time in the long run.
_BURST, _SHARE = 2.0, 1 / 2


class Reporter:
    """Reports go to the listeners, and to `outbox` if there is one."""

    def __init__(self, applier: Applier, dispatcher: Dispatcher, outbox: Outbox | None) -> None:
        self.reports = 0
        self.failing: set[str] = set()
        """Series whose last report raised an error. No reading is lost by that."""
        self.held: dict[str, float] = {}
        """Series whose latest answer was not published, and when it will be due."""
        self.published: dict[str, Published] = {}
        """Clear this to have each series' next report published."""
        self._applier, self._dispatcher, self._outbox = applier, dispatcher, outbox
        self._every = applier.pipeline.settings.service.every
        self._waiting: set[str] = set()
        self._current: set[str] = set()
        self._rested: dict[str, float] = {}  # on the monotonic clock, as are the queue's times
        self._queue: list[tuple[float, str]] = []
        self._woken = asyncio.Event()

    @property
    def unreported(self) -> set[str]:
        return self._waiting | self._current

    @property
    def delay(self) -> float:
        """Seconds by which the most overdue report is late."""
        return max(time.monotonic() - self._queue[0][0], 0.0) if self._queue else 0.0

    def note(self, changed: set[str]) -> None:
        self._enqueue(changed - self._waiting, time.monotonic())

    def hasten(self, names: set[str]) -> None:
        """Look at these series before all others, rested or not."""
        self._rested |= dict.fromkeys(names, -math.inf)
        self._enqueue(names, time.monotonic() - self.delay - 1e-3)

    def withdraw(self, series: str) -> None:
        """Forget a series that was reset, and clear its retained report."""
        for names in self._waiting, self._current, self.failing:
            names.discard(series)
        for table in self._rested, self.held, self.published:
            table.pop(series, None)
        # Listeners go first, so that an entity is withdrawn before its topic is cleared.
        self._dispatcher.tell(methodcaller("on_reset", series))
        if self._outbox:
            self._outbox.put(Outgoing(report_topic(series), b"", retain=True))

    async def run(self) -> None:
        free_at = 0.0  # when the time taken so far will have been paid for with rest
        while True:
            now = time.monotonic()
            if (wait := self._queue[0][0] - now if self._queue else _EVERY) > 0:
                self._woken.clear()
                await within(wait, self._woken.wait())
            elif (name := heapq.heappop(self._queue)[1]) not in self._waiting:
                continue
            elif name not in self._rested:  # the first looks after a start are not rationed
                await self._look_at(name)
            elif self._rested[name] > now:  # its news came during its last look
                self._enqueue([name], now)
            else:
                await self._look_at(name)
                # A far longer look is numba compiling, which should not delay later ones.
                free_at = max(free_at, now) + min(time.monotonic() - now, _BURST / 8) / _SHARE
                await asyncio.sleep(free_at - _BURST - time.monotonic())

    async def flush(self) -> None:
        """Look at every series with news, rested or not. `run` must have ended."""
        for name in sorted(self.unreported):
            if name in self._waiting or name in self._current:
                await self._look_at(name)

    def _enqueue(self, names: Iterable[str], earliest: float) -> None:
        for name in names:
            heapq.heappush(self._queue, (max(self._rested.get(name, earliest), earliest), name))
            self._waiting.add(name)
            self._woken.set()

    async def _look_at(self, name: str) -> None:
        self._waiting.discard(name)
        self._current.add(name)
        self._rested[name], rest = 0.0, self._every or _EVERY
        try:
            followed = any(each.follows(name) for each in self._dispatcher.listeners)
            snapshot = self._applier.snapshot(name)
            last = None if self._every else self.published.get(name)
            answer, due, report = await asyncio.to_thread(_judged, snapshot, last, followed)
            if name in self._current:  # or else it was reset meanwhile
                self._deliver(name, answer, due, report)
            if not (followed or self._every):
                rest = max(rest, unchanged_for(snapshot))
        except Exception:
            if not self.failing:
                log.exception("Cannot report on %r.", name)
            self.failing.add(name)
            self._applier.pipeline.count("failed", name)
        self._current.discard(name)
        if self._rested.get(name) == 0:  # or else it was hastened meanwhile
            self._rested[name] = time.monotonic() + rest
        if self._outbox:
            await self._outbox.wait_for_room()

    def _deliver(self, name: str, answer: Answer, due: float, report: Report | None) -> None:
        now = time.time()
        self.failing.discard(name)
        self.held[name] = due
        if report and due <= now:
            del self.held[name]
            self.published[name] = Published.after(self.published.get(name), answer, now)
            if self._outbox:  # first, since a listener may announce an entity that reads this topic
                self._outbox.put(Outgoing(report.topic, report.to_json(), retain=True))
        if report:
            self.reports += 1
            self._dispatcher.tell(methodcaller("on_report", report, now))


def _judged(
    snapshot: Snapshot, last: Published | None, followed: bool
) -> tuple[Answer, float, Report | None]:
    """A series' answer, the time from which it is worth publishing, and its report if needed."""
    answer = Answer.of(snapshot)
    due = last.due(answer) if last else -math.inf
    return answer, due, snapshot.report() if followed or due <= time.time() else None

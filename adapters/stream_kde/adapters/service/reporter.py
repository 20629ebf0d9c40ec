"""Decides when each series is reported on, and keeps that work from crowding out the rest.

A series that has changed is queued for a *look*: its key figures (its `Answer`) are computed, and
compared with those last published. The full report is built only if it is worth publishing, or a
listener follows the series. The series then *rests*, for 10 seconds or more, before its next look.
Looks are made a few at a time in a thread, so they come less often while the event loop is busy.
"""

import asyncio
import heapq
import logging
import math
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import methodcaller
from typing import NamedTuple

from stream_kde.adapters.mqtt.outbox import Outbox
from stream_kde.adapters.mqtt.packets import Outgoing
from stream_kde.adapters.names import report_topic
from stream_kde.adapters.pipeline.report import Report, Snapshot
from stream_kde.adapters.runtime.tasks import Turn, within
from stream_kde.adapters.service.dispatcher import Dispatcher
from stream_kde.adapters.service.publication import Answer, Published, unchanged_for
from stream_kde.adapters.storage.applier import Applier

log = logging.getLogger("stream_kde")

_EVERY = 10.0  # least seconds between looks at a series, unless that is set
# Reports may take a burst of this many seconds, and this share of the time in the long run.
_BURST, _SHARE = 2.0, 1 / 2


class _Look(NamedTuple):
    snapshot: Snapshot
    last: Published | None
    followed: bool

    def judge(self) -> "_Verdict | Exception":
        try:
            answer = Answer.of(self.snapshot)
            due = self.last.due(answer) if self.last else -math.inf
            is_needed = self.followed or due <= time.time()
            report = self.snapshot.report() if is_needed else None
            return _Verdict(answer, due, report)
        except Exception as error:
            return error


class _Verdict(NamedTuple):
    answer: Answer
    due: float
    """The time from which the answer is worth publishing."""
    report: Report | None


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
        self._rested: dict[str, float] = {}  # when each rest ends (monotonic); 0 during a look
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
        # Listeners go first, so that Home Assistant removes its sensors before their topic empties.
        self._dispatcher.tell(methodcaller("on_reset", series))
        if self._outbox:
            self._outbox.put(Outgoing(report_topic(series), b"", retain=True))

    async def run(self) -> None:
        free_at = 0.0  # when the looks so far will have used no more than `_SHARE` of the time
        while True:
            now = time.monotonic()
            if (wait := self._queue[0][0] - now if self._queue else _EVERY) > 0:
                self._woken.clear()
                await within(wait, self._woken.wait())
                continue
            known = len(self._rested)
            await self._look_at(self._due())
            if len(self._rested) <= known:  # each series' first look after a start is not rationed
                # The time is capped, so that a pause while numba compiles delays no later look.
                free_at = max(free_at, now) + min(time.monotonic() - now, _BURST / 8) / _SHARE
                await asyncio.sleep(free_at - _BURST - time.monotonic())

    async def flush(self) -> None:
        """Look at every series with news, rested or not. `run` must have ended."""
        names = sorted(self.unreported)
        left = (name for name in names if name in self._waiting or name in self._current)
        for first in left:
            await self._look_at(chain([first], left))

    def _enqueue(self, names: Iterable[str], earliest: float) -> None:
        for name in names:
            heapq.heappush(self._queue, (max(self._rested.get(name, earliest), earliest), name))
            self._waiting.add(name)
            self._woken.set()

    def _due(self) -> Iterator[str]:
        while self._queue and self._queue[0][0] <= (now := time.monotonic()):
            _, name = heapq.heappop(self._queue)
            if name in self._waiting and self._rested.get(name, now) <= now:
                yield name
            elif name in self._waiting:  # it changed during its last look, and is still resting
                self._enqueue([name], now)

    async def _look_at(self, names: Iterator[str]) -> None:
        """Snapshot as many series as fit in one time slice, and judge them in one thread call."""
        turn, looks = Turn(), dict[str, _Look]()
        for name in names:
            self._waiting.discard(name)
            self._current.add(name)
            self._rested[name] = 0.0
            try:
                followed = any(each.follows(name) for each in self._dispatcher.listeners)
                last = None if self._every else self.published.get(name)
                looks[name] = _Look(self._applier.snapshot(name), last, followed)
            except Exception as error:
                self._end_look(name, error, _EVERY)
            if turn.over:
                break
        verdicts = await asyncio.to_thread(lambda: [look.judge() for look in looks.values()])
        for (name, look), verdict in zip(looks.items(), verdicts, strict=True):
            if name in self._current:  # or else it was reset meanwhile
                rest = _EVERY if look.followed else max(_EVERY, unchanged_for(look.snapshot))
                self._end_look(name, verdict, rest)
        if self._outbox:
            await self._outbox.wait_for_room()

    def _end_look(self, name: str, verdict: _Verdict | Exception, rest: float) -> None:
        self._current.discard(name)
        if isinstance(verdict, Exception):
            if not self.failing:
                log.error("Cannot report on %r.", name, exc_info=verdict)
            self.failing.add(name)
            self._applier.pipeline.count("failed", name)
        else:
            self.failing.discard(name)
            self._deliver(name, *verdict)
        if self._rested.get(name) == 0:  # or else it was hastened meanwhile
            self._rested[name] = time.monotonic() + (self._every or rest)

    def _deliver(self, name: str, answer: Answer, due: float, report: Report | None) -> None:
        now = time.time()
        self.held[name] = due
        if report and due <= now:
            del self.held[name]
            self.published[name] = Published.after(self.published.get(name), answer, now)
            if self._outbox:  # before the listeners, since Home Assistant's sensors read this topic
                self._outbox.put(Outgoing(report.topic, report.to_json(), retain=True))
        if report:
            self.reports += 1
            self._dispatcher.tell(methodcaller("on_report", report, now))

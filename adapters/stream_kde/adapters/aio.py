"""Reports for an async application, from MQTT or from any async iterable of readings."""

import asyncio
import math
import os
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self

from stream_kde.adapters.files.playback import Playback
from stream_kde.adapters.listeners.configured import configured_listeners
from stream_kde.adapters.pipeline.report import Report
from stream_kde.adapters.readings import Message, Reading
from stream_kde.adapters.runtime.tasks import first_to_end
from stream_kde.adapters.service.iterable_source import Source
from stream_kde.adapters.service.listener import Listener, Outgoing
from stream_kde.adapters.service.service import Service
from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.overrides import with_overrides
from stream_kde.changes.events import Event

__all__ = [
    "Event",
    "Listener",
    "Message",
    "Outgoing",
    "Reading",
    "Report",
    "Reports",
    "Settings",
    "watch",
]

_MOST_REPORTS, _MOST_EVENTS = 100, 100_000  # unread
_EVERY_WHEN_PACED = 10.0  # real seconds between reports, when a recording is played at a `speed`


@asynccontextmanager
async def watch(
    source: str | Source | None = None,
    topics: str | Sequence[str] = (),
    *,
    every: float | None = None,
    state: str | os.PathLike[str] | None = None,
    publish: bool = False,
    events: bool = False,
    settings: Settings | None = None,
    listeners: Sequence[Listener] = (),
) -> AsyncIterator["Reports"]:
    """Follow a broker's topics, or an async iterable of `Reading` or `Message`.

    `source` is the broker's URL or the iterable; without it, the broker is that of `settings`.
    Each series is reported on at most once in `every` seconds. Nothing is written to disk
    without `state`, and no report is sent to the broker without `publish`. With a broker, the
    block is entered once the subscription stands. `events` turns alerts on: see `with_events`.

    A recording from `files.playback` is reported on by its own clock, and waits for the reader.
    """
    url, items = (source, None) if isinstance(source, str) else (None, source)
    given = {
        "broker.url": url,
        "broker.topics": (topics,) if isinstance(topics, str) else tuple(topics),
        "service.every": every,
        "service.state": state and os.fspath(state),
    }
    settings = with_overrides(settings or Settings(), given)
    reports = Reports()
    listeners = [*configured_listeners(settings), *listeners, reports]
    # Set after the listeners are chosen, so that `events=True` does not publish events on MQTT.
    settings = with_overrides(settings, {"events.enabled": events or None})
    if recorded := isinstance(items, Playback):
        items = _by_recorded_time(items, reports)
    durable = bool(settings.service.state)
    service = Service(settings, items, listeners, durable, publish, timed=not recorded)
    reports.running = running = asyncio.create_task(service.run())
    running.add_done_callback(lambda _: reports.filled.set())
    try:
        await first_to_end(service.listening(), asyncio.shield(running))
        yield reports
    finally:
        if not service.finishing:
            running.cancel()
        try:
            await asyncio.wait([running])
        finally:
            running.cancel()  # if we were cancelled while waiting, cut the shutdown short
        failure = None if running.cancelled() else running.exception()
    if failure and not reports.has_ended:
        raise failure


async def _by_recorded_time(
    playback: Playback[Any], reports: "Reports"
) -> AsyncIterator[Reading | Message]:
    """Yield a recording's items, and pause at each multiple of `every` in its own time.

    In each pause reports are made, and the reader takes them. They match those of `replay --every`.
    """
    service, period = reports.service, None
    every = service.settings.service.every or _EVERY_WHEN_PACED * (playback.speed or math.inf)
    async with aclosing(playback):
        async for item in playback:
            moment = item.received if isinstance(item, Message) else item.time
            if period != (period := math.floor(moment / every)):
                await service.report_all()
                await reports.emptied.wait()
            yield item
    await service.report_all(last=True)


class Reports(Listener):
    """An async iterator of reports. A slow reader gets each series' newest, and delays nothing."""

    running: asyncio.Task[None]

    def __init__(self) -> None:
        # Past a number of unread reports, only the series' name is kept, to bound the memory.
        self._unread: dict[str, Report | None] = {}
        self._events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self.filled, self.emptied, self.has_ended = asyncio.Event(), asyncio.Event(), False
        self.emptied.set()

    @property
    def series(self) -> list[str]:
        return self.service.pipeline.series

    @property
    def skipped(self) -> dict[str, int]:
        """Messages and readings left out, by reason."""
        return dict(self.service.pipeline.skipped)

    async def latest(self, series: str) -> Report:
        """A report on one series now. KeyError if there is no such series."""
        return await self.service.report(series)

    async def with_events(self) -> AsyncIterator[Report | Event]:
        """The same reports, and before them each event that raises or clears an incident."""
        while await self._wait_for(self._events):
            yield self._events.popleft() if self._events else await anext(self)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Report:
        if not await self._wait_for(()):
            raise StopAsyncIteration
        name = next(iter(self._unread))
        report = self._unread[name] or await self.latest(name)
        newer = self._unread.pop(name, None)
        return newer or report

    def on_start(self, service: Service) -> None:
        self.service = service
        service.pipeline.on_event += self._events.append, lambda _: self.filled.set()

    def on_report(self, report: Report, now: float) -> Iterable[Outgoing]:
        kept = self._unread.get(report.series) or len(self._unread) < _MOST_REPORTS
        self._unread[report.series] = report if kept else None
        self.filled.set()
        self.emptied.clear()
        return ()

    def on_reset(self, series: str) -> Iterable[Outgoing]:
        self._unread.pop(series, None)
        return ()

    async def _wait_for(self, events: Sequence[Event]) -> bool:
        """Wait for a report, or for one of these events. False if the service has ended."""
        while not (self._unread or events):
            self.emptied.set()
            if self.running.done():
                self.has_ended = True
                if not self.running.cancelled():
                    self.running.result()
                return False
            self.filled.clear()
            await self.filled.wait()
        return True
